from pathlib import Path

import pytest

import ehrflow
from ehrflow.config.pipelines import pipelines_of
from ehrflow.config.settings import Settings

EXAMPLES = Path(__file__).parents[3] / "examples"
STUDY_FILES = sorted(path for path in EXAMPLES.glob("*.toml") if path.name != "cms-claims.toml")  # That is a mapping.


@pytest.mark.parametrize("path", STUDY_FILES, ids=lambda path: path.name)
def test_each_example_names_pipelines_that_work(path):
    assert len(pipelines_of(Settings.of({"config": path}))) > 1


def test_deep_patients_study_gives_the_papers_tables():
    small = {"top": 6, "sda": {"units": 16}, "topics": {"count": 5}, "rf": {"trees": 10}, "gmm": {"components": 5}}
    result = ehrflow.compare(config=EXAMPLES / "deep-patient.toml", progress=False, explain=False, **small)
    assert result.summary.select("auc", "accuracy", "f_score").drop_nulls().shape == (7, 3)
    assert result.summary["difference_p_value"].null_count() == 1
    assert len(result.by_patient) == 7 * 4 * 4
    assert (result.by_patient["value"] <= result.by_patient["upper_bound"]).all()


def test_the_contextual_embedding_study_runs_on_the_real_demo(samples):
    study = {"config": EXAMPLES / "contextual-embedding.toml", "event2vec": {"epochs": 1}, "top": 10}
    result = ehrflow.compare(samples / "mimic-iii-demo", progress=False, explain=False, **study)
    assert result.summary["pred"].str.extract(r"^(\w+)").to_list()[:3] == ["pdps", "pdes", "cf"]
    assert result.cohort["folds"] == 10
