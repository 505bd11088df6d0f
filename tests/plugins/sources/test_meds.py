import json
import shutil
from datetime import datetime

import meds
import polars as pl
import pytest
from attrs import evolve
from polars.testing import assert_frame_equal
from pyarrow import parquet

from ehrflow_core import Context, DataError, OptionError
from ehrflow_core.assemble import assemble
from ehrflow_plugins.evaluators.last_admission import LastAdmission
from ehrflow_plugins.simulator import write_hospital
from ehrflow_plugins.sources.meds import Meds, export
from ehrflow_plugins.sources.mimic import Mimic
from ehrflow_plugins.sources.omop import Omop
from tests.builders import ask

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
    ours, theirs = (LastAdmission().design(records, ask(), CONTEXT) for records in (demo, original))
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


def assert_same(back, records):
    for table in ("patients", "encounters", "events", "codes", "patient_columns", "encounter_columns"):
        assert_frame_equal(getattr(back, table), getattr(records, table))
    assert back.usual_units() == records.usual_units()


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
    assert_same(back, records)
    assert (back.synthetic, back.shared_calendar) == (records.synthetic, records.shared_calendar)
    if source != "omop":
        assert_frame_equal(notes_of(back), notes_of(records))


def test_an_export_keeps_units_answers_types_and_open_periods(tmp_path):
    measured = {"unit": ["mg/dL", "mg/dL", "mmol/L", None, None], "value": [90, 91, 5, 7, None]}
    records = assemble(
        patients=pl.DataFrame({"patient_id": ["a", "b"], "others": [{"site": "North"}, {"site": None}]}),
        encounters=pl.DataFrame(
            {"patient_id": "a", "encounter_id": ["1", "2"], "start": [day(1), day(9)]}
        ).with_columns(inpatient=pl.Series([True, False]), others=pl.struct(payer="encounter_id")),
        events=pl.DataFrame(
            {"patient_id": "a", "kind": "lab", "code": "G", "time": day(1), "answer": [None] * 4 + ["x=1"], **measured}
        ).with_columns(answer_name=pl.lit("Hemolysed")),
        periods=pl.DataFrame({"patient_id": ["a", "b"], "start": [day(1), None], "end": [day(9), None]}),
    )
    assert len(records.codes) == 4
    Meds().export(records, out := tmp_path / "out", CONTEXT, overwrite=False)
    meds.CodeMetadataSchema.validate(parquet.read_table(out / meds.code_metadata_filepath))
    assert_same(back := Meds().load(str(out), CONTEXT), records)
    assert_frame_equal(back.periods, records.periods)


def test_overwrite_spares_other_meds_data(tmp_path):
    records = Meds().load(write(tmp_path / "theirs", [(1, day(1), "DX//A")]), CONTEXT)
    with pytest.raises(OptionError):
        Meds().export(records, tmp_path / "theirs", CONTEXT, overwrite=True)
    for overwrite in (False, True):
        Meds().export(records, tmp_path / "ours", CONTEXT, overwrite=overwrite)
    (tmp_path / "ours/metadata/mine.txt").write_text("added later")
    with pytest.raises(OptionError, match=r"mine\.txt"):
        Meds().export(records, tmp_path / "ours", CONTEXT, overwrite=True)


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


def test_meds_etl_from_omop_keeps_each_table_its_own_kind(tmp_path):
    born = datetime(1950, 1, 1)
    rows = [(born, code, "person") for code in ("MEDS_BIRTH", "Gender/F", "Ethnicity/Hispanic")]
    rows += [(day(1), "SITE_CLASS/7", "visit", day(5)), (day(2), "Visit/IP", "visit_detail", day(3))]
    rows += [(day(20), "Visit/OP", "visit", day(20)), (day(25), "Visit/ERIP", "visit", day(26))]
    rows += [(day(2), "SNOMED/1", table) for table in ("condition", "procedure", "device_exposure", "observation")]
    rows += [(day(2), "LOINC/18842-5", "note", None, "Went home. " * 9), (day(2), "LOINC/2", "note", None, "Fine")]
    rows += [
        (day(2), "LOINC/2", "measurement", None, None, *result) for result in [(90.0, "UCUM/mg/dL"), (9.0, "mg/dl")]
    ]
    rows += [
        (day(2), "LOINC/2", "measurement", None, None, 5.0, "mmol/L"),
        (day(2), "LOINC/3", "measurement", None, "POS"),
    ]
    padded = [(1, *row, *[None] * (7 - len(row)), None if row[0] == born else max(row[0].day, 2)) for row in rows]
    records = Meds().load(
        write(tmp_path, padded, "table", "end", "text_value", "numeric_value", "unit", "visit_id"), CONTEXT
    )
    assert set(records.readable().select("kind", "code", "known_at").rows()) >= {
        ("diagnosis", "1", day(5)),
        ("procedure", "1", day(5)),
        ("observation", "1", day(2)),
        ("observation", "Ethnicity/Hispanic", day(1)),
    }
    assert records.readable().filter(kind="diagnosis").height == 1
    labs = records.readable().filter(kind="lab")
    assert sorted(labs["code"]) == ["2", "2", "2 [mmol/l]", "3=pos"]
    assert set(labs["known_at"]) == {day(2, 18)}
    assert notes_of(records)["known_at"].to_list() == [day(2), day(5)]
    assert records.encounters.select("end", "inpatient").rows() == [(day(5), None), (day(20), False), (day(26), True)]
    assert records.patient_columns.to_dicts() == [{"ethnicity": "Hispanic"}]


def test_omop_meds_with_rows_for_starts_and_ends(tmp_path):
    def span(code, table, start, end, number=None):
        return [(1, day(start), f"{code}//start", table, number), (1, day(end), f"{code}//end", table, number)]

    rows = span("Visit//Inpatient Visit", "visit_occurrence", 1, 5) + span("ICD10CM//I10", "condition_occurrence", 1, 9)
    rows += span("SNOMED//1", "condition_era", 1, 9, 4.0) + span("RxNorm//2", "drug_era", 2, 9, 4.0)
    rows += span("Type Concept//EHR", "observation_period", 1, 30)
    records = Meds().load(write(tmp_path, rows, "table_name", "numeric_value"), CONTEXT)
    events = records.readable().filter(pl.col("kind") != "observation").select("code", "known_at", "value")
    assert events.rows() == [("2", day(2), None), ("I10", day(5), None)]
    assert records.encounters.select("start", "end", "inpatient").rows() == [(day(1), day(5), True)]
    assert records.periods.rows() == [(0, day(1), day(30))]
    assert sum(tally.rows for tally in records.tally if tally.action == "left out") == 4


@pytest.mark.parametrize(
    ("given", "read"),
    [
        (["train", "val", "test", None], ["train", "tuning", "held_out", "tuning"]),
        (["Training", "other", "held_out", "prospective_held_out"], ["train", "tuning", "held_out", "held_out"]),
        ([None, None, "held_out", "TEST"], [None, None, "held_out", "held_out"]),
    ],
)
def test_only_train_trains(tmp_path, given, read):
    splits = pl.DataFrame({"subject_id": range(4), "split": given}).drop_nulls()
    splits.write_parquet(tmp_path / "metadata/subject_splits.parquet", mkdir=True)
    data = write(tmp_path, [(subject, day(1), "DX//A") for subject in range(4)])
    assert Meds().load(data, CONTEXT).patients["split"].to_list() == read


def test_shard_folders_stand_in_for_the_splits_file(tmp_path):
    for subject, name in enumerate(["train", "test"]):
        rows = pl.DataFrame({"subject_id": subject, "time": day(1), "code": "DX//A"})
        rows.write_parquet(tmp_path / "data" / name / "0.parquet", mkdir=True)
    assert Meds().load(str(tmp_path), CONTEXT).patients["split"].to_list() == ["train", "held_out"]


def test_extra_columns_are_kept_or_named(demo, tmp_path):
    assert demo.encounters["inpatient"].all()
    assert set(demo.encounter_columns["insurance"]) >= {"Medicare", "Medicaid"}
    assert demo.readable().filter(code="Weight (Lbs)")["value"].min() > 50
    data = write(tmp_path, [(1, day(1), "DX//A", "oral")], "route")
    (tmp_path / "data/1.csv").write_text("subject_id")
    unread = [tally.reason for tally in Meds().load(data, CONTEXT).tally if tally.action == "unread"]
    assert unread == ["columns: route", "not MEDS: data/1.csv"]


def test_identifiers_make_encounters_where_no_code_does(tmp_path):
    rows = [(1, day(1), "ADMIT", 7), (1, day(1), "DX//A", 7), (1, day(4), "HR", 7)]
    records = Meds().load(write(tmp_path, rows, "hadm_id"), CONTEXT)
    assert records.readable().filter(kind="diagnosis")["known_at"].to_list() == [day(4)]


def test_a_diagnosis_waits_for_its_discharge(tmp_path):
    paired = [(1, day(1), "HOSPITAL_ADMISSION//ER", None), (1, day(4), "HOSPITAL_DISCHARGE", None)]
    stated = [(1, day(10), "Visit/IP", day(15))]
    rows = [*paired, *stated, (1, day(1), "DX//A", None), (1, day(10), "DX//B", None)]
    events = Meds().load(write(tmp_path, rows, "end"), CONTEXT).readable().filter(kind="diagnosis")
    assert events.select("code", "known_at").rows() == [("A", day(4)), ("B", day(15))]


def test_labels_by_task_with_an_inclusive_prediction_time(tmp_path):
    data = write(tmp_path / "meds", [(1, day(1, 0), "DX//A"), (1, day(1, 9), "DX//B"), (2, day(2), "DX//A")])
    write_labels(tmp_path / "tasks/death/train/0.parquet", [(1, day(1, 0), True), (3, day(1), True)])
    pl.DataFrame({"subject_id": 2, "split": "site_b"}).write_parquet(
        f"{data}/metadata/subject_splits.parquet", mkdir=True
    )
    write_labels(tmp_path / "tasks/death/site_b/0.parquet", [(2, day(2), False)])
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
