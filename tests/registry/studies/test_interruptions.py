"""Stopped studies, lost workers and full disks."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager

import polars as pl
import pytest
from distributed import LocalCluster

import ehrflow
from ehrflow_plugins.representers.counts import Counts

STUDY = {"rep": "counts", "pred": "lr", "grouping": "category", "jobs": 1, "progress": False}


@pytest.fixture(scope="module")
def whole(records):
    return ehrflow.run(records, **STUDY).predictions


@pytest.fixture
def stopped(records, tmp_path, monkeypatch):
    """An --out folder whose study was interrupted in its third fold, and the list of fits since."""
    fits, fit = [], Counts.fit

    def interrupted_once(*arguments):
        fits.append(1)
        if len(fits) == 3 and not interrupted_once.done:
            interrupted_once.done = True
            raise KeyboardInterrupt
        return fit(*arguments)

    interrupted_once.done = False
    monkeypatch.setattr(Counts, "fit", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        ehrflow.run(records, out=tmp_path / "out", **STUDY)
    fits.clear()
    return tmp_path / "out", fits


def test_resume_runs_only_the_missing_folds_to_the_same_result(records, stopped, whole):
    out, fits = stopped
    assert {path.name for path in out.iterdir()} == {".unfinished", "UNFINISHED.txt"}
    with pytest.raises(ehrflow.OptionError, match="--resume"):
        ehrflow.run(records, out=out, **STUDY)
    ehrflow.run(records, out=out, resume=True, **STUDY)
    assert len(fits) == 3
    assert pl.read_parquet(out / "predictions.parquet").equals(whole)
    assert not (out / ".unfinished").exists()


def test_resume_refuses_changed_settings_or_data(records, tables, stopped):
    with pytest.raises(ehrflow.OptionError, match=r"settings have changed \(seed\)"):
        ehrflow.run(records, out=stopped[0], resume=True, seed=1, **STUDY)
    changed = ehrflow.load(tables | {"labs": tables["labs"].with_columns(pl.col("value") + 1)}, progress=False)
    with pytest.raises(ehrflow.OptionError, match="data has changed"):
        ehrflow.run(changed, out=stopped[0], resume=True, **STUDY)


def test_ctrl_c_stops_at_once_and_leaves_no_result(folder, tmp_path):
    study = ["--rep", "counts", "--pred", "rf", "--last-admission.folds", "20"]
    arguments = ["run", "--source", "warehouse", "--data", folder, *study, "--out", tmp_path / "out"]
    restore = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(
        [sys.executable, "-m", "ehrflow", *arguments], stderr=subprocess.PIPE, text=True, **restore
    ) as process:
        next(line for line in process.stderr if line.startswith("Folds: "))
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert {path.suffix for path in tmp_path.rglob("*") if path.is_file()} <= {".npz", ".txt"}


def test_a_disk_that_fills_gives_a_message_and_no_result(cli, folder, tmp_path):
    def small_files_only():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    arguments = [
        "--source",
        "warehouse",
        "--data",
        folder,
        "--rep",
        "counts",
        "--pred",
        "lr",
        "--out",
        tmp_path / "out",
    ]
    assert "disk is full" in cli("run", *arguments, status=2, preexec_fn=small_files_only).stderr
    assert not list(tmp_path.rglob("results.json"))
    cli("run", *arguments, "--resume")


def test_a_lack_of_memory_gives_a_message_and_no_result(cli, folder, tmp_path):
    arguments = [
        "--source",
        "warehouse",
        "--data",
        folder,
        "--rep",
        "sda",
        "--sda.units",
        10**12,
        "--out",
        tmp_path / "out",
    ]
    error = cli("run", *arguments, status=2).stderr
    assert "Memory ran out" in error or "--sda.units" in error
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        yield cluster


def test_diseases_and_trials_spread_over_a_cluster_to_the_same_result(records, cluster):
    study = STUDY | {"pred": "rf", "eval": "split-point", "search": {"rf.trees": [5, 9]}}
    here, there = (ehrflow.tune(records, **study, scheduler=at) for at in (None, cluster.scheduler_address))
    assert there.predictions.equals(here.predictions)
    assert there.trials.equals(here.trials)
    assert cluster.scheduler.n_tasks > 0


def test_a_worker_stopped_midway_changes_nothing(records, cluster):
    class StopsAWorker(ehrflow.Progress):
        stopped = None

        @contextmanager
        def task(self, description, total=None):
            def advance(steps):
                if description == "Folds" and steps and self.stopped is None:
                    self.stopped = next(iter(cluster.workers.values())).pid
                    os.kill(self.stopped, signal.SIGKILL)

            yield advance

    study, progress = STUDY | {"last_admission": {"folds": 12}}, StopsAWorker()
    there = ehrflow.run(records, **study | {"progress": progress}, scheduler=cluster.scheduler_address)
    assert progress.stopped
    assert there.predictions.equals(ehrflow.run(records, **study).predictions)
