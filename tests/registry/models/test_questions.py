"""A question from the command line to a saved model's risks, on a hospital whose true risks are known."""

import datetime as dt
import json
import tomllib

import numpy as np
import polars as pl
import pytest
from attrs import evolve, frozen

import ehrflow
from ehrflow.config import discovery
from ehrflow_core import Context, DataError, Occurrences, OptionError
from ehrflow_plugins.evaluators.last_admission import LastAdmission
from ehrflow_plugins.simulator import write_hospital
from ehrflow_plugins.simulator.known_risks import true_risks
from tests.builders import EFFECT, day, write_tables

LINEAR = {"rep": "counts", "pred": "lr(c=0.1)", "progress": False}
QUIET = {"progress": False, "explain": False}
OUTCOMES = {"heart-failure": "dx:428", "embolism": "dx:415", "death": "death"}


@pytest.fixture(scope="module")
def hospital(tmp_path_factory):
    folder = tmp_path_factory.mktemp("known") / "hospital"
    write_hospital(
        folder,
        layout="warehouse",
        signal="known-risks",
        patients=12_000,
        notes=False,
        file_format="parquet",
        context=Context(),
    )
    return folder


@pytest.fixture(scope="module")
def known(hospital):
    return ehrflow.load(hospital, source="warehouse", progress=False)


@pytest.fixture(scope="module")
def model(known, tmp_path_factory):
    out = tmp_path_factory.mktemp("model") / "model"
    ehrflow.fit(known, outcome=OUTCOMES, cohort="age>=40", at="yearly", horizon="1y,2y", out=out, **LINEAR)
    return ehrflow.load_model(out)


@pytest.mark.parametrize("days", [365, 730])
def test_predict_recovers_the_true_risks_despite_drop_out_and_competing_death(model, known, hospital, days):
    found = model.predict(known, as_of="2013-12-31", progress=False).filter(horizon=days)
    truth = true_risks(hospital, "2013-12-31", horizon_days=days).rename({"outcome": "disease"})
    both = found.join(truth, on=["patient_id", "disease"], suffix="_true")
    assert len(both) == len(found)
    for _, predicted, true in both.group_by("disease").agg(pl.mean("risk", "risk_true")).rows():
        assert predicted == pytest.approx(true, rel=0.1)


def test_predict_scores_the_living_members_of_the_cohort_as_of_the_end_of_the_data(model, known):
    found = model.predict(known, progress=False)
    (as_of,) = found["as_of"].unique()
    assert as_of.date() == dt.date(2015, 8, 31)
    people = known.patients.join(found, on="patient_id", how="semi")
    assert people["death"].is_null().all()
    assert people["birth"].max().date() <= dt.date(1975, 8, 31)
    ill = known.readable().filter(pl.col("code").str.starts_with("428"))
    assert found.filter(disease="heart-failure").join(ill, on="patient_id").is_empty()
    wide = found.pivot("horizon", index=["patient_id", "disease"], values="risk")
    assert (wide["365.0"] <= wide["730.0"]).all()
    assert found.group_by("patient_id", "horizon").agg((pl.col("rank").diff() == 1).all())["rank"].all()
    assert all(part in model.card for part in ("age\\>=40", "1 year and 2 years", "at the end of each year"))


def test_validate_asks_the_models_question_and_may_only_narrow_it(model, known):
    narrow = model.validate(known, targets="Death", horizon="365d", options={"horizon.resamples": 20}, **QUIET)
    assert narrow.by_disease.select("disease", "horizon").rows() == [("death", 365)]
    assert narrow.by_disease["expected_over_observed"][0] == pytest.approx(1, abs=0.05)
    assert "patients with age>=40" in [step["step"] for step in narrow.cohort["attrition"]]
    for change in (
        {"horizon": "5y"},
        {"cohort": "age>=60"},
        {"at": "discharge"},
        {"eval": "split-point"},
        {"outcome": "death"},
    ):
        with pytest.raises(OptionError, match="change its question"):
            model.validate(known, **change, **QUIET)


def test_cases_set_the_cutoffs_of_any_model(model, known):
    dated = model.predict(known, as_of="2013-06-30", progress=False)
    cases = dated.select("patient_id", cutoff=dt.date(2013, 6, 30)).unique()
    assert model.predict(known, cases=cases, progress=False).equals(dated)


def test_explain_takes_an_outcome_by_name_at_a_horizon(model, known):
    patient = model.predict(known, progress=False).filter(disease="death", horizon=365).sort("risk").row(-1, named=True)
    found = model.explain(known, disease="death", horizon="1y", patient=patient["patient_id"], progress=False)
    assert found["risk"][0] == pytest.approx(patient["risk"], rel=1e-4)


def test_a_model_keeps_its_evaluators_options(records):
    fitted = ehrflow.fit(records, last_admission={"gap_days": 150}, top=3, **LINEAR)
    study = ehrflow.run(records, last_admission={"gap_days": 150, "resamples": 20}, top=3, explain=False, **LINEAR)
    again = fitted.validate(records, last_admission={"resamples": 20}, **QUIET)
    assert again.by_disease["positives"].equals(study.by_disease["positives"])
    with pytest.raises(OptionError, match=r"last-admission\.gap-days 150"):
        fitted.validate(records, last_admission={"gap_days": 400}, **QUIET)


def test_a_study_file_repeats_a_question(known, tmp_path):
    question = {
        "outcome": "death",
        "cohort": "sex=F",
        "at": "2012-12-31",
        "horizon": "1y",
        "options": {"horizon.resamples": 20},
    }
    first = ehrflow.run(known, **question, **LINEAR, explain=False, out=tmp_path / "out")
    assert ehrflow.run(known, config=tmp_path / "out" / "study.toml", **QUIET).predictions.equals(first.predictions)
    assert tomllib.loads((tmp_path / "out" / "study.toml").read_text())["horizon"]["resamples"] == 20
    censored = first.predictions.filter(pl.col("label").is_null())
    assert len(censored)
    assert (censored["weight"].max(), censored["score"].null_count()) == (0, 0)
    (row,) = json.loads((tmp_path / "out" / "results.json").read_text())["runs"][0]["by_disease"]
    assert row["observed"] == pytest.approx(
        (first.predictions["label"] * first.predictions["weight"]).sum() / row["cases"], rel=1e-4
    )


@pytest.fixture(scope="module")
def cases(tables):
    first = tables["encounters"].group_by("patient_id").agg(cutoff=pl.min("end")).sort("patient_id")
    return first.with_columns(pl.Series("108", np.random.default_rng(0).integers(2, size=len(first))))


def test_given_labels_need_no_diagnoses_and_their_model_scores_given_cases_alone(tables, cases, tmp_path):
    data = {name: tables[name] for name in ("patients", "encounters", "labs")}
    split = pl.when(pl.int_range(pl.len()) % 3 == 0).then(pl.lit("Test")).otherwise(pl.lit("train"))
    cases.with_columns(split=split).write_csv(tmp_path / "cases.csv", separator=";")
    study = ehrflow.run(data, cases=tmp_path / "cases.csv", given_labels={"resamples": 20}, explain=False, **LINEAR)
    assert study.predictions.select("patient_id", "cutoff", "label").rows() == cases[::3].rows()
    fitted = ehrflow.fit(data, cases=cases, **LINEAR)
    with pytest.raises(DataError, match="--cases"):
        fitted.predict(data, progress=False)
    # The outcome's name is no disease group: those with heart failure are scored too.
    found = fitted.predict(tables, cases=cases.head(50).drop("108").to_pandas(), progress=False)
    assert found.select("patient_id", "as_of").rows() == cases.head(50).drop("108").rows()
    twice = pl.concat([cases.head(1), cases.head(1).with_columns(cutoff=day(2000))])
    assert fitted.embed(data, cases=twice, progress=False).select("patient_id", "cutoff").equals(twice.drop("108"))


def test_a_rule_labels_given_cutoffs_and_meds_labels_serve_any_source(records, cases, tmp_path):
    asked = {"outcome": f"x=dx:{EFFECT}", "horizon": "1y", "options": {"horizon.resamples": 20}, "explain": False}
    given = ehrflow.run(records, cases=cases.drop("108"), **asked, **LINEAR).predictions
    every = ehrflow.run(records, at="discharge", **asked, **LINEAR).predictions
    columns = ["patient_id", "cutoff", "label"]
    assert given.select(columns).equals(
        every.join(cases, on=columns[:2], how="semi", maintain_order="left").select(columns)
    )
    (tmp_path / "task" / "train").mkdir(parents=True)
    meds = cases.select(subject_id="patient_id", prediction_time="cutoff", boolean_value=pl.col("108") == 1)
    meds.write_parquet(tmp_path / "task" / "train" / "0.parquet")
    assert ehrflow.fit(records, cases=tmp_path / "task", **LINEAR).diseases["disease"].to_list() == ["task"]
    with pytest.raises(OptionError, match="split-point cannot use the given labels"):
        ehrflow.run(records, cases=tmp_path / "task", eval="split-point", **LINEAR)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (pl.col("patient_id").str.strip_prefix("P"), "not in the data"),
        (pl.col("108") * 2, "not 0 or 1"),
        (pl.lit("later").alias("split"), "not train, tuning or test"),
        (pl.col("cutoff").shift(), "no cutoff"),
    ],
)
def test_damaged_cases_are_refused(records, cases, damage, message):
    with pytest.raises(DataError, match=message):
        ehrflow.run(records, cases=cases.with_columns(damage), **LINEAR)


def test_a_test_by_date_does_not_claim_unseen_patients(records):
    page = ehrflow.run(
        records, test_from=day(500).date(), top=2, next_admission={"resamples": 20}, explain=False, **LINEAR
    ).report()
    assert "learned only from earlier records" in page
    assert "never seen that patient" not in page


def test_each_site_is_held_out_in_turn(tables):
    sites = pl.Series("Site", ["north", "south", "east"] * 100)
    data = tables | {"patients": tables["patients"].with_columns(sites)}
    study = ehrflow.run(data, test_by="site", top=2, next_admission={"resamples": 20}, explain=False, **LINEAR)
    tested = study.predictions.join(data["patients"], on="patient_id").select("fold", "Site").unique().sort("fold")
    assert tested.rows() == [(0, "east"), (1, "north"), (2, "south")]


def test_predict_refuses_data_without_a_table_that_the_model_learned_from_but_scores_one_sparse_patient(
    tables, records
):
    fitted = ehrflow.fit(records, top=3, **LINEAR)
    with pytest.raises(DataError, match="labs and medications, and this data has none"):
        fitted.predict({name: tables[name] for name in ("patients", "encounters", "diagnoses")}, progress=False)
    one = pl.col("patient_id") == "P00001X"
    batch = tables | {"diagnoses": tables["diagnoses"].remove(one)}
    alone = {name: table.filter(one) for name, table in batch.items() if name != "diagnoses"}
    assert np.allclose(*(fitted.predict(data, progress=False).filter(one)["risk"] for data in (alone, batch)))


def test_fit_refuses_to_make_up_risks(tables):
    few = {name: table.filter(pl.col("patient_id") < "P00006X") for name, table in tables.items()}
    with pytest.raises(DataError, match="needs at least 10"):
        ehrflow.fit(few, top=2, **LINEAR)
    everyone = tables["encounters"].select(
        "patient_id", "encounter_id", date="start", code=pl.lit("4019"), system=pl.lit("ICD9CM")
    )
    with pytest.raises(DataError, match="at risk of Essential hypertension"):
        ehrflow.fit(tables | {"diagnoses": pl.concat([tables["diagnoses"], everyone])}, targets="401.9,428.0", **LINEAR)


def test_a_model_reads_new_data_with_its_own_code_map(tables, tmp_path):
    local = tables | {"diagnoses": tables["diagnoses"].with_columns(code="x" + pl.col("code"), system=pl.lit("ours"))}
    codes = tables["diagnoses"]["code"].unique()
    pl.DataFrame({"local_code": "x" + codes, "standard_code": codes}).with_columns(
        standard_system=pl.lit("ICD9CM")
    ).write_csv(tmp_path / "map.csv")
    fitted = ehrflow.fit(
        write_tables(local, tmp_path / "data"), source="warehouse", code_map=tmp_path / "map.csv", top=3, **LINEAR
    )
    assert fitted.predict(tmp_path / "data", progress=False).equals(fitted.predict(tables, progress=False))


@pytest.fixture
def install(monkeypatch):
    def add(name, role, target):
        monkeypatch.setitem(discovery.catalogue().plugins, name, discovery.Plugin(name, role, "stranger", "1", target))

    return add


def test_a_strangers_kind_of_rule_serves_outcomes_and_cohorts(install, records):
    @frozen
    class Abnormal:
        """Any abnormal result."""

        def find(self, argument, records, question, context):
            return Occurrences(records.events.filter("abnormal").select("patient", onset="known_at", recurs=True))

    install("abnormal", "outcome", Abnormal)
    study = ehrflow.run(
        records,
        outcome="abnormal",
        cohort="not abnormal within 1y",
        horizon="1y",
        options={"horizon.resamples": 20},
        explain=False,
        **LINEAR,
    )
    assert study.by_disease["positives"][0] > 20
    assert "not abnormal within 1y" in study.study.sentence


def test_a_strangers_evaluator_runs_and_is_given_no_question_that_it_would_ignore(install, records):
    @frozen
    class Plain:
        """It makes a study of the fields that the contract requires."""

        def design(self, records, outcome, context):
            study = LastAdmission().design(records, outcome, context)
            return evolve(study, occurrences=None, codes=(), sentence="", moment="", censored=None)

        def score(self, study, scores, context):
            return ehrflow.score_study(study, scores, context, resamples=20)

    install("plain", "evaluator", Plain)
    study = ehrflow.run(
        records, eval="plain", targets=EFFECT, grouping="category", rep="event2vec", pred="pdps", **QUIET
    )
    assert study.study.codes == (("diagnosis:ICD9CM:2449",),)
    with pytest.raises(OptionError, match="plain cannot use --cohort"):
        ehrflow.run(records, eval="plain", cohort="age>=50", **LINEAR)
