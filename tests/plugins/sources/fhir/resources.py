"""Small FHIR exports, written for a test."""

import base64
import json

from ehrflow_core import Context
from ehrflow_plugins.sources.fhir import Fhir

ICD10, SNOMED, LOINC = "http://hl7.org/fhir/sid/icd-10-cm", "http://snomed.info/sct", "http://loinc.org"
RXNORM = "http://www.nlm.nih.gov/research/umls/rxnorm"


def concept(system, code, display=None):
    return {"coding": [{"system": system, "code": code} | ({"display": display} if display else {})]}


def to(reference):
    return {"reference": reference}


def resource(type_, **elements):
    """One about the usual patient. An element of None is left out."""
    given = {"resourceType": type_, "subject": to("Patient/p")} | elements
    return {name: value for name, value in given.items() if value is not None}


def patient(id="p", **elements):
    return resource("Patient", **{"id": id, "subject": None, "gender": "female", "birthDate": "1950-06"} | elements)


def encounter(id="e", start="2020-01-01T08:00:00Z", end="2020-01-05T10:00:00Z", kind="IMP", **elements):
    period = {"start": start} | ({"end": end} if end else {})
    return resource("Encounter", **{"id": id, "class": {"code": kind}, "period": period} | elements)


def condition(code="I10", /, **elements):
    return resource("Condition", **{"code": concept(ICD10, code), "encounter": to("Encounter/e")} | elements)


def observation(code="1-8", /, **elements):
    usual = {"code": concept(LOINC, code), "effectiveDateTime": "2020-01-02T09:00:00Z"}
    return resource("Observation", **usual | elements)


def order(**elements):
    return resource("MedicationRequest", **{"authoredOn": "2020-01-02"} | elements)


def encoded(text, encoding="utf-8"):
    return base64.b64encode(text.encode(encoding)).decode()


def lines(resources):
    return "".join(json.dumps(one) + "\n" for one in resources)


def load(folder, *resources, usual=True, **options):
    """Beside the usual patient and encounter, which come last."""
    (folder / "all.ndjson").write_text(lines([*resources, *([encounter(), patient()] if usual else [])]))
    return Fhir(**options).load(str(folder), Context())


def reasons(records):
    return {tally.reason: tally.rows for tally in records.tally}
