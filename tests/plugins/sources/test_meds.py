import json
import shutil
from datetime import datetime

import meds
import polars as pl
import pytest
from attrs import evolve
from polars.testing import assert_frame_equal
from pyarrow import parquet

from ehrflow_core import Context, DataError, OptionError, Outcome
from ehrflow_plugins.evaluators.last_admission import LastAdmission
from ehrflow_plugins.simulator import write_hospital
from ehrflow_plugins.sources.meds import Meds, export
from ehrflow_plugins.sources.mimic import Mimic
from ehrflow_plugins.sources.omop import Omop

CONTEXT = Context()


@pytest.fixture(scope="module")
def demo(samples):
    return Meds().load(str(samples / "mimic-iv-demo-meds"), CONTEXT)


@pytest.fixture(scope="module")
def original(samples):
    return Mimic().load(str(samples / "mimic-iv-demo"), CONTEXT)


def day(number, hour=12):
    return datetime(2020, 1, number, hour)


def write(folder, rows, *extra, subject="subject_id"):
    table = pl.DataFrame(rows, [subject, "time", "code", *extra], orient="row")
    table.write_parquet(folder / "data" / "0.parquet", mkdir=True)
    return str(folder)


def write_labels(path, rows, value="boolean_value"):
    schema = {"subject_id": pl.Int64, "prediction_time": pl.Datetime("us"), value: None}
    pl.DataFrame(rows, schema, orient="row").write_parquet(path, mkdir=True)


def test_the_demo_has_its_counts(demo):
    assert (len(demo.patients), len(demo.encounters), len(demo.readable().filter(kind="diagnosis"))) == (100, 275, 4506)
    assert dict(demo.patients["split"].value_counts().rows()) == {"train": 80, "tuning": 10, "held_out": 10}
    assert not demo.shared_calendar


def test_the_demo_equals_mimic(demo, original):
    assert_frame_equal(demo.patients.select("patient_id", "sex"), original.patients.select("patient_id", "sex"))
    assert_frame_equal(demo.encounters.drop("inpatient"), original.encounters.drop("inpatient"))
    assert_frame_equal(*(r.readable().filter(kind="diagnosis") for r in (demo, original)))
    procedures = demo.readable().filter(kind="procedure").join(demo.encounters, on="encounter_id")
    assert len(procedures) > 722
    assert (procedures["known_at"] >= procedures["end"]).all()
    ours, theirs = (LastAdmission().design(records, Outcome(), CONTEXT) for records in (demo, original))
    assert ours.diseases.equals(theirs.diseases)
    assert ours.cases.select("patient", "cutoff").equals(theirs.cases.select("patient", "cutoff"))
    assert (ours.labels == theirs.labels).all()
    assert (ours.eligible == theirs.eligible).all()


def test_labs_timed_at_the_draw_are_held_back(demo, original):
    labs = demo.readable().filter(kind="lab")
    assert (labs["known_at"] - labs["time"]).dt.total_hours().min() == 6
    assert set(labs["code"]) >= set(original.plain_codes().filter(kind="lab")["code"])
    assert set(labs["system"]) == set(original.codes.filter(kind="lab")["system"])
    weights = demo.readable().filter(code="Weight (Lbs)")
    assert set(weights["known_at"].dt.hour()) == {23}


def notes_of(records):
    return pl.concat(batch.notes for batch in records.notes()).sort(pl.all())


@pytest.mark.parametrize("source", ["simulated", "text identifiers", "omop"])
def test_an_export_is_valid_and_reads_back_the_same(tmp_path, samples, monkeypatch, source):
    monkeypatch.setattr(export, "_SHARD_PATIENTS", 17)
    if source == "omop":
        records = Omop().load(str(samples / "mimic-iv-demo-omop"), CONTEXT)
    else:
        write_hospital(tmp_path / "in", layout="mimic", patients=120, context=CONTEXT)
        records = Mimic().load(str(tmp_path / "in"), CONTEXT)
    if source == "text identifiers":
        records = evolve(records, patients=records.patients.with_columns(patient_id="00" + pl.col("patient_id")))
    Meds().export(records, out := tmp_path / "out", CONTEXT, overwrite=False)

    shards, listed = list(out.glob("data/*")), parquet.read_table(out / meds.code_metadata_filepath)
    for path in shards:
        meds.DataSchema.validate(parquet.read_table(path))
        rows = pl.read_parquet(path)
        assert rows["subject_id"].rle().len() == rows["subject_id"].n_unique()
        assert rows.group_by("subject_id").agg(pl.col("time").is_sorted())["time"].all()
        assert set(rows["code"]) <= set(listed["code"].to_pylist())
    assert sum(pl.read_parquet(path)["subject_id"].n_unique() for path in shards) == len(records.patients)
    meds.CodeMetadataSchema.validate(listed)
    meds.SubjectSplitSchema.validate(parquet.read_table(out / meds.subject_splits_filepath))
    meds.DatasetMetadataSchema.validate(json.loads((out / meds.dataset_metadata_filepath).read_text()))

    back = Meds().load(str(out), CONTEXT)
    for table in ("patients", "encounters", "events", "codes"):
        assert_frame_equal(*(getattr(side, table).drop("inpatient", strict=False) for side in (back, records)))
    assert (back.synthetic, back.shared_calendar) == (records.synthetic, records.shared_calendar)
    if source == "omop":
        assert_frame_equal(back.periods, records.periods)
    else:
        assert_frame_equal(notes_of(back), notes_of(records))


def test_overwrite_spares_other_meds_data(tmp_path):
    records = Meds().load(write(tmp_path / "theirs", [(1, day(1), "DX//A")]), CONTEXT)
    with pytest.raises(OptionError):
        Meds().export(records, tmp_path / "theirs", CONTEXT, overwrite=True)
    for overwrite in (False, True):
        Meds().export(records, tmp_path / "ours", CONTEXT, overwrite=overwrite)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ICD9CM/428.0", ("diagnosis", "ICD9CM", "4280")),
        ("ICD10CM//I50.9", ("diagnosis", "ICD10CM", "I509")),
        ("DIAGNOSIS//ICD//9//0040", ("diagnosis", "ICD9CM", "0040")),
        ("PROCEDURE//ICD//9//0040", ("procedure", "ICD9CM", "0040")),
        ("ICD10PCS/0DJD8ZZ", ("procedure", "ICD10PCS", "0DJD8ZZ")),
        ("SNOMED/44054006", ("diagnosis", "SNOMED", "44054006")),
        ("PROCEDURE//SNOMED//1225002", ("procedure", "SNOMED", "1225002")),
        ("RxNorm Extension/OMOP1", ("medication", "RxNorm Extension", "OMOP1")),
        ("MEDICATION//START//Warfarin", ("medication", "LOCAL", "Warfarin")),
        ("MEDICATION//Warfarin//Not Given", ("observation", "LOCAL", "MEDICATION//Warfarin//Not Given")),
        ("LAB//50912//mg/dL", ("lab", "LOCAL", "50912//mg/dL")),
        ("PROBLEM//gout", ("diagnosis", "LOCAL", "gout")),
        ("MAPPED", ("diagnosis", "ICD10CM", "I10")),
        ("HR", ("observation", "LOCAL", "HR")),
    ],
)
def test_codes_of_common_etls(tmp_path, text, expected):
    described = pl.DataFrame({"code": ["MAPPED"], "parent_codes": [["LOINC/1", "ICD10CM/I10"]]})
    described.write_parquet(tmp_path / "metadata/codes.parquet", mkdir=True)
    records = Meds(diagnosis_prefixes=("PROBLEM",)).load(write(tmp_path, [(1, day(1), text)]), CONTEXT)
    assert records.codes.drop("name").rows() == [expected]


def test_without_admissions_each_day_is_an_encounter_and_static_facts_stay(tmp_path):
    rows = [(1, None, "GENDER//F"), (1, None, "BLOOD//A"), (1, datetime(1950, 1, 1), "MEDS_BIRTH")]
    rows += [(1, day(1), "ICD9CM/401.9"), (1, day(9), "ICD9CM/428.0"), (1, day(9, 0), "MEDS_DEATH"), (1, day(9), None)]
    records = Meds().load(write(tmp_path, rows, subject="patient_id"), CONTEXT)
    assert records.patients.select("sex", "birth").row(0) == ("female", datetime(1950, 1, 1))
    assert len(records.encounters) == 2
    assert set(records.readable()["code"]) == {"BLOOD//A", "4019", "4280"}
    assert ("no code", 1) in [(tally.reason, tally.rows) for tally in records.tally]
    assert records.shared_calendar


def test_a_diagnosis_waits_for_its_discharge(tmp_path):
    paired = [(1, day(1), "HOSPITAL_ADMISSION//ER", None), (1, day(4), "HOSPITAL_DISCHARGE", None)]
    stated = [(1, day(10), "Visit/IP", day(15))]
    rows = [*paired, *stated, (1, day(1), "DX//A", None), (1, day(10), "DX//B", None)]
    events = Meds().load(write(tmp_path, rows, "end"), CONTEXT).readable().filter(kind="diagnosis")
    assert events.select("code", "known_at").rows() == [("A", day(4)), ("B", day(15))]


def test_labels_by_task_with_an_inclusive_prediction_time(tmp_path):
    data = write(tmp_path / "meds", [(1, day(1, 0), "DX//A"), (1, day(1, 9), "DX//B"), (2, day(2), "DX//A")])
    write_labels(tmp_path / "tasks/death/train/0.parquet", [(1, day(1, 0), True), (3, day(1), True)])
    write_labels(tmp_path / "tasks/death/held_out/0.parquet", [(2, day(2), False)])
    write_labels(tmp_path / "tasks/death/tuning/0.parquet", [])
    write_labels(tmp_path / "tasks/stay/0.parquet", [(2, day(3), True)])
    records = Meds(labels=tmp_path / "tasks").load(data, CONTEXT)
    expected = [(0, day(1, 0), "death", True), (1, day(2), "death", False), (1, day(3), "stay", True)]
    assert records.labels.rows() == expected
    assert records.events["known_at"].to_list() == [day(1, 0), day(1, 9), day(2)]
    assert Meds(labels=tmp_path / "tasks/death").load(data, CONTEXT).labels.rows() == expected[:2]

    Meds().export(records, tmp_path / "out", CONTEXT, overwrite=False)
    meds.LabelSchema.validate(parquet.read_table(tmp_path / "out/labels/stay/0.parquet"))
    assert Meds(labels=tmp_path / "out/labels").load(str(tmp_path / "out"), CONTEXT).labels.rows() == expected


def test_faults_are_named(tmp_path):
    with pytest.raises(DataError, match="no data/"):
        Meds().load(str(tmp_path), CONTEXT)
    data = write(tmp_path, [(1, day(1), "DX//A")])
    write_labels(tmp_path / "days/0.parquet", [(1, day(1), 3)], "integer_value")
    with pytest.raises(DataError, match="boolean_value"):
        Meds(labels=tmp_path / "days").load(data, CONTEXT)
    with pytest.raises(DataError, match="holds no labels"):
        Meds(labels=tmp_path / "absent").load(data, CONTEXT)
    shard = shutil.copy(tmp_path / "days/0.parquet", tmp_path / "data/1.parquet")
    with pytest.raises(DataError, match=r"1\.parquet has no column time"):
        Meds().load(data, CONTEXT)
    shard.write_bytes(shard.read_bytes()[:100])
    with pytest.raises(DataError, match=r"1\.parquet is not a valid MEDS file"):
        Meds().load(data, CONTEXT)
