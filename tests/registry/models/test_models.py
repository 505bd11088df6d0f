import json
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import ehrflow
from ehrflow.config.discovery import catalogue
from tests.builders import CAUSE, EFFECT, day, hospital, write_tables

QUICK = {"grouping": "category", "progress": False}
# Every built-in representer and predictor, in some pairing.
PIPELINES = [
    "timeline/multitask(max-steps=20)",
    "counts+topics(count=3),sda(units=64 layers=2 noise=0.05)/rf(trees=30)",
    "event2vec/pdps",
    "event2vec/pdes",
    "event2vec/cf",
    "event2vec/lr",
    "pca/svm",
    "ica/lr",
    "kmeans/rf",
    "gmm/rf",
    "counts+demographics/gbm",
    "counts/tree",
    "counts+covariates(columns=race)/sklearn(estimator=LogisticRegression)",
]


@pytest.fixture(scope="module")
def models(records):
    return {pipeline: ehrflow.fit(records, pipelines=[pipeline], **QUICK) for pipeline in PIPELINES}


@pytest.fixture(scope="module")
def model(models):
    return models[PIPELINES[0]]


@pytest.fixture(scope="module")
def others():
    return hospital(200, seed=1)


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


def test_the_pipelines_cover_every_built_in(models):
    built_in = {
        p.name
        for role in ("representer", "predictor")
        for p in catalogue().of_role(role)
        if p.distribution == "ehrflow"
    }
    # `pretrained` needs a model first, and is saved and reopened in test_pretraining.py.
    assert built_in - {"pretrained"} <= {name for model in models.values() for name in model.plugins}


def test_a_new_process_gives_the_scores_of_the_model_in_memory(models, others, tmp_path):
    data = write_tables(others, tmp_path / "data")
    for number, model in enumerate(models.values()):
        model.save(tmp_path / str(number))
    each = "ehrflow.predict(str(n), 'data', source='warehouse').write_parquet(f'{n}.parquet')"
    script = f"import ehrflow\nfor n in range({len(models)}): {each}"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)
    for number, model in enumerate(models.values()):
        assert pl.read_parquet(tmp_path / f"{number}.parquet").equals(
            model.predict(data, source="warehouse", progress=False)
        )
        stored = b"".join(path.read_bytes() for path in (tmp_path / str(number)).iterdir()).lower()
        assert b"p000" not in stored
        assert b"quillfeather" not in stored


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_risks_do_not_depend_on_who_else_is_in_the_file(models, others, pipeline):
    chosen = pl.col("patient_id") == "P00007X"
    alone = models[pipeline].predict({name: table.filter(chosen) for name, table in others.items()}, progress=False)
    together = models[pipeline].predict(others, progress=False).filter(chosen)
    assert np.allclose(alone.sort("disease")["risk"], together.sort("disease")["risk"], rtol=1e-4)


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_every_pipeline_explains_a_planted_cause(models, others, pipeline):
    assert models[pipeline].explain(others, disease=EFFECT, progress=False)["name"][0].lower() == CAUSE


def test_one_patients_explanation_and_risk(model, others):
    risks = model.predict(others, progress=False).filter(disease=EFFECT).sort("risk")
    patient, risk = risks.select("patient_id", "risk").row(-1)
    found = model.explain(others, disease="244.9", patient=patient, progress=False)
    assert (found["name"][0].lower(), found["risk"][0]) == (CAUSE, pytest.approx(risk, rel=1e-4))
    without = others | {"medications": others["medications"].filter(pl.col("code") != CAUSE)}
    lowered = model.predict(without, progress=False).filter(patient_id=patient, disease=EFFECT)["risk"][0]
    assert found["effect"][0] == pytest.approx(risk - lowered, abs=1e-4)


def test_predict_ranks_only_new_diseases_as_of_a_date(model, others):
    found = model.predict(others, as_of=day(300).date(), progress=False)
    assert found.columns == ["patient_id", "disease", "name", "risk", "as_of", "horizon", "rank"]
    assert found.group_by("patient_id").agg((pl.col("risk").diff() <= 0).all())["risk"].all()
    ended = others["encounters"].filter(pl.col("end") <= day(300))
    had = others["diagnoses"].join(ended, on="encounter_id").select("patient_id", disease=pl.col("code").str.head(3))
    assert found.join(had, on=["patient_id", "disease"]).is_empty()
    begun = others["encounters"].filter(pl.col("start") <= day(300))
    assert dict(found.select("patient_id", "as_of").rows()) == dict(
        ended.group_by("patient_id").agg(pl.max("end")).rows()
    )
    earlier = {
        name: table if name == "patients" else table.join(begun, on="encounter_id", how="semi")
        for name, table in others.items()
    }
    assert np.allclose(model.predict(earlier, as_of=day(300).date(), progress=False)["risk"], found["risk"], rtol=1e-4)


def test_a_model_validates_across_icd_versions(model, others):
    icd10 = {"4280": "I509", "25000": "E119", "4019": "I10", "5849": "N179", "486": "J189", "2449": "E039"}
    recoded = others["diagnoses"].with_columns(pl.col("code").replace(icd10), system=pl.lit("ICD10CM"))
    same, across = (model.validate(data, progress=False) for data in (others, others | {"diagnoses": recoded}))
    assert across.predictions.equals(same.predictions)
    assert across.coverage["known_events"] == 1
    assert across.by_disease.filter(disease=EFFECT)["auc"][0] > 0.8
    assert model.validate(others, targets=EFFECT, progress=False).predictions.equals(
        same.predictions.filter(disease=EFFECT)
    )


def test_validating_on_the_training_data_is_called_out(model, records):
    assert any("this very data" in notice for notice in model.validate(records, progress=False).notices)


def test_unknown_codes_are_reported_and_foreign_data_is_refused(model, others):
    foreign = others["diagnoses"].with_columns(system=pl.lit("SNOMED"))
    known = model.validate(others | {"diagnoses": foreign}, progress=False).coverage
    assert known["known_events_by_kind"] == {"diagnosis": 0, "lab": 1, "medication": 1}
    with pytest.raises(ehrflow.DataError, match="knows none"):
        model.predict({"patients": others["patients"], "diagnoses": foreign}, progress=False)


def test_similar_patients_and_events(models, others):
    model = models["event2vec/pdps"]
    vectors = model.embed(others, progress=False)
    matrix = vectors.drop("patient_id").to_numpy()
    cosines = matrix @ matrix[0] / np.linalg.norm(matrix, axis=1) / np.linalg.norm(matrix[0])
    nearest = model.similar_patients(others, patient=vectors["patient_id"][0], limit=3, progress=False)
    assert np.allclose(nearest["similarity"], np.sort(cosines[1:])[:-4:-1], atol=1e-5)
    assert model.similar_events("244.9").equals(model.similar_events("diagnosis:ICD9CM:2449"))
    with pytest.raises(ehrflow.ModelError, match="event2vec"):
        models["counts/tree"].similar_events("4280")


def test_the_card_of_cf_says_what_it_keeps(models):
    assert "each training case" in models["event2vec/cf"].card.partition("## Notes")[2]


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda m: (m / "arrays.npz").write_bytes((m / "arrays.npz").read_bytes()[:-99]), "damaged"),
        (lambda m: (m / "arrays.npz").unlink(), "damaged"),
        (lambda m: (m / "model.json").write_text("{"), "damaged"),
        (lambda m: edit(m / "model.json", lambda c: c["diseases"]["disease"].reverse()), "damaged"),
        (lambda m: edit(m / "model.json", lambda c: c.update(format=99)), "Upgrade ehrflow"),
        (lambda m: edit(m / "model.json", lambda c: c["steps"][0].update(plugin="gone")), "needs the plugin gone"),
        (shutil.rmtree, "not a model"),
    ],
)
def test_a_model_that_cannot_be_opened_says_why(saved, damage, message):
    damage(saved)
    with pytest.raises(ehrflow.ModelError, match=message):
        ehrflow.load_model(saved)


def test_the_commands_of_a_model(cli, folder, tmp_path):
    data = ["--source", "warehouse", "--data", folder]
    cli("fit", *data, "--pred", "pdps", "--out", model := tmp_path / "model")
    assert (
        "knows 100% of the events" in cli("predict", model, *data, "--limit", 1, "--out", tmp_path / "risks.csv").stderr
    )
    assert pl.read_csv(tmp_path / "risks.csv")["patient_id"].is_unique().all()
    cli("embed", model, *data, "--out", tmp_path / "vectors.parquet")
    assert len(pl.read_parquet(tmp_path / "vectors.parquet")) == 300
    assert CAUSE in cli("explain", model, *data, "--disease", "Thyroid disorders").stdout.lower()
    assert "Similarity" in cli("similar", model, "--event", "Amiodarone 200 mg tablet").stdout
    cli("validate", model, *data, "--out", tmp_path / "checked")
    assert json.loads((tmp_path / "checked" / "results.json").read_text())["coverage"]["known_events"] == 1
