"""The warehouse's tables and columns, under the names that need no mapping."""

from ehrflow_core.tables import Column, Identifier, Integer, Note, Result, Text, Time

_LATER_DATES = [f"{step}_{when}" for step in ("result", "signed", "paid") for when in ("time", "date", "at")]
_PATIENT = {"patient_id": Identifier("patient_id")}
_RECORD = {
    **_PATIENT,
    "encounter_id": Identifier("encounter_id", optional=True),
    "date": Time("date"),
    "known_at": Time("known_at", *_LATER_DATES, optional=True),
}
# A column with no names is read only if a mapping names it.
_EVENT = {**_RECORD, "code": Text("code"), "system": Text("system", optional=True), "name": Text(optional=True)}
_MEASURED = {
    **_EVENT,
    "value": Result("value", optional=True),
    "answer": Text(optional=True),
    "unit": Text("unit", "units", optional=True),
    "flag": Text("flag", optional=True),
}
COLUMNS: dict[str, dict[str, Column]] = {
    "patients": {
        **_PATIENT,
        "birth_date": Time("birth_date", "date_of_birth", "dob", optional=True),
        "birth_year": Integer(optional=True),
        "sex": Text("sex", "gender", optional=True),
        "race": Text("race", optional=True),
        "death_date": Time("death_date", "date_of_death", "dod", optional=True),
        "observed_from": Time("observed_from", optional=True),
        "observed_until": Time("observed_until", optional=True),
    },
    "encounters": {
        **_PATIENT,
        "encounter_id": Identifier("encounter_id"),
        "start": Time("start", "start_date"),
        "end": Time("end", "end_date", optional=True),
        "type": Text("type", "encounter_type", "visit_type", "encounter_class", "patient_class", optional=True),
    },
    "periods": {
        **_PATIENT,
        "start": Time("start", "start_date"),
        "end": Time("end", "end_date", optional=True),
    },
    "diagnoses": _EVENT,
    "procedures": _EVENT,
    "medications": _EVENT,
    "labs": _MEASURED,
    "observations": _MEASURED,
    "notes": {**_RECORD, "text": Note("text")},
}
OTHER_NAMES = {
    "patients": ("patient",),
    "encounters": ("encounter", "admissions", "admission", "visits", "visit", "stays"),
    "periods": ("enrolment", "enrollment"),
    "diagnoses": ("diagnosis",),
    **{name: (name.removesuffix("s"),) for name in ("procedures", "medications", "labs", "observations", "notes")},
}
ADVICE = "If it goes by another name, say so in a mapping file, which `ehrflow init` drafts: --warehouse.mapping FILE."
