"""Pretraining, and its reuse by every route."""

import datetime as dt
import shutil
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest
from attrs import evolve
from sklearn.metrics import roc_auc_score

import ehrflow
from ehrflow_core import Context, DataError, Features, Forecasts, Labels, ModelError, OptionError, Progress
from ehrflow_core.questions import Crowd
from ehrflow_plugins.predictors.multitask import Multitask
from ehrflow_plugins.predictors.multitask.head import nearest_forecasts
from ehrflow_plugins.pretrained import _training
from tests.builders import hospital

QUIET = {"progress": False, "jobs": 1}
QUESTION = {"outcome": "thyroid=dx:244", "at": "visit", "horizon": "1y"}
STUDY = QUESTION | QUIET | {"explain": False, "options": {"horizon.folds": 2, "horizon.resamples": 20}}
UNTIL = dt.date(2011, 6, 30)


def using(model, **options):
    return {"pretrained": {"model": model, **options}}


def renamed(tables, prefix):
    return {name: table.with_columns(patient_id=prefix + pl.col("patient_id")) for name, table in tables.items()}


def stored(folder):
    with np.load(folder / "pretrained.npz") as archive:
        return {name: array.tobytes() for name, array in archive.items()}


@pytest.fixture(scope="module", autouse=True)
def brief_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_training, "_UNITS", 16)
        patch.setattr(_training, "_FEWEST_STEPS", 10)
        patch.setattr(_training, "_MOST_PASSES", 1)
        patch.setattr(_training, "_PATIENTS_A_PART", 500)
        yield


@pytest.fixture(scope="module")
def tables():
    tables = hospital(1500)
    rare = tables["medications"].head(4).with_columns(code=pl.lit("Quillfeather tonic"))
    return {name: table for name, table in tables.items() if name != "notes"} | {
        "medications": pl.concat([tables["medications"], rare])
    }


@pytest.fixture(scope="module")
def records(tables):
    return ehrflow.load(tables, **QUIET)


@pytest.fixture(scope="module")
def reserving(records, tmp_path_factory):
    out = tmp_path_factory.mktemp("pretrained") / "reserving"
    return out, ehrflow.pretrain(records, out=out, reserve=0.2, **QUIET)


@pytest.fixture(scope="module")
def early(records, tmp_path_factory):
    out = tmp_path_factory.mktemp("pretrained") / "early"
    ehrflow.pretrain(records, out=out, until=UNTIL, **QUIET)
    return out


@pytest.fixture(scope="module")
def elsewhere():
    """Other people, coded in ICD-10."""
    tables = renamed(hospital(120, seed=1), "B")
    icd10 = {"4280": "I509", "25000": "E119", "4019": "I10", "5849": "N179", "486": "J189", "2449": "E039"}
    tables["diagnoses"] = tables["diagnoses"].with_columns(pl.col("code").replace(icd10), system=pl.lit("ICD10CM"))
    return ehrflow.load(tables, **QUIET)


def test_a_study_of_the_same_data_is_of_the_reserved_patients(records, reserving):
    folder, seen = reserving
    result = ehrflow.run(records, **using(folder), **STUDY)
    assert result.best.name == "timeline+pretrained/multitask"
    assert seen.reserves(result.patient_ids.gather(result.study.cases["patient"])).all()
    assert 250 < result.study.cases["patient"].n_unique() < 350
    assert result.best.results.macro.auc > 0.7


def test_reserved_patients_change_nothing(tables, reserving, tmp_path):
    folder, seen = reserving
    changed = dict(tables)
    reserved = pl.Series(seen.reserves(tables["diagnoses"]["patient_id"]))
    changed["diagnoses"] = tables["diagnoses"].with_columns(
        code=pl.when(reserved).then(pl.lit("4280")).otherwise("code")
    )
    ehrflow.pretrain(changed, out=tmp_path / "m", reserve=0.2, progress=False, jobs=3)
    assert stored(tmp_path / "m") == stored(folder)


def test_later_records_change_nothing(tables, early, tmp_path):
    later = pl.col("date") > dt.datetime.combine(UNTIL, dt.time.max)
    changed = tables | {
        "diagnoses": tables["diagnoses"].with_columns(code=pl.when(later).then(pl.lit("4280")).otherwise("code")),
        "medications": tables["medications"].remove(later),
    }
    ehrflow.pretrain(changed, out=tmp_path / "m", until=UNTIL, **QUIET)
    assert stored(tmp_path / "m") == stored(early)


def test_every_route_refuses_seen_futures(records, early, tmp_path):
    cases = pl.DataFrame({"patient_id": ["P00001X"], "cutoff": [UNTIL - dt.timedelta(days=1)]})
    model = ehrflow.fit(records, pred="lr", out=tmp_path / "m", **using(early), **QUESTION, **QUIET)
    routes = [
        lambda: ehrflow.run(records, **using(early), **STUDY),
        lambda: ehrflow.run(records, test_from="2011-06-01", **using(early), **STUDY),
        lambda: ehrflow.run(evolve(records, shared_calendar=False), **using(early), **STUDY),
        lambda: ehrflow.compare(records, ["counts/lr", f"counts+pretrained(model={early}),pca/lr"], **STUDY),
        lambda: ehrflow.tune(records, {"multitask.units": [4, 8]}, **using(early), **STUDY),
        lambda: ehrflow.validate(tmp_path / "m", records, **QUIET),
        lambda: model.validate(records, **QUIET),
        lambda: ehrflow.PatientTransformer(records, "pretrained", {"pretrained.model": early}).fit(cases),
    ]
    for route in routes:
        with pytest.raises(DataError, match=r"may have seen the futures.*other-patients true"):
            route()


def test_later_cutoffs_are_tested_and_seen_cases_do_not_calibrate(records, early, monkeypatch):
    from ehrflow_plugins.predictors.linear.lr import Lr

    given, fit = [], Lr.fit_held_out
    monkeypatch.setattr(Lr, "fit_held_out", lambda self, *parts: given.append(parts[1]) or fit(self, *parts))
    question = STUDY | {"outcome": "admission", "horizon": "180d"}
    ehrflow.compare(records, ["pretrained/lr", "counts/lr"], test_from="2011-07-01", **using(early), **question)
    *_, plain, pretrained = sorted(given, key=lambda labels: labels.foreseen is not None)
    assert len(pretrained) == len(plain)
    assert 0.85 < pretrained.extra.mean() < 0.95
    assert not plain.extra.any()


def test_a_transformer_takes_reserved_patients(records, reserving):
    folder, seen = reserving
    cases = records.patients.select("patient_id", cutoff=pl.lit(UNTIL))
    reserved = cases.filter(seen.reserves(cases["patient_id"]))
    transformer = ehrflow.PatientTransformer(records, "pretrained", {"pretrained.model": folder}).fit(reserved)
    assert transformer.transform(reserved).shape == (len(reserved), 24)
    with pytest.raises(DataError, match="may have seen"):
        transformer.transform(cases)


def test_new_identifiers_void_the_reserve(tables, reserving):
    with pytest.raises(DataError, match="does not recognise"):
        ehrflow.run(renamed(tables, "new"), **using(reserving[0]), **STUDY)


def test_a_false_claim_of_other_patients_is_pointed_out(records, early):
    result = ehrflow.run(records, pred="lr", **using(early, other_patients=True), **STUDY)
    assert any(notice.about == "validity" and "too good" in notice for notice in result.notices)


def test_a_crowd_does_not_tell_its_members():
    people = pl.select(patient_id=pl.int_range(4000).cast(pl.String), birth=pl.datetime(1950, 1, 1), sex=pl.lit("male"))
    crowd = Crowd.of(people[:2000])
    assert crowd.among(people[:1000])[0] == pytest.approx(1000, rel=0.4)
    assert abs(np.divide(*crowd.among(people[2000:]))) < 3
    inside, outside = ([crowd.among(part[n])[0] for n in range(300)] for part in (people, people[2000:]))
    assert np.greater.outer(inside, outside).mean() < 0.62


def test_another_hospital_is_understood_and_its_model_stands_alone(elsewhere, reserving, tmp_path):
    folder = shutil.copytree(reserving[0], tmp_path / "pretrained")
    question = QUESTION | QUIET | {"outcome": "thyroid=dx:E03"}
    model = ehrflow.fit(elsewhere, out=tmp_path / "m", **using(folder, other_patients=True), **question)
    assert any("knows 100% of the events" in note for note in model.card_notes)
    shutil.rmtree(folder)
    assert ehrflow.predict(tmp_path / "m", elsewhere, **QUIET).equals(model.predict(elsewhere, **QUIET))
    unclaimed = model.validate(elsewhere, explain=False, **QUIET)
    assert reserving[1].reserves(unclaimed.patient_ids.gather(unclaimed.study.cases["patient"])).all()
    validated = ehrflow.validate(tmp_path / "m", elsewhere, pretrained={"other_patients": True}, explain=False, **QUIET)
    assert validated.best.results.macro.auc > 0.7
    assert not any("no effect" in notice for notice in validated.notices)
    assert [result.study_file["pretrained"]["other-patients"] for result in (unclaimed, validated)] == [False, True]


@pytest.mark.parametrize("useful", [True, False])
def test_forecasts_are_used_only_where_they_help(useful):
    rng, rows = np.random.default_rng(0), 1200
    own, foretold, noise = rng.normal(size=(3, rows, 1)).astype(np.float32)
    values = rng.random((rows, 1)) < 1 / (1 + np.exp(1 - 2 * (foretold if useful else own)))
    nobody = np.zeros_like(values)
    labels = Labels(
        values=values,
        eligible=~nobody,
        present=nobody,
        patients=np.arange(rows),
        extra=nobody[:, 0],
        diseases=("death",),
        grouping="ccs",
    )
    plain = Features(own, ("own",))
    pretrained = Features(noise, ("unit",), forecasts=Forecasts(np.arange(1), ("death",), foretold[:, :, None]))
    alone, reusing = (
        Multitask(boosting=False)
        .fit(features.take(np.arange(400)), labels.take(np.arange(400)), Context())
        .predict(features)
        for features in (plain, Features.join([plain, pretrained]))
    )
    if useful:
        assert roc_auc_score(values[400:], reusing[400:]) > roc_auc_score(values[400:], foretold[400:]) - 0.005
    else:
        assert np.array_equal(alone, reusing)


def test_outcomes_meet_their_nearest_forecasts():
    targets = ["diagnosis:ICD9CM:428", "diagnosis:ICD9CM:401", "diagnosis:CCS:108", "medication:DRUG:statin", "death"]
    outcomes = {
        "another version": (["diagnosis:ICD10CM:I509"], [0]),
        "one group": (["diagnosis:ICD9CM:4280", "diagnosis:ICD9CM:39891"], [2]),
        "a rare category": (["diagnosis:ICD9CM:39891"], [2]),
        "several": (["diagnosis:ICD9CM:4280", "diagnosis:ICD9CM:4019", "medication:DRUG:statin"], [0, 1, 3]),
        "death": ([], [4]),
        "unknown": (["lab:LAB:urea"], []),
    }
    nearest = nearest_forecasts(targets, list(outcomes), [codes for codes, _ in outcomes.values()])
    assert [np.flatnonzero(column).tolist() for column in nearest.T] == [found for _, found in outcomes.values()]


def test_it_holds_no_identifier_and_no_rare_text(reserving):
    content = b"".join(stored(reserving[0]).values()).lower() + (reserving[0] / "card.md").read_bytes()
    assert b"amiodarone" in content
    assert b"quillfeather" not in content
    assert b"p000" not in content


def test_a_stopped_pretraining_resumes_to_the_same_model(records, reserving, tmp_path):
    out = tmp_path / "m"

    class Stopping(Progress):
        @contextmanager
        def task(self, description, total=None):
            def advance(steps):
                if (out / "unfinished.npz").exists():
                    raise KeyboardInterrupt

            yield advance

    with pytest.raises(KeyboardInterrupt):
        ehrflow.pretrain(records, out=out, reserve=0.2, progress=Stopping(), jobs=1)
    with pytest.raises(ModelError, match="has not finished"):
        ehrflow.run(records, **using(out), **STUDY)
    with pytest.raises(OptionError, match="--resume"):
        ehrflow.pretrain(records, out=out, reserve=0.2, **QUIET)
    with pytest.raises(OptionError, match="has changed"):
        ehrflow.pretrain(records, out=out, reserve=0.3, resume=True, **QUIET)
    ehrflow.pretrain(records, out=out, reserve=0.2, resume=True, **QUIET)
    assert stored(out) == stored(reserving[0])
    assert sorted(path.name for path in out.iterdir()) == ["card.md", "pretrained.npz"]
    with pytest.raises(OptionError, match="--overwrite"):
        ehrflow.pretrain(records, out=out, resume=True, **QUIET)


@pytest.mark.parametrize(
    ("rep", "options"), [("sda", {"units": 8, "epochs": 2}), ("event2vec", {"size": 8, "epochs": 2})]
)
def test_the_papers_representations_are_pretrained_too(rep, options, records, elsewhere, tmp_path):
    ehrflow.pretrain(records, out=tmp_path / "m", rep=rep, **{rep: options}, **QUIET)
    question = QUESTION | QUIET | {"outcome": "dx:E03"}
    model = ehrflow.fit(elsewhere, rep="pretrained", **using(tmp_path / "m", other_patients=True), **question)
    assert model.embed(elsewhere, **QUIET).width == 9
    with pytest.raises(DataError, match="may have seen"):
        ehrflow.run(records, **using(tmp_path / "m"), **STUDY)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"reserve": 20}, "share"),
        ({"reserve": 0.99}, "needs 100"),
        ({"until": "soon"}, "--until must be"),
        ({"until": "1990-01-01"}, "needs 100"),
        ({"rep": "pca"}, "--rep sda or"),
    ],
)
def test_bad_requests_are_refused(keywords, message, records, tmp_path):
    with pytest.raises((OptionError, DataError), match=message):
        ehrflow.pretrain(records, out=tmp_path / "m", **keywords, **QUIET)
    assert not (tmp_path / "m").exists()


def test_a_damaged_model_is_refused(records, reserving, tmp_path):
    folder = shutil.copytree(reserving[0], tmp_path / "m")
    (folder / "pretrained.npz").write_bytes((folder / "pretrained.npz").read_bytes()[:5000])
    with pytest.raises(ModelError, match="damaged"):
        ehrflow.run(records, **using(folder), **STUDY)
