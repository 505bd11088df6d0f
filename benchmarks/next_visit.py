"""From MIMIC-III files with 10 million events to five-fold next-visit results, beside PyHealth.

PyHealth is handed ehrflow's cases, labels and folds, so both are scored on the very same pairs.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from sklearn.metrics import roc_auc_score

from benchmarks.hospitals import ehrflow, simulated
from benchmarks.timing import WORK, Row, peer_python, time_process
from ehrflow_core.cores import usable_cores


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
                "run", "--source", "mimic", "--data", data, "--rep", rep, "--pred", pred, "--out", scratch / rep
            )
            for rep, pred in (("counts", "lr"), ("timeline", "multitask"))
        }
        pairs, theirs = scratch / "counts" / "predictions.parquet", scratch / "pyhealth.parquet"
        script = Path(__file__).with_name("next_visit_pyhealth.py")
        _, peer = time_process(python, script, data, pairs, theirs, scratch / "cache", usable_cores())
        for pipeline, cost in ours.items():
            out = scratch / pipeline.partition("/")[0]
            results = json.loads((out / "results.json").read_text())
            quality = f"mean AUC {_mean_auc(out / 'predictions.parquet'):.3f} beside {_mean_auc(theirs):.3f}"
            yield Row(f"`{pipeline}` on {results['data']['events']:,} events", cost, "PyHealth 2.1", peer, quality)
