"""Time and peak memory of each representer of a matrix at 100,000 x 41,072, beside a process that only loads it."""

import sys
from collections.abc import Iterator
from tempfile import TemporaryDirectory

from scipy import sparse

from benchmarks.timing import Row, time_process
from benchmarks.wide_data import COLUMNS, wide_counts
from ehrflow.config.discovery import catalogue
from ehrflow_core import Context, Features, one_core, usable_cores

REPRESENTERS = ("pca", "ica", "kmeans", "gmm", "sda")
ROWS, LIMIT_GB = 100_000, 8


def measure(scale: float = 1.0) -> Iterator[Row]:
    rows = round(ROWS * scale)
    with TemporaryDirectory() as scratch:
        command = sys.executable, "-m", "benchmarks.wide_memory", f"{scratch}/counts.npz"
        sparse.save_npz(command[-1], wide_counts(rows), compressed=False)
        _, loading = time_process(*command)
        for name in REPRESENTERS:
            _, cost = time_process(*command, name)
            verdict = f"{'within' if (cost.peak_gb or 0) <= LIMIT_GB else 'over'} {LIMIT_GB} GB"
            yield Row(f"`{name}`: fit and transform {rows:,} x {COLUMNS:,}", cost, "loading it", loading, verdict)


def represent(path: str, *names: str) -> None:
    features = Features(sparse.load_npz(path), tuple(map(str, range(COLUMNS))))
    for name in names:
        plugin = catalogue().find(name).target()
        with one_core():
            plugin.fit(features, Context(jobs=usable_cores())).transform(features)


if __name__ == "__main__":
    represent(*sys.argv[1:])
