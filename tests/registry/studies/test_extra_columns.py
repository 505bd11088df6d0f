"""--covariates and --subgroups."""

import numpy as np
import polars as pl
import pytest

import ehrflow
from tests.builders import day

STUDY = {"rep": "counts", "pred": "lr(c=1)", "given_labels": {"resamples": 20}, "progress": False}
COUNT = 300


@pytest.fixture(scope="module")
def clinic(tables):
    """The label follows the ward of the first stay and the patient's weight. The ward of later stays gives it away."""
    rng = np.random.default_rng(0)
    ward, weight = rng.choice(["Renal", "general"], COUNT), rng.normal(80, 15, COUNT).round(1)
    label = rng.random(COUNT) < 1 / (1 + np.exp(1.5 - 2 * (ward == "Renal") - (weight - 80) / 15))
    people = tables["patients"].with_columns(Weight=weight, ward=ward, label=label)
    first = pl.col("encounter_id").str.ends_with("-0")
    stays = tables["encounters"].join(people.select("patient_id", "ward", "label"), on="patient_id")
    stays = stays.with_columns(ward=pl.when(first).then("ward").otherwise(pl.col("label").cast(pl.String)))
    cases = stays.filter(first).select("patient_id", cutoff="end", sick=pl.col("label").cast(pl.Int8))
    people = people.with_columns(
        flag=pl.col("label").cast(pl.Int8),
        closed_on=pl.when("label").then(pl.lit(day(0)) + pl.duration(days=pl.int_range(COUNT))),
    )
    return tables | {"patients": people.drop("ward", "label"), "encounters": stays.drop("label")}, cases


def test_columns_are_used_only_when_named_and_an_encounters_only_once_it_has_ended(clinic):
    data, cases = clinic
    plain, ward, both = (
        ehrflow.run(data, cases=cases, covariates=names, **STUDY) for names in (None, "ward", "Ward,weight")
    )
    aucs = [study.summary["auc"][0] for study in (plain, ward, both)]
    assert aucs[0] + 0.1 < aucs[1] < aucs[2] - 0.03 < 0.85
    assert "ward: renal" in both.top_events["name"]
    assert ["weight" in " ".join(study.notices) for study in (ward, both)] == [False, True]


@pytest.mark.parametrize("column", ["flag", "closed_on"])
def test_an_undated_column_that_gives_the_outcome_away_is_refused(clinic, column):
    with pytest.raises(ehrflow.DataError, match=f"{column} nearly gives away sick"):
        ehrflow.run(clinic[0], cases=clinic[1], covariates=column, **STUDY)


def test_a_model_needs_its_columns_again(clinic, tables, tmp_path):
    data, cases = clinic
    fitted = ehrflow.fit(data, cases=cases, covariates="ward,weight", out=tmp_path / "model", **STUDY)
    assert ehrflow.predict(tmp_path / "model", data, cases=cases, progress=False).equals(
        fitted.predict(data, cases=cases, progress=False)
    )
    with pytest.raises(ehrflow.DataError, match="have a column ward"):
        fitted.predict(tables, cases=cases, progress=False)


def test_subgroups_by_a_column_and_by_quarters_of_a_number(clinic):
    study = ehrflow.run(clinic[0], cases=clinic[1], subgroups="ward,weight", explain=False, **STUDY)
    assert set(study.subgroups.filter(attribute="ward")["group"]) == {"Renal", "general"}
    assert study.subgroups.filter(attribute="weight")["cases"].is_between(65, 85).to_list() == [True] * 4
    assert "Renal" in study.report()


def test_a_predictor_that_would_ignore_the_columns_is_refused():
    with pytest.raises(ehrflow.OptionError, match=r"pdps.*--covariates"):
        ehrflow.run("nowhere", source="warehouse", rep="event2vec", pred="pdps", covariates="ward")
