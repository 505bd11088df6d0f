import sqlite3
from contextlib import closing
from datetime import date, datetime, timedelta

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from ehrflow_core import Context, DataError
from ehrflow_plugins.evaluators.last_admission import LastAdmission
from ehrflow_plugins.sources.meds import Meds
from ehrflow_plugins.sources.omop import Omop
from tests.builders import ask

CONTEXT = Context()
CONDITION = "person_id,visit_occurrence_id,condition_concept_id,condition_start_date,"
CONDITION += "condition_source_concept_id,condition_source_value\n"
TABLES = {
    "person": "person_id,gender_concept_id,year_of_birth,month_of_birth\n-9007199254740993,8532,1950,\n2,8507,1960,7\n",
    "visit_occurrence": "visit_occurrence_id,person_id,visit_start_date,visit_end_date,visit_end_datetime\n"
    "7,2,2020-01-01,2020-01-05,2020-01-05T10:00:00Z\n",
    "condition_occurrence": CONDITION + "2,7,320128,2020-01-01,0,HTN\n",
}
DISCHARGE = datetime(2020, 1, 5, 10)


def load(folder, **tables):
    for name, text in (TABLES | tables).items():
        if text is not None:
            (folder / f"{name}.csv").write_text(text)
    return Omop().load(str(folder), CONTEXT)


@pytest.fixture(scope="module")
def demo(samples):
    return Omop().load(str(samples / "mimic-iv-demo-omop"), CONTEXT)


@pytest.mark.parametrize(
    ("sample", "counts"),
    [
        ("mimic-iv-demo-omop", (100, 852, 16_441, 73)),
        ("omop-eunomia-gibleed", (2694, 1037, 65_719, 134)),
        ("omop-synthea27nj", (28, 1791, 470, 28)),
    ],
)
def test_samples_have_their_counts_and_make_a_study(samples, sample, counts):
    records = Omop().load(str(samples / sample), CONTEXT)
    left_out = sum(tally.rows for tally in records.tally if (tally.table, tally.action) == ("diagnoses", "left out"))
    diagnoses = len(records.readable().filter(kind="diagnosis")) + left_out
    returning = (records.encounters["patient"].value_counts()["count"] > 1).sum()
    assert (len(records.patients), len(records.encounters), diagnoses, returning) == counts
    assert records.periods is None
    assert any(tally.reason.startswith("they merely end") for tally in records.tally)
    assert records.shared_calendar == ("mimic" not in sample)
    assert LastAdmission().design(records, ask(), CONTEXT).labels.any()


def test_billed_codes_keep_their_icd_version_and_wait_for_discharge(demo, samples):
    billed = demo.readable().filter(pl.col("system").str.starts_with("ICD"))
    assert len(billed) == 3833
    joined = billed.join(demo.encounters, on="encounter_id")
    assert (joined["known_at"] >= joined["end"]).all()
    truth = pl.read_csv(samples / "mimic-iv-demo/hosp/diagnoses_icd.csv.gz", infer_schema=False)
    versions = truth.select(code="icd_code", system="ICD" + pl.col("icd_version") + "CM")
    assert billed.join(versions, on="code", how="semi").join(versions, on=["code", "system"], how="anti").is_empty()


@pytest.mark.parametrize("form", ["parquet", "database"])
def test_every_form_gives_the_same_records(demo, samples, tmp_path, form):
    with duckdb.connect(tmp_path / "omop.db") as database:
        database.execute("CREATE SCHEMA cdm; CREATE TABLE person (other INT)")
        for path in (samples / "mimic-iv-demo-omop").glob("*/[cdopv]*.csv*"):
            name = path.name.partition(".")[0]
            rows = pl.read_csv(path, try_parse_dates=True, infer_schema_length=None, schema_overrides=_as_text(path))
            if form == "parquet":
                rows.write_parquet(tmp_path / f"{name.upper()}.parquet")
            else:
                database.from_arrow(rows.to_arrow()).create(f"cdm.{name}")
    source, location = (Omop(), tmp_path) if form == "parquet" else (Omop(schema="cdm"), tmp_path / "omop.db")
    records = source.load(str(location), CONTEXT)
    for table in ("patients", "encounters", "events", "codes", "patient_columns", "encounter_columns"):
        assert_frame_equal(getattr(records, table), getattr(demo, table))


def _as_text(path):
    return {name: pl.String for name in pl.read_csv(path, n_rows=1).columns if name.endswith("source_value")}


def test_persons(tmp_path):
    records = load(tmp_path, death="person_id,death_date\n2,2021-01-01\n2,2021-01-01\n")
    assert records.patients.select("patient_id", "birth", "sex", "death").rows() == [
        ("-9007199254740993", datetime(1950, 1, 1), "female", None),
        ("2", datetime(1960, 7, 1), "male", datetime(2021, 1, 1, 23, 59, 59)),
    ]
    assert records.periods is None


def test_codes_with_an_athena_vocabulary(tmp_path):
    concept = "concept_id\tconcept_name\tvocabulary_id\tconcept_code\tvalid_start_date\n"
    concept += '1\t"Open quote\tSNOMED\t111\t19700101\n2\tHeart failure\tICD10CM\tI50.9\t19700101\n'
    rows = ["1,2020-01-01,0,x", "1,2020-01-01,2,x", "3,2020-01-01,,x", "0,2020-01-01,4,x", "0,2020-01-01,0,free text "]
    records = load(tmp_path, CONCEPT=concept, condition_occurrence=CONDITION + "".join(f"2,7,{r}\n" for r in rows))
    assert records.codes.select("system", "code", "name").rows() == [
        ("ICD10CM", "I509", "Heart failure"),
        ("LOCAL", "free text", "free text"),
        ("OMOP", "3", "3"),
        ("OMOP", "4", "4"),
        ("SNOMED", "111", '"Open quote'),
    ]
    assert set(records.events["known_at"]) == {DISCHARGE}


@pytest.mark.parametrize(
    ("values", "systems"),
    [
        (["428.0", "I50.9", "E888.1", "E88.81", "V4581"], ["ICD9CM", "ICD10CM", "ICD9CM", "ICD10CM", "ICD9CM"]),
        (["4280", "E8881"], ["ICD9CM", "ICD9CM"]),
        (["I509", "E8881"], ["ICD10CM", "ICD10CM"]),
        (["4280", "10001", "10002", "10003", "44054006"], ["OMOP"] * 5),
    ],
)
def test_icd_source_values_without_a_vocabulary(tmp_path, values, systems):
    rows = "".join(f"2,,9,2021-01-0{day},0,{value}\n" for day, value in enumerate(values, 1))
    assert load(tmp_path, condition_occurrence=CONDITION + rows).readable()["system"].to_list() == systems


def test_conditions_are_linked_to_icd_through_the_vocabulary(tmp_path):
    concepts = [
        "1,Diabetes,SNOMED,11,Disorder",
        "2,Sinus rhythm,SNOMED,22,Clinical Finding",
        "3,A rare gout,SNOMED,33,Disorder",
    ]
    concepts += ["5,Diabetes,ICD10CM,E11.9,", "6,Gout,ICD10CM,M10.9,", "7,Asthma,ICD10CM,J45.909,"]
    records = load(
        tmp_path,
        concept="\n".join(["concept_id,concept_name,vocabulary_id,concept_code,concept_class_id", *concepts]),
        concept_relationship="concept_id_1,concept_id_2,relationship_id,invalid_reason\n"
        "5,1,Maps to,\n6,4,Maps to,\n7,3,Maps to,D\n7,2,Is a,\n",
        concept_ancestor="ancestor_concept_id,descendant_concept_id,min_levels_of_separation\n4,3,1\n",
        condition_occurrence=CONDITION
        + "".join(f"2,7,{a},2020-01-01,{b},\n" for a, b in [(1, 0), (1, 5), (2, 0), (3, 0)]),
    )
    assert records.codes.select("code", "disorder", "stands_for", pl.col("same_as").list.first()).rows() == [
        ("E119", None, None, "SNOMED:11"),
        ("11", True, "ICD10CM:E119", "ICD10CM:E119"),
        ("22", False, None, None),
        ("33", True, "ICD10CM:M109", None),
    ]
    Meds().export(records, tmp_path / "out", CONTEXT, overwrite=False)
    assert_frame_equal(Meds().load(str(tmp_path / "out"), CONTEXT).codes, records.codes)


def test_a_concept_with_no_name_takes_its_source_term(demo):
    assert demo.codes.filter(code="4145513")["name"].to_list() == ["SR (Sinus Rhythm)"]


def test_many_rows_of_unlisted_persons_are_refused_unless_on_purpose(tmp_path):
    with pytest.raises(DataError, match="subset"):
        load(tmp_path, condition_occurrence=TABLES["condition_occurrence"] + "3,,1,2020-01-01,0,x\n" * 30)
    assert len(Omop(subset=True).load(str(tmp_path), CONTEXT).events) == 1


def test_eras_stand_in_only_for_missing_occurrences(tmp_path):
    era = "person_id,condition_concept_id,condition_era_start_date\n2,5,2020-01-02\n"
    assert load(tmp_path, condition_era=era).codes["code"].to_list() == ["320128"]
    records = load(tmp_path, condition_era=era, condition_occurrence=CONDITION)
    assert records.readable().select("code", "known_at").rows() == [("5", DISCHARGE)]


def test_measurements_billed_observations_and_notes(tmp_path):
    records = load(
        tmp_path,
        measurement="person_id,measurement_concept_id,measurement_date,measurement_datetime,value_as_number,range_high\n"
        "2,11,2020-01-02,2020-01-02 08:00:00,7.5,5\n2,12,2020-01-02,2020-01-02 00:00:00,4,5\n",
        observation="person_id,visit_occurrence_id,observation_concept_id,observation_date,observation_type_concept_id\n"
        "2,7,21,2020-01-03,32817\n2,7,22,2020-01-01,32821\n",
        note="person_id,visit_occurrence_id,note_date,note_title,note_text\n"
        '2,7,2020-01-01,Discharge summary,"Two\nlines"\n2,7,2020-01-01,Nursing,Fine\n',
    )
    events = records.readable().filter(pl.col("kind") != "diagnosis")
    assert events.select("code", "known_at", "value", "abnormal").rows() == [
        ("11", datetime(2020, 1, 2, 14), 7.5, True),
        ("12", datetime(2020, 1, 2, 23, 59, 59), 4, False),
        ("21", datetime(2020, 1, 3, 23, 59, 59), None, False),
        ("22", DISCHARGE, None, False),
    ]
    notes = pl.concat(batch.notes for batch in records.notes())
    assert notes.select("text", "known_at").rows() == [
        ("Two\nlines", DISCHARGE),
        ("Fine", datetime(2020, 1, 1, 23, 59, 59)),
    ]


MEASURED = (
    "person_id,{0}_concept_id,{0}_date,value_as_number,unit_concept_id,unit_source_value,value_as_concept_id,{1}\n"
)


def test_units_and_answers_are_never_pooled(tmp_path):
    labs = [
        "1,90,8840,MG/DL,,",
        "1,95,0,mg/dl,4069590,95",
        "1,5.0,8753,mg/dL,,",
        "1,6,77,,,",
        "2,,,,9191,",
        "2,,0,,9189,x",
    ]
    labs += ["3,,,,0,Trace", "3,,,,,<0.5", "3,,,,," + "a long comment " * 5]
    dated = "".join("2,{},2020-01-02,{}\n".format(*row.split(",", 1)) for row in labs)
    records = load(
        tmp_path,
        measurement=MEASURED.format("measurement", "value_source_value") + dated,
        observation=MEASURED.format("observation", "value_as_string") + "2,4,2020-01-02,,,,5,\n2,4,2020-01-02,,,,6,\n",
        concept="concept_id,concept_name,vocabulary_id,concept_code\n4,Family history,SNOMED,44\n5,Gout,SNOMED,55\n",
    )
    assert set(records.readable().filter(pl.col("kind") != "diagnosis").select("code", "value").rows()) == {
        *[("1", 90), ("1", 95), ("1 [mmol/l]", 5), ("1 [concept77]", 6)],
        *[(code, None) for code in ("2=9191", "2=9189", "3=trace", "3", "44=5", "44=6")],
        ("3", 0.5),
    }
    assert {"2: Positive", "Family history: Gout"} <= set(records.codes["name"])


def test_visits_keep_their_types_sites_and_added_columns(tmp_path, demo):
    visits = "visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_end_date,care_site_id,Payer\n"
    visits += (
        "7,2,9201,2020-01-01,2020-01-01,1,A\n8,2,9202,2020-02-01,2020-02-09,2,\n9,2,9203,2020-03-01,2020-03-02,,\n"
    )
    visits += "10,2,9203,2020-04-01,2020-04-03,0,\n11,2,0,2020-05-01,2020-05-01,,\n"
    records = load(
        tmp_path,
        visit_occurrence=visits,
        care_site="care_site_id,care_site_name\n1,North\n",
        person="person_id,gender_concept_id,year_of_birth,ethnicity_concept_id,person_source_value,smoker\n"
        "2,8507,1960,38003563,MRN1,yes\n",
    )
    assert records.encounters["inpatient"].to_list() == [True, False, False, True, None]
    assert records.encounter_columns.select("type", "site", "payer").rows()[:2] == [
        ("Inpatient Visit", "North", "A"),
        ("Outpatient Visit", "2", None),
    ]
    assert records.patient_columns.to_dicts() == [{"smoker": "yes", "ethnicity": "Hispanic or Latino"}]
    assert 150 < demo.encounters["inpatient"].sum() <= 275


@pytest.mark.parametrize(
    ("after_last_record", "kept"), [(lambda _: 0, False), (lambda _: 30, False), (lambda person: 9 * person, True)]
)
def test_periods_that_end_at_the_last_record_are_dropped(tmp_path, after_last_record, kept):
    lasts = {person: date(2020, 1, 1) + timedelta(days=40 * person) for person in range(10)}
    records = load(
        tmp_path,
        person="person_id,gender_concept_id,year_of_birth\n" + "".join(f"{person},8507,1950\n" for person in lasts),
        condition_occurrence=CONDITION + "".join(f"{person},,1,{day},0,x\n" for person, day in lasts.items()),
        observation_period="person_id,observation_period_start_date,observation_period_end_date\n"
        + "".join(f"{who},2019-01-01,{day + timedelta(after_last_record(who))}\n" for who, day in lasts.items()),
    )
    assert (records.periods is not None) == kept
    assert [tally.rows for tally in records.tally if (tally.table, tally.action) == ("periods", "left out")] == [10] * (
        not kept
    )


def test_sqlite_with_dates_as_seconds_since_1970(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "GiBleed.sqlite")) as database:
        database.executescript(
            """CREATE TABLE PERSON (PERSON_ID REAL, GENDER_CONCEPT_ID REAL, YEAR_OF_BIRTH REAL, BIRTH_DATETIME REAL);
            INSERT INTO PERSON VALUES (6, 8532, 1963, -189475200);
            CREATE TABLE CONDITION_ERA (PERSON_ID REAL, CONDITION_CONCEPT_ID REAL, CONDITION_ERA_START_DATE REAL);
            INSERT INTO CONDITION_ERA VALUES (6, 1, 841449600), (6, 2, 0), (6, 3, 86400), (6, 4, 20044800)"""
        )
    records = Omop().load(str(path), CONTEXT)
    assert records.patients.select("patient_id", "birth").row(0) == ("6", datetime(1963, 12, 31))
    days = [date(1970, 1, 2), date(1970, 8, 21), date(1996, 8, 31)]  # With no visits around it, 0 is a placeholder.
    assert records.events["time"].dt.date().to_list() == days


def test_notes_are_not_opened_by_loading(tmp_path):
    records = load(tmp_path, note="person_id,note_date,note_text\n2,never,Fine\n")
    with pytest.raises(DataError, match="note_date"):
        list(records.notes())


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"person": None}, "no table 'person'"),
        ({"condition_occurrence": None}, "condition_era"),
        ({"condition_occurrence": "person_id,condition_start_date\n2,2020-01-01\n"}, "condition_concept_id"),
        ({"condition_occurrence": CONDITION + "2,7,1,soon,0,x\n"}, "row 2, column condition_start_date"),
    ],
)
def test_faults_are_named(tmp_path, tables, message):
    with pytest.raises(DataError, match=message):
        load(tmp_path, **tables)
