"""Scoring 100,000 patients with the default model, beside only loading them."""

import sys
from collections.abc import Iterator
from tempfile import TemporaryDirectory

from benchmarks.hospitals import ehrflow, simulated
from benchmarks.timing import Row, time_process

_LOAD = "import sys, ehrflow; ehrflow.load(sys.argv[1], source='warehouse')"


def measure(scale: float = 1.0) -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        model = f"{scratch}/model"
        ehrflow(
            "fit", "--source", "warehouse", "--data", simulated("warehouse", 5000, "--no-notes", seed=3), "--out", model
        )
        for patients in (round(10_000 * scale), round(100_000 * scale)):
            data = simulated("warehouse", patients, "--no-notes")
            ours = ehrflow("predict", model, "--data", data, "--out", f"{scratch}/{patients}.parquet")
            _, loading = time_process(sys.executable, "-c", _LOAD, data)
            yield Row(
                f"`predict` for {patients:,} patients", ours, "`ehrflow.load`", loading, "ours loads, scores and writes"
            )
