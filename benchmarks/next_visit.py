"""From MIMIC-III files with 10 million events to five-fold next-visit results, beside PyHealth.

PyHealth is handed ehrflow's cases, labels and folds, so both are scored on the very same pairs.
"""

import json
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from sklearn.metrics import roc_auc_score

from benchmarks.hospitals import ehrflow, simulated
from benchmarks.timing import WORK, Cost, Row, peer_python, time_process
from ehrflow_core import usable_cores


def _mean_auc(path: Path) -> float:
    """Over diseases and folds, for both sides alike."""
    parts = [part for part in pl.read_parquet(path).partition_by("disease", "fold") if part["label"].n_unique() == 2]
    return sum(roc_auc_score(part["label"], part["score"]) for part in parts) / len(parts)


def measure(scale: float = 1.0) -> Iterator[Row]:
    python = peer_python("pyhealth", ["pyhealth==2.1.0"], python="python3.12")
    data = simulated("mimic", 14_100 * scale, "--profile", "intensive-care", "--format", "csv.gz", "--no-notes")
    with TemporaryDirectory(dir=WORK) as name:
        scratch = Path(name)
        ours = {
            f"{rep}/{pred}": ehrflow(
                "run",
                "--source",
                "mimic",
                "--data",
                data,
                "--eval",
                "last-admission",
                "--rep",
                rep,
                "--pred",
                pred,
                "--out",
                scratch / rep,
            )
            for rep, pred in (("counts", "lr"), ("timeline", "multitask"))
        }
        script, pairs = Path(__file__).with_name("next_visit_pyhealth.py"), scratch / "counts" / "predictions.parquet"
        _, whole = time_process(python, script, data, pairs, scratch, scratch / "cache", usable_cores())
        seconds = json.loads((scratch / "seconds.json").read_text())
        for (pipeline, cost), setting in product(ours.items(), seconds):
            # The peer prepares its samples once, and each setting is charged for that and for its own training.
            wall, cpu = map(sum, zip(*(spent for other, spent in seconds.items() if other != setting), strict=True))
            peer, out = Cost(whole.wall - wall, whole.cpu - cpu, whole.peak_gb), scratch / pipeline.partition("/")[0]
            events = json.loads((out / "results.json").read_text())["data"]["events"]
            aucs = _mean_auc(out / "predictions.parquet"), _mean_auc(scratch / f"{setting}.parquet")
            quality = "mean AUC {:.3f} beside {:.3f}".format(*aucs)
            yield Row(f"`{pipeline}` on {events:,} events", cost, f"PyHealth 2.1, {setting}", peer, quality)
