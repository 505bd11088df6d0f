import json
from datetime import datetime

import polars as pl
import pytest

from ehrflow_core import Context, DataError, OptionError
from ehrflow_plugins.sources.fhir import Fhir
from tests.plugins.sources.fhir.resources import (
    ICD10,
    LOINC,
    RXNORM,
    SNOMED,
    concept,
    condition,
    encoded,
    encounter,
    load,
    observation,
    order,
    patient,
    reasons,
    resource,
    to,
)

DISCHARGE = datetime(2020, 1, 5, 10)
LABORATORY = [concept("http://terminology.hl7.org/CodeSystem/observation-category", "laboratory")]


def night(*day):
    return datetime(*day, 23, 59, 59)


def known(records):
    return dict(records.readable().select("code", "known_at").rows())


def test_references_in_each_form(tmp_path):
    mrn = {"system": "http://here.org/mrn", "value": "7"}
    subjects = [
        to("Patient/p"),
        to("Patient/p/_history/2"),
        to("https://here.org/fhir/Patient/p/_history/2"),
        to("urn:uuid:0a-1b"),
        to("Patient?identifier=http://here.org/mrn|7"),
        to("Patient?identifier=http%3A%2F%2Fhere.org%2Fmrn%7C7"),
        {"identifier": mrn},
        to("Patient/duplicate"),
    ]
    strangers = [to("Group/p"), to("Patient/q"), to("#p"), {"identifier": mrn | {"system": "urn:other"}}, None]
    entries = [
        {"fullUrl": "urn:uuid:0a-1b", "resource": patient(identifier=[mrn])},
        {"fullUrl": "urn:uuid:2c", "resource": encounter(id=None)},
        {"resource": patient("duplicate", link=[{"type": "replaced-by", "other": to("Patient/p")}])},
        *({"resource": condition(subject=one, encounter=to("urn:uuid:2c"))} for one in subjects + strangers),
    ]
    (tmp_path / "b.json").write_text(json.dumps({"resourceType": "Bundle", "entry": entries}))
    records = Fhir().load(str(tmp_path), Context())
    assert records.readable().select("patient_id", "known_at").rows() == [("p", DISCHARGE)] * len(subjects)
    assert reasons(records)["refers to no Patient in the export (first: b.json, entry 12)"] == len(strangers)


def test_dangling_references_are_counted_or_refused(tmp_path):
    theirs = [patient("q"), encounter("theirs", subject=to("Patient/q"))]
    loose = condition(encounter=to("Encounter/theirs"), recordedDate="2020-01-02")
    records = load(tmp_path, *theirs, loose, order(medicationReference=to("Medication/none")))
    assert known(records) == {"I10": DISCHARGE}
    assert reasons(records) == {
        "refers to no usable Encounter of its patient: link dropped (first: all.ndjson, line 3)": 1,
        "refers to no coded Medication in the export (first: all.ndjson, line 4)": 1,
    }
    with pytest.raises(DataError, match=r"all\.ndjson, line 2 refers to no Encounter"):
        load(tmp_path, patient(), loose, usual=False)
    with pytest.raises(DataError, match=r"all\.ndjson, line 2 refers to no Patient"):
        load(tmp_path, condition(), *[condition(subject=to("Patient/0p"))] * 30)
    assert len(load(tmp_path, condition(), *[condition(subject=to("Patient/0p"))] * 30, subset=True).events) == 1


def test_a_condition_is_known_when_recorded_and_never_at_its_onset(tmp_path):
    asserted = [
        {"url": "http://hl7.org/fhir/StructureDefinition/condition-assertedDate", "valueDateTime": "2021-04-01"}
    ]
    records = load(
        tmp_path,
        condition("A01", onsetDateTime="2001-01-01"),
        condition("A02", onsetDateTime="2001-01-01", recordedDate="2020-01-01T09:00:00Z"),
        condition("A03", recordedDate="2020-03-01T09:00:00Z"),
        condition("A04", encounter=None, onsetPeriod={"start": "2001"}, recordedDate="2021-02"),
        condition("A05", encounter=None, recordedDate="2021"),
        condition("A06", encounter=None, extension=asserted),
        condition("A07", onsetDateTime="2022-01-01"),
        condition("A08", encounter=None, id="listed"),
        encounter("later", "2023-01-01", "2023-01-02", diagnosis=[{"condition": to("Condition/listed")}]),
        condition("A09", encounter=to("Encounter/ward")),
        encounter("ward", "2020-01-01T09:00:00Z", "2020-01-02T09:00:00Z", partOf=to("Encounter/e")),
        condition("B01", encounter=None, onsetDateTime="2001-01-01"),
    )
    assert known(records) == {
        **dict.fromkeys(["A01", "A02", "A09"], DISCHARGE),
        "A03": datetime(2020, 3, 1, 9),
        "A04": night(2021, 2, 28),
        "A05": night(2021, 12, 31),
        "A06": night(2021, 4, 1),
        "A07": night(2022, 1, 1),
        "A08": night(2023, 1, 2),
    }
    assert records.events["time"].min() >= datetime(2020, 1, 1)
    assert any(reason.startswith("has only an onset") and "line 12" in reason for reason in reasons(records))


def test_times_go_on_the_clock_of_the_encounters(tmp_path):
    times = {
        "local": "2020-01-05T16:00:00-05:00",
        "utc": "2020-01-05T18:00:00.250Z",
        "india": "2020-01-05T10:30:00+05:30",
        "filler": "2020-01-05T00:00:00Z",
        "day": "2020-01-05",
        "leap": "2016-12-31T23:59:60Z",
    }
    stay = encounter(start="2020-01-01T08:00:00-05:00", end="2020-01-05T18:00:00Z")
    measured = (observation(code, effectiveDateTime=time) for code, time in times.items())
    records = load(tmp_path, patient(), stay, *measured, usual=False)
    assert records.encounters.select("start", "end").row(0) == (datetime(2020, 1, 1, 8), datetime(2020, 1, 5, 13))
    assert known(records) == {
        "local": datetime(2020, 1, 5, 16),
        "utc": datetime(2020, 1, 5, 13, 0, 0, 250_000),
        "india": datetime(2020, 1, 5),
        "filler": night(2020, 1, 5),
        "day": night(2020, 1, 5),
        "leap": datetime(2016, 12, 31, 18, 59, 59),
    }


def test_what_did_not_happen_is_left_out_and_counted(tmp_path):
    drug = {"medicationCodeableConcept": {"text": "Aspirin"}}
    void = [
        *(condition(verificationStatus=concept("v", one)) for one in ("Refuted", "entered-in-error", "differential")),
        condition(modifierExtension=[{"url": "http://here.org/negated", "valueBoolean": True}]),
        resource("Procedure", status="not-done", code=concept(SNOMED, "1"), performedDateTime="2020"),
        observation(status="entered-in-error"),
        observation(status="CANCELLED"),
        order(status="draft", **drug),
        order(doNotPerform=True, **drug),
        order(intent="proposal", **drug),
        resource("MedicationStatement", status="not-taken", dateAsserted="2020", **drug),
        encounter("booked", status="planned"),
    ]
    records = load(
        tmp_path, *void, condition("E11", clinicalStatus=concept("c", "resolved")), order(status="stopped", **drug)
    )
    assert set(known(records)) == {"E11", "Aspirin"}
    assert len(records.encounters) == 1
    assert sum(tally.rows for tally in records.tally if tally.action == "left out") == len(void)


def test_only_the_latest_version_of_a_resource_counts(tmp_path):
    first, second = ({"lastUpdated": time} for time in ("2020-02-01T12:00:00Z", "2020-02-01T08:00:00.5-05:00"))
    deletion = {"resourceType": "Bundle", "entry": [{"request": {"method": "DELETE", "url": "Condition/gone"}}]}
    records = load(
        tmp_path,
        condition("A02", id="recoded", meta=second),
        condition("A01", id="recoded", meta=first),
        condition("A03", id="wrong"),
        condition("A03", id="wrong", verificationStatus=concept("v", "entered-in-error")),
        *[condition("A04", id="twice")] * 2,
        condition("A05", id="gone"),
        deletion,
        patient(meta=second, gender="male"),
    )
    assert records.readable()["code"].to_list() == ["A02", "A04"]
    assert records.patients["sex"].to_list() == ["male"]


def test_the_best_coding_is_chosen_in_any_order(tmp_path):
    local, snomed = {"system": "urn:oid:1.2.3", "code": "77"}, {"system": SNOMED, "code": "44054006"}
    icd = [{"system": "urn:oid:2.16.840.1.113883.6.90", "code": "E11.22"}, {"system": ICD10, "code": "N18.3"}]
    unknown = {"system": "http://terminology.hl7.org/CodeSystem/v3-NullFlavor", "code": "UNK", "display": "unknown"}
    concepts = [[local, snomed, *icd], [*icd, snomed], [local, snomed], [local], [unknown]]
    records = load(
        tmp_path,
        *(resource("Condition", code={"coding": one, "text": "Gout"}, recordedDate="2021") for one in concepts),
        resource(
            "Procedure",
            code=concept("http://www.cms.gov/Medicare/Coding/ICD10", "0DJD8ZZ"),
            encounter=to("Encounter/e"),
        ),
    )
    assert dict(records.readable().group_by(pl.concat_str("system", "code", separator=" ")).len().rows()) == {
        "ICD10CM E1122": 2,
        "ICD10CM N183": 2,
        "SNOMED 44054006": 1,
        "1.2.3 77": 1,
        "LOCAL Gout": 1,
        "ICD10PCS 0DJD8ZZ": 1,
    }
    assert records.codes.filter(code="E1122")["same_as"].to_list() == [["SNOMED:44054006"]]


def test_observations_keep_their_components_units_and_answers(tmp_path):
    def amount(value, unit):
        return {"valueQuantity": {"value": value, "code": unit}}

    pressures = [
        {"code": concept(LOINC, code), **amount(value, "mm[Hg]")} for code, value in (("sys", 150), ("dia", 80))
    ]
    pressures[0]["interpretation"] = [concept("i", "H")]
    records = load(
        tmp_path,
        observation("panel", component=pressures),
        *[observation("glucose", **amount(90, "mg/dL"))] * 2,
        observation("glucose", **amount("9.5", "mmol/L"), referenceRange=[{"high": {"value": 7}}]),
        observation(
            "smoking", code=concept(LOINC, "smoking", "Smoking"), valueCodeableConcept=concept(SNOMED, "1", "Never")
        ),
        observation("pregnant", valueBoolean=False),
        observation("falls", valueInteger=3),
        observation("typed", valueString=">8"),
        observation("culture", valueString="Positive"),
        observation("comment", valueString="Called Ann Lee at home about this result, and left a message."),
    )
    assert set(records.readable().select("code", "value", "abnormal").rows()) == {
        ("sys", 150, True),
        ("dia", 80, False),
        ("glucose", 90, False),
        ("glucose [mmol/l]", 9.5, True),
        ("smoking=1", None, False),
        ("pregnant=false", None, False),
        ("falls", 3, False),
        ("typed", 8, False),
        ("culture=positive", None, False),
        ("comment", None, False),
    }
    assert "Smoking: Never" in records.codes["name"]


def test_a_result_is_known_when_it_was_issued(tmp_path):
    drawn = observation("drawn", category=LABORATORY)
    issued = observation("issued", category=LABORATORY, issued="2020-01-03T07:00:00Z")
    undated = observation("undated", effectiveDateTime=None, encounter=to("Encounter/e"))
    assert known(load(tmp_path, drawn, issued, undated, observation("pulse"))) == {
        "drawn": datetime(2020, 1, 2, 15),
        "issued": datetime(2020, 1, 3, 7),
        "undated": DISCHARGE,
        "pulse": datetime(2020, 1, 2, 9),
    }
    assert known(load(tmp_path, drawn, lab_delay=1)) == {"drawn": datetime(2020, 1, 2, 10)}


def test_drugs_by_code_and_by_reference(tmp_path):
    def medication(id, code=None, **elements):
        return resource("Medication", id=id, subject=None, code=code and concept(RXNORM, code), **elements)

    def containing(code):
        return {"contained": [{"resourceType": "PractitionerRole", "code": []}, medication("m", code)]} | order(
            medicationReference=to("#m")
        )

    mixture = [{"itemReference": to("Medication/m")}, {"itemCodeableConcept": concept(RXNORM, "5")}]
    told = {"effectivePeriod": {"start": "2001"}, "context": to("Encounter/e")}
    records = load(
        tmp_path,
        order(medicationCodeableConcept=concept(RXNORM, "1")),
        order(medicationReference=to("Medication/m")),
        containing("3"),
        containing("4"),
        order(medicationReference=to("Medication/mix")),
        order(medicationReference={"reference": "Medication/none", "display": "Aspirin"}),
        resource("MedicationStatement", medicationCodeableConcept=concept(RXNORM, "6"), **told),
        resource(
            "MedicationStatement", medicationCodeableConcept=concept(RXNORM, "7"), dateAsserted="2021-01-01", **told
        ),
        medication("m", "2"),
        medication("mix", ingredient=mixture),
    )
    assert sorted(records.readable()["code"]) == [*"12234567", "Aspirin"]
    assert (known(records)["6"], known(records)["7"]) == (DISCHARGE, night(2021, 1, 1))


def test_patients_and_encounters_keep_their_details(tmp_path):
    core = "http://hl7.org/fhir/us/core/StructureDefinition/us-core-"
    race = {"url": f"{core}race", "extension": [{"url": "ombCategory", "valueCoding": {"display": "Asian"}}]}
    person = patient(
        extension=[race, {"url": f"{core}birthsex", "valueCode": "M"}],
        deceasedDateTime="2024-02",
        identifier=[{"system": "urn:mrn", "value": "007"}],
        maritalStatus={"text": "Married"},
    )
    resources = [
        person,
        encounter(serviceProvider=to("Organization/o")),
        encounter("clinic", "2021-01-01", "2021-01-01", "AMB", serviceProvider={"display": "South"}),
        encounter("brief", "2022-01-01T22:00:00Z", "2022-01-02T03:00:00Z", "EMER"),
        encounter("admitted", "2023-01-01T22:00:00Z", "2023-01-09T03:00:00Z", "EMER"),
        {"resourceType": "Organization", "id": "o", "name": "North"},
        condition(),
    ]
    records = load(tmp_path, *resources, usual=False, identifier="urn:mrn")
    assert records.patients.drop("split").rows() == [("007", datetime(1950, 6, 1), "male", "Asian", night(2024, 2, 29))]
    assert records.patient_columns.to_dicts() == [{"marital_status": "Married"}]
    assert records.encounters["inpatient"].to_list() == [True, False, False, True]
    assert records.encounter_columns["site"].to_list() == ["North", "South", None, None]
    with pytest.raises(OptionError, match="choose from: urn:mrn"):
        load(tmp_path, *resources, usual=False, identifier="mrn")


def test_a_death_without_a_date_ends_follow_up_at_the_last_record(tmp_path):
    records = load(
        tmp_path,
        patient(deceasedBoolean=True),
        patient("q"),
        encounter(),
        encounter(subject=to("Patient/q")),
        condition(),
        usual=False,
    )
    assert records.periods["end"].to_list() == [DISCHARGE, None]


def test_notes_inline_and_in_binaries(tmp_path):
    def document(*attachments, **elements):
        usual = {"date": "2020-01-02T09:00:00Z", "context": {"encounter": [to("Encounter/e")]}}
        return resource("DocumentReference", content=[{"attachment": one} for one in attachments], **usual | elements)

    pdf = {"contentType": "application/pdf", "data": encoded("%PDF")}
    records = load(
        tmp_path,
        document(pdf, {"contentType": "text/plain; charset=ISO-8859-1", "data": encoded("Fièvre", "latin-1")}),
        document({"contentType": "text/html", "url": "Binary/b"}, type=concept(LOINC, "18842-5")),
        {
            "resourceType": "Binary",
            "id": "b",
            "contentType": "text/html",
            "data": encoded("<style>p{}</style>No cough<br>T &gt; 38"),
        },
        document(pdf),
        document({"contentType": "text/plain", "url": "https://127.0.0.1/note"}),
        document({"contentType": "text/plain", "data": "not base64!"}),
        document({"data": encoded("Wrong patient")}, status="entered-in-error"),
    )
    batches = list(records.notes())
    assert pl.concat(batch.notes for batch in batches).select("text", "known_at").rows() == [
        ("Fièvre", datetime(2020, 1, 2, 9)),
        ("No cough\nT > 38", DISCHARGE),
    ]
    assert [tally.rows for batch in batches for tally in batch.tally] == [1] * 4
