import random
from datetime import datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import ehrflow
from ehrflow_core import Context
from ehrflow_plugins.simulator import write_hospital
from ehrflow_plugins.sources.fhir import Fhir
from ehrflow_plugins.sources.mimic import Mimic
from ehrflow_plugins.sources.warehouse import Warehouse
from tests.plugins.sources.fhir.resources import ICD10, concept, encoded, encounter, lines, patient, resource, to

CONTEXT = Context()


def test_the_mimic_demo_has_every_hospital_diagnosis_no_earlier(samples):
    source = Fhir(identifier="http://mimic.mit.edu/fhir/mimic/identifier/patient")
    records = source.load(str(samples / "mimic-iv-demo-fhir"), CONTEXT)
    original = Mimic().load(str(samples / "mimic-iv-demo"), CONTEXT)
    assert_frame_equal(*(side.patients.select("patient_id", "sex") for side in (records, original)))
    ours, theirs = (side.readable().filter(kind="diagnosis") for side in (records, original))
    # Winter's times move to the summer clock that most encounters are on, and midnight to the end of its day.
    paired = theirs.with_row_index().join(ours, on=["patient_id", "system", "code"])
    same_stay = paired.filter((pl.col("known_at_right") - pl.col("known_at")).dt.total_hours().is_between(0, 23))
    assert same_stay["index"].n_unique() == len(theirs) == 4506
    assert not records.shared_calendar
    assert not [tally for tally in records.tally if tally.action == "left out"]


@pytest.mark.parametrize(("sample", "counts"), [("fhir-bulk-10", (13, 555)), ("fhir-synthea-bundles", (30, 218))])
def test_the_synthetic_samples_run_a_study(samples, sample, counts):
    records = Fhir().load(str(samples / sample), CONTEXT)
    assert (len(records.patients), len(records.readable().filter(kind="diagnosis"))) == counts
    assert records.synthetic
    study = ehrflow.run(records, at="2010-01-01", horizon="5y", rep="counts", pred="lr", top=3, progress=False)
    assert study.predictions["label"].sum() > 0


def as_fhir(plain, folder):
    def rows(table):
        return pl.read_csv(plain / f"{table}.csv", infer_schema=False).iter_rows(named=True)

    def at(time):
        return time and (f"{datetime.fromisoformat(time).isoformat()}-05:00" if len(time) > 10 else time)

    def of(row):
        return {"subject": to(f"Patient/{row['patient_id']}")}

    def event(type_, row, **elements):
        stay = row["encounter_id"] and to(f"Encounter/{row['encounter_id']}")
        return resource(type_, **of(row), encounter=stay, **elements)

    def person(row):
        race = {"url": "us-core-race", "extension": [{"url": "text", "valueString": row["race"]}]}
        details = {"birthDate": row["birth_date"], "deceasedDateTime": at(row["death_date"]), "extension": [race]}
        return patient(row["patient_id"], gender={"F": "female", "M": "male"}[row["sex"]], **details)

    def icd(row):
        return concept(ICD10 if "10" in row["system"] else "http://hl7.org/fhir/sid/icd-9-cm", row["code"])

    def lab(row):
        return event(
            "Observation",
            row,
            code={"text": row["code"]},
            category=[concept("category", "laboratory")],
            effectiveDateTime=at(row["date"]),
            valueQuantity=row["value"] and {"value": float(row["value"]), "unit": row.get("unit")},
            interpretation=row["flag"] and [concept("flag", row["flag"])],
        )

    def note(row):
        content = [{"attachment": {"contentType": "text/plain", "data": encoded(row["text"])}}]
        return resource("DocumentReference", **of(row), date=at(row["date"]), content=content)

    writers = {
        "patients": person,
        "encounters": lambda row: encounter(row["encounter_id"], at(row["start"]), at(row["end"]), **of(row)),
        "diagnoses": lambda row: event("Condition", row, code=icd(row), recordedDate=at(row["date"])),
        "procedures": lambda row: event("Procedure", row, code=icd(row), performedDateTime=at(row["date"])),
        "medications": lambda row: event(
            "MedicationRequest", row, medicationCodeableConcept={"text": row["code"]}, authoredOn=at(row["date"])
        ),
        "labs": lab,
        "notes": note,
    }
    folder.mkdir()
    resources = [write(row) for table, write in writers.items() for row in rows(table)]
    random.Random(0).shuffle(resources)
    (folder / "hospital.ndjson").write_text(lines(resources))


@pytest.fixture(scope="module")
def hospital(tmp_path_factory):
    root = tmp_path_factory.mktemp("hospital")
    write_hospital(root / "warehouse", layout="warehouse", patients=60, context=CONTEXT)
    as_fhir(root / "warehouse", root / "fhir")
    return root


def test_a_hospital_gives_the_same_predictions_as_its_plain_form(hospital):
    plain, fhir = (
        source.load(str(hospital / name), CONTEXT) for name, source in (("warehouse", Warehouse()), ("fhir", Fhir()))
    )
    assert_frame_equal(fhir.readable(), plain.readable())
    assert_frame_equal(
        *(pl.concat(batch.notes for batch in side.notes()) for side in (fhir, plain)), check_row_order=False
    )
    runs = (ehrflow.run(side, rep="timeline", pred="lr", top=3, progress=False) for side in (fhir, plain))
    assert_frame_equal(*(run.predictions for run in runs), check_exact=True)
