"""What a code means, from the records to a study's labels and a saved model's risks."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ehrflow
from ehrflow_core import DataError, OptionError
from tests.builders import day

FIRST_EDITION = Path(__file__).parents[2] / "fixtures" / "first-edition"
QUICK = {"rep": "counts", "pred": "lr", "progress": False}


def clinic(*kinds, each=12):
    """`each` patients of each kind. A kind is a sex, then the codes of each visit."""
    people = [(f"{kind}-{copy}", *kinds[kind]) for kind in range(len(kinds)) for copy in range(each)]
    rows = [
        (patient, day(100 * visit), code, "ICD10CM" if code[0].isalpha() else "ICD9CM")
        for patient, _, *visits in people
        for visit, codes in enumerate(visits)
        for code in codes.split()
    ]
    return {
        "patients": pl.DataFrame([person[:2] for person in people], ["patient_id", "sex"], orient="row"),
        "diagnoses": pl.DataFrame(rows, ["patient_id", "date", "code", "system"], orient="row"),
    }


def labels(tables, **keywords):
    """The label of each kind of patient that is scored, and the result."""
    result = ehrflow.run(tables, explain=False, **QUICK, **keywords)
    kinds = result.predictions.select(pl.col("patient_id").str.head(1).cast(int), pl.col("label").cast(bool))
    return dict(kinds.unique().rows()), result


def test_a_smoker_recoded_to_icd10_has_no_new_disease():
    tables = clinic(("F", "305.1", "F17.210"), ("F", "401.9", "F17.210"), ("F", "401.9", "I10"))
    found, result = labels(tables, targets=["F17"])
    assert found == {1: True, 2: False}
    assert any("F17 is 661, Substance-related disorders" in notice for notice in result.notices)


def test_women_are_not_at_risk_of_cancer_of_the_prostate():
    tables = clinic(("M", "I10", "C61"), ("M", "I10", "I10"), ("F", "I10", "I10"), (None, "I10", "I10"))
    assert labels(tables, targets=["prostate cancer"], grouping="ccsr")[0] == {0: True, 1: False, 3: False}


def test_a_number_with_two_meanings_is_refused():
    with pytest.raises(OptionError, match=r"ccs:162.*dx:162"):
        labels(clinic(("M", "162.9", "596.54")), targets=["162"])


SHORT = [("F", "401.9", "599"), ("F", "401.9", "428.0"), ("F", "401.9", "599.0"), ("F", "401.9", "788.1")]


def test_a_short_code_goes_by_histories_and_never_by_outcomes():
    assert labels(clinic(*SHORT, ("F", "401.9", "599.70"), ("F", "401.9", "599.71")), targets=["ccs:159"])[0][0]
    assert not labels(clinic(*SHORT, ("F", "599.70", "401.9")), targets=["ccs:159"])[0][0]


def test_a_saved_model_keeps_its_reading_of_a_short_code(tmp_path):
    ehrflow.fit(
        clinic(*SHORT, ("F", "599.70", "401.9")), targets=["ccs:159", "ccs:163", "CHF"], out=tmp_path / "m", **QUICK
    )
    model = ehrflow.load_model(tmp_path / "m")
    alone = model.predict(clinic(("F", "599"), each=1), progress=False)
    among_others = model.predict(clinic(("F", "599"), ("F", "599.0"), ("F", "I10")), progress=False)
    assert set(alone["disease"]) == {"159", "108"}
    assert alone.equals(among_others.filter(patient_id="0-0"))
    assert model.predict(clinic(("F", "401.9")), targets=["heart failure"], progress=False)["disease"][0] == "108"


@pytest.mark.parametrize("grouping", ["ccs", "category"])
def test_a_model_of_the_first_edition_reads_codes_as_it_did(grouping):
    """567939a wrote these models and risks, from codes and drugs that the second edition reads otherwise."""
    model = ehrflow.load_model(FIRST_EDITION / grouping)
    expected = pl.read_csv(FIRST_EDITION / f"{grouping}.csv", schema_overrides={"disease": pl.String})
    found = model.predict(FIRST_EDITION / "patients", source="warehouse", progress=False)
    found, expected = (table.sort("patient_id", "disease") for table in (found, expected))
    assert found.select("patient_id", "disease").equals(expected.select("patient_id", "disease"))
    assert np.allclose(found["risk"], expected["risk"], rtol=1e-3)


def test_drugs_that_have_lost_their_vocabulary_are_missed():
    def with_drugs(system):
        tables = clinic(*SHORT)
        # `counts` would drop a drug that everybody takes, and then not miss it.
        some = tables["diagnoses"].filter(pl.col("patient_id") < "2")
        return tables | {"medications": some.with_columns(code=pl.lit("11289"), system=pl.lit(system))}

    model = ehrflow.fit(with_drugs("RxNorm"), targets=["CHF"], **QUICK)
    with pytest.raises(DataError, match="medications coded in RxNorm"):
        model.predict(with_drugs("OMOP"), progress=False)


def test_an_omop_condition_billed_later_under_the_same_concept_is_not_new():
    visits = [[(201826, "DM2"), (201826, "E11.9")], [(320128, "I10"), (201826, "E11.9")], [(320128, "I10")] * 2]
    people = [(100 * (kind + 1) + copy, visits[kind]) for kind in range(3) for copy in range(12)]
    rows = [(person, day(100 * visit), *each) for person, own in people for visit, each in enumerate(own)]
    columns = ["person_id", "condition_start_date", "condition_concept_id", "condition_source_value"]
    tables = {
        "person": pl.DataFrame({"person_id": [p for p, _ in people], "year_of_birth": 1950, "gender_concept_id": 8507}),
        "condition_occurrence": pl.DataFrame(rows, columns, orient="row"),
    }
    assert labels(tables, source="omop", targets=["E11"])[0] == {2: True, 3: False}
