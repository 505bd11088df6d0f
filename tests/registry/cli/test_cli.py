import json
import os
import subprocess
import sys
import tomllib

import polars as pl
import pytest

import ehrflow
from tests.builders import write_tables

LINEAR = ["--rep", "counts", "--pred", "lr"]
NOWHERE = {"source": "warehouse", "data": "no-such-folder"}


def test_a_run_writes_its_folder_and_its_study_file_repeats_it(cli, folder, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    done = cli("run", "--source", "warehouse", "--data", folder, *LINEAR, "--last-admission.folds=3", "--out", first)
    assert "Thyroid disorders" in done.stdout
    assert "300 patients prove little" in done.stdout
    assert {path.name for path in first.iterdir()} == {
        "study.toml",
        "results.json",
        "predictions.parquet",
        "report.html",
        "figures",
        "tables",
        "contents.txt",
    }
    results = json.loads((first / "results.json").read_text())
    assert (results["data"]["patients"], results["data"]["synthetic"]) == (300, False)
    assert set(results["runs"][0]["seconds"]) == {"represent", "predict"}
    predictions = pl.read_parquet(first / "predictions.parquet")
    assert predictions.columns == [
        "rep",
        "pred",
        "fold",
        "patient_id",
        "cutoff",
        "disease",
        "score",
        "label",
        "horizon",
        "weight",
    ]
    assert tomllib.loads((first / "study.toml").read_text())["last-admission"]["folds"] == 3
    cli("run", "--config", first / "study.toml", "--out", second)
    assert pl.read_parquet(second / "predictions.parquet").equals(predictions)
    assert "--overwrite" in cli("run", "--config", first / "study.toml", "--out", second, status=2).stderr


def test_without_data_every_output_says_synthetic(cli, tmp_path):
    done = cli("run", "--source", "mimic", *LINEAR, "--top", 5, "--out", out := tmp_path / "out")
    assert "synthetic" in done.stdout
    assert json.loads((out / "results.json").read_text())["data"]["synthetic"]
    assert all(b"synthetic" in path.read_bytes().lower() for path in out.rglob("*.*") if path.name != "contents.txt")


@pytest.mark.parametrize(
    ("sample", "counts"), [("mimic-iii-demo", (129, 1761, 14)), ("mimic-iv-demo", (275, 4506, 48))]
)
def test_the_main_job_runs_on_the_real_demos(samples, sample, counts):
    result = ehrflow.run(
        samples / sample,
        source="mimic",
        eval="last-admission",
        rep="sda",
        pred="rf",
        top=10,
        progress=False,
        explain=False,
    )
    assert (result.data["encounters"], result.data["events_by_kind"]["diagnosis"], result.cohort["cases"]) == counts
    assert "100 patients prove little" in result.caveats[0]


def test_the_baseline_on_diabetes_130_matches_its_reference(samples):
    result = ehrflow.run(
        samples / "diabetes-130",
        source="warehouse",
        eval="last-admission",
        grouping="category",
        rep="counts",
        pred="lr",
        progress=False,
        explain=False,
    )
    assert (result.cohort["cases"], result.cohort["diseases"]) == (16_773, 80)
    assert result.best.results.macro.auc == pytest.approx(0.674, abs=0.008)


def test_inspect_and_export_show_what_was_read(cli, folder, tables, tmp_path):
    data = ["--source", "warehouse", "--data", folder]
    summary = json.loads(cli("inspect", *data, "--json", "--jobs", 1, "--seed", 3, "--overwrite").stdout)
    assert (summary["encounters"], summary["notes"]) == (len(tables["encounters"]), len(tables["notes"]))
    cli("export", *data, "--out", tmp_path / "events.csv")
    events = pl.read_csv(tmp_path / "events.csv", infer_schema=False)
    assert events.columns[:8] == ["patient_id", "encounter_id", "time", "known_at", "kind", "system", "code", "value"]
    assert len(events) == summary["events"]


def test_markup_in_a_code_stays_text_in_the_terminal(cli, tables, tmp_path):
    hostile = tables["diagnoses"].with_columns(
        system=pl.lit("LOCAL"), code=pl.col("code").replace("486", "[/red]\x1b[2J:smile:")
    )
    write_tables(tables | {"diagnoses": hostile}, tmp_path)
    shown = cli("run", "--source", "warehouse", "--data", tmp_path, *LINEAR).stdout
    assert "[/red] [2J:smile:" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--source", "warehouse", "--data", "no-such-folder"], "no-such-folder"),
        (["run", "--sorce", "mimic"], "Did you mean --source?"),
        (["run", "--sda.layers"], "--sda.layers must be a whole number"),
        (["predict", "no-model", "--out", "risks.csv"], "not a model"),
    ],
)
def test_a_mistake_exits_2_with_one_message(cli, tmp_path, arguments, message):
    done = cli(*arguments, status=2, cwd=tmp_path)
    assert message in done.stderr
    assert (done.stderr.count("Error:"), done.stdout, list(tmp_path.iterdir())) == (1, "", [])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rep": "sad"}, "no representer 'sad'. Did you mean sda?"),
        ({"rep": "rf"}, "rf is a predictor"),
        ({"rep": "sda", "pred": "pdps"}, "event2vec/pdps.*sda/rf"),
        ({"rep": "pca,counts"}, r"pca\+counts"),
        ({"sda": {"layer": 2}}, "no option --sda.layer. Did you mean layers?"),
        ({"sda": {"layers": 0}}, "--sda.layers must be >= 1, not 0"),
        ({"sda": {"layers": 2.5}}, "whole number"),
        ({"sda": {"noise": "nan"}}, "must be a number"),
        ({"grouping": "icd"}, "one of ccs, ccsr, category, exact"),
        ({"include_repeats": "perhaps"}, "true or false"),
        ({"split_point": {"date": "31/12/2013"}}, "such as 2013-12-31"),
        ({"eval": "future"}, "last-admission"),
        ({"resume": True}, "--out"),
        ({"config": "absent.toml"}, "absent.toml"),
    ],
)
def test_wrong_options_are_refused_before_any_data_is_read(settings, message):
    with pytest.raises(ehrflow.OptionError, match=message):
        ehrflow.run(**NOWHERE | settings)


def test_a_study_with_no_case_says_why(tables):
    once = {
        name: table.filter(pl.col("encounter_id").str.ends_with("-0"))
        for name, table in tables.items()
        if name != "patients"
    }
    with pytest.raises(ehrflow.DataError, match="no patients with two separate admissions"):
        ehrflow.run(tables | once, progress=False)


def test_a_study_file_finds_its_data_beside_it_and_flags_override_it(folder, tmp_path):
    text = f'source = "warehouse"\ndata = "{os.path.relpath(folder, tmp_path)}"\n'
    text += 'pipelines = ["sda/rf"]\ntop = 3\n[last-admission]\nfolds = 2\n'
    (tmp_path / "study.toml").write_text(text, encoding="utf-8-sig")
    result = ehrflow.run(config=tmp_path / "study.toml", rep="counts", pred="lr", top=2, progress=False)
    assert (result.best.name, result.cohort["diseases"], result.cohort["folds"]) == ("counts/lr", 2, 2)


def test_listing_plugins_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ehrflow", "plugins", "--json"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "ehrflow_core" in imported
    assert not imported & {"torch", "gensim", "sklearn", "scipy", "lightgbm", "duckdb", "pyarrow", "matplotlib"}
    assert "failed to load" not in done.stderr
    listed = {plugin["name"]: plugin for plugin in json.loads(done.stdout)}
    assert (listed["sda"]["role"], listed["sda"]["distribution"]) == ("representer", "ehrflow")
    assert {"name": "layers", "default": 3}.items() <= listed["sda"]["options"][0].items()


def stranger(folder, source):
    """The environment in which a one-module distribution is installed."""
    (info := folder / "stranger-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: stranger\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[ehrflow]\nodd = odd\n")
    (folder / "odd.py").write_text(source)
    return os.environ | {"PYTHONPATH": str(folder)}


@pytest.mark.parametrize(
    "source", ["import absent_library", "import ehrflow\n@ehrflow.hookimpl\ndef ehrflow_predictor(): ..."]
)
def test_a_broken_plugin_is_named_and_the_others_still_work(cli, tmp_path, source):
    done = cli("plugins", env=stranger(tmp_path, source))
    assert "odd of stranger failed to load" in done.stderr
    assert "sda" in done.stdout


def test_two_plugins_with_one_name_are_an_error_naming_both(cli, tmp_path):
    source = (
        "import attrs, ehrflow\n@ehrflow.hookimpl\ndef ehrflow_predictors(): return {'rf': attrs.make_class('Rf', [])}"
    )
    error = cli("plugins", env=stranger(tmp_path, source), status=2).stderr
    assert all(word in error for word in ("rf", "from stranger", "from ehrflow"))


def test_a_plugin_that_gives_way_leaves_its_name_to_another(cli, tmp_path):
    source = "import attrs, ehrflow\n@ehrflow.hookimpl\n"
    source += "def ehrflow_predictors(): return {'sklearn': attrs.make_class('S', [])}"
    assert "from stranger" in cli("plugins", "sklearn", env=stranger(tmp_path, source)).stdout
