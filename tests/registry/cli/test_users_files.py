import shutil
import signal
import subprocess
import sys
import time

import pytest

import ehrflow
from ehrflow import EhrflowError, OptionError
from ehrflow.cli import app

URL = "postgresql://ann:hunter%402@localhost/records"


@pytest.fixture(scope="module")
def command():
    built = app.build()
    return lambda *arguments: built(list(map(str, arguments)), standalone_mode=False)


@pytest.fixture(scope="module")
def model(folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("fitted") / "model"
    ehrflow.fit(folder, source="warehouse", rep="counts", pred="lr", top=2, out=out, progress=False)
    return out


@pytest.fixture
def data(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "extract")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_no_command_replaces_a_source_table(command, model, data, tmp_path):
    table = next(data.glob("diagnoses.*"))
    (link := tmp_path / f"link{table.suffix}").symlink_to(table)
    before = contents(tmp_path)
    for start in (["export"], ["predict", model], ["embed", model], ["similar", model, "--patient", "1"]):
        for out in (table, link):
            with pytest.raises(OptionError, match="--out"):
                command(*start, "--source", "warehouse", "--data", data, "--out", out, "--overwrite")
    for start in (["run"], ["fit"], ["validate", model], ["export", "--format", "meds"]):
        for out in (data, tmp_path):
            with pytest.raises(OptionError, match="one of the inputs"):
                command(*start, "--source", "warehouse", "--data", data, "--out", out, "--overwrite")
    for write in (ehrflow.load_model(model).write_predictions, ehrflow.load_model(model).write_embeddings):
        with pytest.raises(OptionError, match="--out"):
            write(data, table, overwrite=True)
    assert contents(tmp_path) == before


def test_every_file_that_an_option_names_is_an_input(command, model, data, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "study.toml").write_text("top = 2")
    for flag in ("--config", "--code-map", "--warehouse.mapping", "--topics.lexicon"):
        with pytest.raises(OptionError, match="one of the inputs"):
            command("run", flag, out / "study.toml", "--out", out, "--overwrite")
    with pytest.raises(OptionError, match="one of the inputs"):
        ehrflow.run(config=str(out / "study.toml"), out=out, overwrite=True)
    with pytest.raises(OptionError, match="one of the inputs"):
        command("validate", model, "--out", model, "--overwrite")


def test_risks_may_be_kept_beside_the_data_and_renewed(command, model, data):
    for limit in (2, 1):
        out = ["--out", data / "risks.csv", "--overwrite"]
        command("predict", model, "--source", "warehouse", "--data", data, "--limit", limit, *out)
    assert len((data / "risks.csv").read_text().splitlines()) <= 301


@pytest.mark.parametrize("added", ["mine.csv", "hosp/mine.csv", "hosp/patients.csv"])
def test_a_simulated_folder_that_the_user_added_to_is_kept(command, tmp_path, added):
    simulate = ["simulate", "--layout", "mimic-iv", "--patients", 5, "--out", tmp_path / "out", "--overwrite"]
    command(*simulate)
    command(*simulate)
    (tmp_path / "out" / added).write_text("real records")
    with pytest.raises(OptionError, match=added):
        command(*simulate)


@pytest.mark.parametrize("listed", [True, False])
def test_a_meds_export_that_the_user_added_to_is_kept(command, folder, tmp_path, listed):
    export = ["export", "--source", "warehouse", "--data", folder, "--format", "meds", "--out", tmp_path, "--overwrite"]
    for _ in range(2):
        command(*export)
        if not listed:  # As version 0.1 wrote it.
            for newer in (tmp_path / "files.txt", *tmp_path.glob("metadata/*_columns.parquet")):
                newer.unlink()
    (tmp_path / "metadata" / "notes.md").write_text("how we made it")
    with pytest.raises(OptionError, match=r"notes\.md"):
        command(*export)


@pytest.mark.parametrize(
    "arguments", [["run", "--out", URL], ["run", f"--top={URL}"], [URL], ["predict", "host=db password=hunter2"]]
)
def test_a_password_given_to_the_wrong_flag_is_not_repeated(arguments):
    with pytest.raises(OptionError, match="only --data") as refusal:
        app._refuse_stray_passwords(arguments)
    assert "hunter" not in str(refusal.value)


@pytest.mark.parametrize("name", ["code_map", "config", "source", "rep", "top", "warehouse.mapping", "lr.nothing"])
def test_no_error_shows_a_password(folder, name):
    with pytest.raises(EhrflowError) as refusal:
        ehrflow.run(folder, **{"source": "warehouse", name: URL}, progress=False)
    assert "hunter" not in str(refusal.value)


@pytest.mark.parametrize("text", ["x = " + "[" * 9999 + "]" * 9999, "[sda]\n" + "layers." * 1500 + "a = 1"], ids=len)
def test_a_deeply_nested_file_gives_one_message(tmp_path, text):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(OptionError, match="nested too deeply"):
        ehrflow.run(config=tmp_path / "study.toml")
    (tmp_path / "model.json").write_text("[" * 99_999 + "]" * 99_999)
    with pytest.raises(EhrflowError, match="nested too deeply"):
        ehrflow.load_model(tmp_path)


def test_a_closed_terminal_leaves_nothing_behind(tmp_path):
    arguments = ["-m", "ehrflow", "simulate", "--patients", "1000000", "--out", tmp_path / "out"]
    with subprocess.Popen(
        [sys.executable, *arguments],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        while not list(tmp_path.rglob("*.txt")) and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGHUP)
        assert process.wait() == 130
    assert list(tmp_path.iterdir()) == []


def test_ctrl_c_while_the_libraries_load_gives_one_message():
    script = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, args: event == "import" and args[0] == "polars" and signal.raise_signal(signal.SIGINT))
import ehrflow.__main__
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (130, "Stopped.\n")


def test_an_empty_study_file_is_refused(tmp_path):
    (path := tmp_path / "study.toml").touch()
    with pytest.raises(OptionError, match="holds no setting"):
        ehrflow.run(config=path)
