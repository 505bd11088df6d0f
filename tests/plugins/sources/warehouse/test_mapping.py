from datetime import datetime
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import ehrflow
from ehrflow_core import Context, DataError, OptionError
from ehrflow_plugins.sources.warehouse import Warehouse
from tests.plugins.sources.warehouse.shapes import as_claims, as_long_table, assert_same_records, save

LONG = """
[columns]
patient_id = "MRN"
encounter_id = "CSN"
date = "EVENT_DT"
code = "EVENT_CD"
system = "CODE_SYSTEM"
value = "RESULT"
flag = "ABN_FLAG"
text = "RESULT"
[patients]
table = "PAT_MASTER"
birth_date = "BIRTH_DT"
death_date = "DEATH_DT"
sex = { column = "SEX_CD", values = { 1 = "male", 2 = "female" } }
[encounters]
table = "HOSP_STAYS"
start = "ADMIT_DTTM"
end = "DISCH_DTTM"
""" + "".join(
    f'[{name}]\ntable = "CLINICAL_EVENTS"\nwhere = {{ EVENT_TYPE = "{word}" }}\n'
    for name, word in {
        "diagnoses": "dx",
        "procedures": "px",
        "medications": "med",
        "labs": "lab",
        "notes": "note",
    }.items()
)
WIDE = """
[columns]
patient_id = "MEMBER_ID"
encounter_id = "CLAIM_ID"
[encounters]
table = "claims_*"
start = "FROM_DT"
end = "THRU_DT"
[diagnoses]
table = "claims_*.csv"
date = "THRU_DT"
code = "DX#"
system = { always = "ICD9" }
"""


@pytest.fixture
def load(tmp_path):
    def load(tables, mapping, **options):
        (path := tmp_path / "mapping.toml").write_text(mapping)
        return Warehouse(mapping=path, **options).load(save(tmp_path / "data", tables), Context())

    return load


@pytest.mark.parametrize(("shape", "mapping"), [(as_long_table, LONG), (as_claims, WIDE)], ids=["long", "wide"])
def test_other_shapes_give_the_same_records_and_predictions(hospital, load, shape, mapping):
    plain, reshaped = Warehouse().load(hospital, Context()), load(shape(hospital), mapping)
    assert_same_records(reshaped, plain)
    assert [row.reason for row in reshaped.tally] == [row.reason for row in plain.tally]
    studies = (ehrflow.run(records, rep="counts", pred="lr", top=3, progress=False) for records in (plain, reshaped))
    assert_frame_equal(*(study.predictions for study in studies))


PATIENTS = "patient_id\n" + "".join(f"{number}\n" for number in range(6))


def test_rows_that_no_section_takes_are_counted(load):
    rows = "".join(f"{patient},2020-01-02,{kind},I10\n" for patient in range(6) for kind in ("DX", "Allergy"))
    tables = {"patients": PATIENTS, "all": f"patient_id,date,kind,code\n{rows}1,never,Rare,X\n"}
    [row] = load(tables, '[diagnoses]\ntable = "all"\nwhere = { kind = ["dx", "problem"] }').tally
    assert (row.table, row.rows, row.reason[-17:]) == ("all", 7, "(kind is Allergy)")


def test_measurements_as_columns_from_several_tables(load):
    tables = {
        "patients": PATIENTS,
        "vitals": "patient_id,date,SBP,WT,Smoker\n1,2020-01-02,120,,Yes\n2,2020-01-02,,70.5,\n3,2020-01-02,,,\n",
        "older": "patient_id,date,WT\n4,2020-01-02,150\n",
    }
    mapping = """
        [[observations]]
        table = "vitals"
        measurements = { SBP = "mmHg", WT = "lb", Smoker = "" }
        [[observations]]
        table = "older"
        measurements = { WT = "kg" }"""
    records = load(tables, mapping)
    expected = [("SBP", 120), ("Smoker=yes", None), ("WT", 70.5), ("WT [kg]", 150)]
    assert records.readable().select("code", "value").rows() == expected
    assert [row.rows for row in records.tally if row.reason == "no measurement"] == [1]


def test_a_date_on_which_a_row_became_known_delays_it(load):
    claims = (
        "patient_id,encounter_id,start,end,paid,dx1,dx2\n"
        "1,a,2020-01-02,2020-01-05,2020-02-20,I10,E119\n2,b,2020-01-02,2020-01-05,2020-01-01,I10,\n"
        "3,c,2020-01-02,2020-01-05,,I10,\n"
    )
    mapping = (
        '[encounters]\ntable = "claims"\n[diagnoses]\ntable = "claims"\ndate = "start"\nknown_at = "paid"\ncode = "dx*"'
    )
    records = load({"patients": PATIENTS, "claims": claims}, mapping)
    paid, discharged = datetime(2020, 2, 20, 23, 59, 59), datetime(2020, 1, 5, 23, 59, 59)
    assert records.events["known_at"].to_list() == [paid, paid, discharged, discharged]
    assert [(row.reason, row.rows) for row in records.tally] == [("no known_at: known at its date", 1)]


def test_enrolment_deaths_years_of_birth_and_names(load):
    tables = {
        "patients": "patient_id,yob\n1,1950\n",
        "deaths": "patient_id,died\n1,2021-03-04\n",
        "cover": "patient_id,since,until\n1,2019-01-01,2019-06-30\n1,2020-01-01,\n",
        "labs": "patient_id,drawn,ordered,code,label,visit\n1,,2020-01-02,K,Potassium,9\n",
    }
    mapping = """
        patients = [{ birth_year = "yob" }, { table = "deaths", death_date = "died" }]
        periods = { table = "cover", start = "since", end = "until" }
        labs = { date = ["drawn", "ordered"], name = "label" }"""
    records = load(tables, mapping)
    assert records.patients.select("birth", "death").row(0) == (datetime(1950, 7, 1), datetime(2021, 3, 4, 23, 59, 59))
    assert records.periods["end"].to_list() == [datetime(2019, 6, 30, 23, 59, 59), None]
    assert (records.codes["name"][0], records.events["time"][0]) == ("Potassium", datetime(2020, 1, 2))


def test_a_table_that_looks_like_encounters_must_be_mapped_or_disowned(load):
    tables = {"patients": PATIENTS, "labs": "patient_id,date,code\n1,2020-01-02,K\n", "ip_admits": "a\n"}
    with pytest.raises(DataError, match=r"ip_admits\.csv looks like the table of encounters"):
        load(tables, "")
    assert len(load(tables, "[encounters]\ntable = false").encounters) == 1


@pytest.mark.parametrize(
    ("mapping", "error", "message"),
    [
        ('[labs]\ncode = "dx#"', DataError, "no column like 'dx#'"),
        ('[labs]\ntable = "lab_20*"', DataError, "no table 'lab_20"),
        ('[labs]\nwhere = { kind = "x" }', DataError, "no column 'kind'"),
        ('[labs]\nwhere = "kind = x"', OptionError, "where must name columns"),
        ("[labs]\ncode = false", OptionError, "cannot be left out"),
        ("[labs]\ncode = []", OptionError, "empty list"),
        ('[labs]\ndate = { always = "soon" }', OptionError, "takes a date"),
        ('[labs]\nmeasurements = ["a"]\ncode = "b"', OptionError, "gives the codes"),
        ('[patients]\nsex = { 1 = "male" }', OptionError, "column = "),
        ("[labs]\ntable = false", DataError, "no table 'diagnoses'"),
        pytest.param("a = " + "[" * 2000, OptionError, "is not TOML", id="nested"),
    ],
)
def test_an_impossible_mapping(load, mapping, error, message):
    with pytest.raises(error, match=message):
        load({"patients": PATIENTS, "labs": "patient_id,date,code\n1,2020-01-02,K\n"}, mapping)


def test_the_example_reads_medicare_claims(samples):
    folder = samples / "synpuf-claims"
    records = Warehouse(mapping=Path(__file__).parents[4] / "examples/cms-claims.toml").load(str(folder), Context())
    claims = pl.read_csv(folder / "*Inpatient*", infer_schema=False)
    codes = claims.select("^ICD9_DGNS_CD_.*$").unpivot()["value"]
    assert len(records.readable().filter(kind="diagnosis")) == codes.str.contains(r"\d").sum()
    assert (len(records.patients), len(records.encounters)) == (10_000, claims["CLM_ID"].n_unique())
    assert set(records.patients["sex"]) == {"female", "male"}
    assert records.encounters["inpatient"].all()


def test_a_column_that_looks_like_the_discharge_must_be_mapped_or_disowned(load):
    stays = "patient_id,encounter_id,start,discharge_location,disch_dt\n1,a,2020-01-02,home,2020-01-09\n"
    tables = {"patients": PATIENTS, "encounters": stays, "labs": "patient_id,date,code\n1,2020-01-02,K\n"}
    with pytest.raises(DataError, match='end = "disch_dt"'):
        load(tables, "")
    assert load(tables, "[encounters]\nend = false").encounters["end"].dt.day().to_list() == [2]


def test_notes_and_periods_of_strangers_are_refused(load):
    tables = {"patients": PATIENTS, "labs": "patient_id,date,code\n1,2020-01-02,K\n"}
    rows = "01,2020-01-02,\n" * 20
    with pytest.raises(DataError, match="20 of the 20 rows of notes"):
        list(load(tables | {"notes": f"patient_id,date,text\n{rows}"}, "").notes())
    with pytest.raises(DataError, match="20 periods name an unknown patient"):
        load(tables | {"periods": f"patient_id,start,end\n{rows}"}, "")
