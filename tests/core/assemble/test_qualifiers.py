from datetime import datetime

import polars as pl
import pytest

from ehrflow_core import unit_label
from ehrflow_core.assemble import assemble

PATIENT = pl.DataFrame({"patient_id": ["a"]})


def labs(*rows, **more):
    events = pl.DataFrame(list(rows), ["code", "value", "unit"], orient="row").cast({"unit": pl.String})
    hours = pl.datetime(2020, 1, 1, pl.int_range(1, pl.len() + 1))
    events = events.with_columns(patient_id=pl.lit("a"), kind=pl.lit("lab"), time=hours, **more)
    return assemble(patients=PATIENT, events=[events[:1], events[1:]])


def codes(records):
    return records.readable()["code"].to_list()


@pytest.mark.parametrize(
    "units",
    [
        ("mg/dL", "MG/DL", " mg / dl", None),
        ("K/uL", "10*3/uL", "x10E9/L", "10\u2079/L", "thou/mm3"),
        ("mcg/L", "\u00b5g/l", "ng/mL"),
        ("uIU/mL", "uU/ML", "mIU/L", "m[IU]/L"),
        ("mm Hg", "mm[Hg]", "N/A"),
        ("sec", "SECONDS"),
    ],
)
def test_a_code_in_one_unit_keeps_its_key(units):
    records = labs(*(("X", 1.0, unit) for unit in units))
    assert (records.codes["code"].to_list(), records.tally) == (["X"], ())


def test_units_are_never_pooled():
    records = labs(("G", 90.0, "mg/dL"), ("G", 5.0, "mmol/L"), ("G", 95.0, "MG/DL"), ("G", 7.0, None), ("G", None, "x"))
    assert codes(records) == ["G", "G [mmol/l]", "G", "G [no unit]", "G"]
    assert [(row.table, row.rows) for row in records.tally] == [("labs", 2)]
    assert records.usual_units() == {"lab:LOCAL:G": "mg/dl"}
    assert codes(records.unqualified()) == ["G"] * 5


def test_other_data_is_read_in_the_units_of_the_first():
    usual = labs(("G", 90.0, "mg/dL")).usual_units()
    other = labs(("G", 5.0, "mmol/L"), ("G", 5.0, "mmol/L"), ("G", 90.0, "mg/dl"))
    met = other.recode(other.codes, usual)
    assert codes(met) == codes(met.recode(met.codes)) == ["G [mmol/l]", "G [mmol/l]", "G"]


def test_merging_codes_keeps_their_units_apart():
    records = labs(("A", 90.0, "mg/dL"), ("B", 5.0, "mmol/L"), ("C", 95.0, "mg/dL"))
    assert codes(records.recode(records.codes.with_columns(code=pl.lit("G")))) == ["G", "G [mmol/l]", "G"]


def test_an_answer_is_part_of_the_event():
    records = labs(*[("HIV", None, None)] * 3, answer=pl.Series(["positive", "negative", None]))
    assert codes(records) == ["HIV=positive", "HIV=negative", "HIV"]
    assert records.plain_codes()["code"].to_list() == ["HIV"] * 3


def test_spellings_may_carry_answers_and_batches_units():
    spellings = pl.DataFrame({"kind": "lab", "code": ["Q", "Q"], "answer": ["1", None], "answer_name": ["Yes", None]})
    events = pl.DataFrame({"patient_id": "a", "time": datetime(2020, 1, 1), "code": [0, 1, 1, 1], "value": 1.0})
    batches = [events[:1], events.with_columns(unit=pl.Series(["g", "g", "g", "kg"]))[1:]]
    records = assemble(patients=PATIENT, events=batches, spellings=spellings)
    assert records.codes["name"].to_list() == ["Q", "Q [kg]", "Q: Yes [no unit]"]


def test_an_odd_unit_is_recognised_by_its_label_which_does_not_spell_it():
    assert unit_label("mg/dl") == "mg/dl"
    assert "ask" not in (label := unit_label("askann"))
    assert labs(("G", 1.0, "askann")).in_units({"lab:LOCAL:G": label}).codes["code"].to_list() == ["G"]
    assert labs(("G", 1.0, "mg/dl")).in_units({"lab:LOCAL:G": label}).codes["code"].to_list() == ["G [mg/dl]"]
