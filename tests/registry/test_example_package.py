"""The example package, installed apart from the project, works with no change to it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from ehrflow.config.discovery import catalogue
from tests.builders import CAUSE, EFFECT, hospital, write_tables

PACKAGE = Path(__file__).parents[2] / "examples" / "plugin-package"
OPTIONS = ["--recency.half-life", "900", "--naive-bayes.smoothing", "20"]
STUDY = ["--grouping", "category", "--targets", EFFECT, "--last-admission.folds", "2"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("example")


@pytest.fixture(scope="module")
def python(folder):
    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(folder / "site"), "PYTHONDONTWRITEBYTECODE": "1"}
        done = subprocess.run(
            [sys.executable, "-m", *arguments], cwd=folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--target", "site", PACKAGE)
    return run


@pytest.fixture(scope="module")
def data(folder):
    return ["--source", "warehouse", "--data", write_tables(hospital(), folder / "data")]


def test_its_plugins_are_listed_beside_the_built_in_ones(python):
    listed = {plugin["name"]: plugin for plugin in json.loads(python("ehrflow", "plugins", "--json"))}
    assert [(listed[name]["role"], listed[name]["distribution"]) for name in ("recency", "naive-bayes")] == [
        ("representer", "ehrflow-extras"),
        ("predictor", "ehrflow-extras"),
    ]
    assert listed.keys() >= catalogue().plugins.keys()


def test_they_take_flags_and_run_in_compare(python, data, folder):
    pipelines = ["--pipeline", "recency/naive-bayes", "--pipeline", "recency/lr"]
    python("ehrflow", "compare", *data, *pipelines, *STUDY, *OPTIONS, "--out", "compared")
    runs = json.loads((folder / "compared" / "results.json").read_text())["runs"]
    assert {run["pred"] for run in runs if run["rep"] == "recency" and run["macro"]["auc"] > 0.65} == {
        "naive-bayes",
        "lr",
    }
    assert "half-life = 900" in (folder / "compared" / "study.toml").read_text()


def test_they_survive_fit_and_predict(python, data, folder):
    python("ehrflow", "fit", *data, "--rep", "recency", "--pred", "naive-bayes", *STUDY, *OPTIONS, "--out", "model")
    python("ehrflow", "predict", "model", *data, "--out", "risks.parquet")
    exposed = hospital()["medications"].filter(code=CAUSE)["patient_id"].implode()
    risks = pl.read_parquet(folder / "risks.parquet").group_by(pl.col("patient_id").is_in(exposed)).agg(pl.mean("risk"))
    assert dict(risks.rows())[True] > 2 * dict(risks.rows())[False]


def test_its_own_tests_pass(python):
    python("pytest", "-q", "-p", "no:cacheprovider", PACKAGE)
