"""The rule language, on one small clinic whose answers can be read off."""

import datetime as dt

import polars as pl
import pytest
from attrs import evolve

import ehrflow
from ehrflow_core import Context, DataError, OptionError
from ehrflow_core.questions import Design, find_outcomes
from tests.builders import ask

CUTOFF = dt.datetime(2020, 6, 30, 23, 59, 59)


def table(columns, *rows):
    return pl.DataFrame(rows, columns.split(), orient="row")


@pytest.fixture(scope="module")
def clinic():
    tables = {
        "patients": table(
            "patient_id birth_date sex Site",
            ("a", "1970-06-30", "F", "North"),
            ("b", "1970-07-01", "M", "South"),
            ("c", None, None, None),
        ),
        "encounters": table(
            "patient_id encounter_id start end type payer",
            ("a", "1", "2017-01-01", "2017-01-03", "inpatient", "public"),
            ("a", "2", "2020-06-29", "2020-07-02", "inpatient", "private"),
            ("b", "3", "2020-01-05", "2020-01-05", "office", "private"),
        ),
        "diagnoses": table(
            "patient_id encounter_id date code system",
            ("a", "1", "2017-01-01", "E11.9", "ICD10CM"),
            ("a", "2", "2020-06-29", "I50.9", "ICD10CM"),
            ("b", "3", "2020-01-05", "428.0", "ICD9CM"),
            ("c", None, "2020-02-01", "I21.4", "ICD10CM"),
        ),
        "medications": table(
            "patient_id date code",
            ("a", "2019-01-01", "Insulin Glargine 100 units/ml"),
            ("b", "2020-03-01", "glyburide-metformin 5-500 mg"),
        ),
        "labs": table(
            "patient_id date code value unit",
            ("a", "2020-01-01", "Creatinine, serum", "2.1", "mg/dL"),
            ("b", "2020-01-01", "Creatinine, serum", "2.0", "mg/dL"),
            ("a", "2020-01-01", "glucose", "130", "mg/dL"),
            ("b", "2020-01-01", "glucose", "90", "mg/dL"),
            ("c", "2020-01-01", "glucose", "8", "mmol/L"),
        ),
    }
    return ehrflow.load(tables, progress=False)


@pytest.mark.parametrize(
    ("rule", "members"),
    [
        ("age>=50", "a"),
        ("not age>=50", "b"),
        ("sex = f", "a"),
        ("site=north,south", "ab"),
        ("SITE!=North", "b"),
        ("payer=public", "a"),
        ("history>=1y", "a"),
        ("dx:I50,428", "b"),
        ("dx:I20-I25,410-414", "c"),
        ("ccs:108 or dx:E11,250", "ab"),
        ("not dx:E11,250", "bc"),
        ("dx:E11,250 or drug:metformin within 1y", "b"),
        ("dx:E11,250 or drug:metformin within 4y", "ab"),
        ("drug:insulin*", "a"),
        ("admission", "a"),
        ("lab:creatinine, serum>=2.1", "a"),
        ("lab:creat*<2.1", "b"),
        ("lab:glucose [mg/dl]>=126 or lab:glucose [mmol/l]>=7", "ac"),
        ("age>=50 or dx:I21,410", "ac"),
    ],
)
def test_a_cohort_holds_those_for_whom_the_rule_was_known_to_hold(clinic, rule, members):
    design = Design(clinic, ask(cohort=rule), Context())
    cases = pl.DataFrame({"patient": pl.Series(range(3), dtype=pl.Int32), "cutoff": CUTOFF})
    found = design.cohort.members(cases, design.funnel)
    assert "".join(clinic.patients["patient_id"].gather(found["patient"])) == members
    assert rule in design.funnel.steps[-1].step


def test_a_match_lists_codes_names_and_patients_and_names_the_part_that_found_nothing(clinic):
    _, (match,) = find_outcomes(clinic, ask(outcome={"hf": "dx:I50,I11,428 or drug:digoxin"}), Context())
    assert (match.patients, match.unmatched) == (2, ("I11", "drug:digoxin"))
    assert match.codes[1] == ("I509", "Heart failure, unspecified", 1)


def test_a_list_file_becomes_part_of_the_rule(tmp_path):
    (tmp_path / "hf.csv").write_text("Code;Note\nI50;failure\n428.0;\n")
    assert ask(outcome=f"hf=dx:@{tmp_path}/hf.csv or death").outcomes == ("hf=dx:I50,428.0 or death",)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("dx:I50", "no code in ICD9CM"),
        ("drug:digoxin", "matches nothing"),
        ("lab:glucose>=7", "several units"),
        ("lab:glucose>=high", "threshold"),
        ("dx:", "lists nothing"),
        ("death:now", "nothing after"),
        ("x=diagnoses", "several outcomes"),
    ],
)
def test_a_rule_that_would_mislead_is_refused(clinic, rule, message):
    with pytest.raises((DataError, OptionError), match=message):
        find_outcomes(clinic, evolve(ask(outcome=rule), targets=("108",)), Context())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"outcome": "hf=I50"}, "cannot read 'I50'.*dx:I50"),
        ({"outcome": "drug:aspirin or warfarin"}, "cannot read 'warfarin'"),
        ({"outcome": "not death"}, "for --cohort alone"),
        ({"outcome": ["x=death", "x=admission"]}, "two rules"),
        ({"cohort": "age>=50 and sex=F"}, "no `and`"),
        ({"cohort": "dx:I50 within 2"}, "not a span of time"),
        ({"horizon": "30"}, "48h, 30d"),
        ({"horizon": "stay,1y"}, "cannot go with"),
        ({"horizon": "900y"}, "limit"),
        ({"at": "31/12/2019"}, "a date like"),
        ({"at": "yearly", "cases": "cases.csv"}, "Leave out --at"),
    ],
)
def test_a_rule_that_cannot_be_read_is_refused_before_any_data_is(settings, message):
    with pytest.raises(OptionError, match=message):
        ehrflow.run("no-such-folder", source="warehouse", **settings)
