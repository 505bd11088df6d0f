"""The sort and the look-up of identifiers that `assemble` does in numpy, beside polars' own."""

from collections.abc import Callable
from unittest.mock import patch

import numpy as np
import polars as pl

from benchmarks.loading import PATIENTS, hospital
from benchmarks.timing import Row, time_call
from ehrflow_core import Context
from ehrflow_core.assemble.identifiers import Index
from ehrflow_plugins.sources.mimic import Mimic

BATCH = 100_000  # about the rows in one block of a CSV file


def measure(scale: float = 1.0) -> list[Row]:
    lookups = _look_up(np.random.default_rng(0), round(10_000_000 * scale), round(500_000 * scale))
    return [_sort(round(PATIENTS * scale / 5)), *lookups]


def _sort(patients: int) -> Row:
    def in_polars(groups: np.ndarray, keys: list[Callable[[np.ndarray], np.ndarray]]) -> np.ndarray:
        rows = np.arange(len(groups))
        frame = pl.DataFrame([groups, *(key(rows) for key in keys)])
        return frame.select(pl.arg_sort_by(frame.columns, multithreaded=False)).to_series().to_numpy()

    def load() -> pl.DataFrame:
        return Mimic().load(str(folder), Context()).events

    folder = hospital(patients, "csv")
    load()  # to warm the disk's cache
    found, ours = time_call(load)
    with patch("ehrflow_core.assemble.events.order_by", in_polars):
        expected, peer = time_call(load)
    return Row(f"Load {len(found):,} MIMIC events", ours, "with polars' sort", peer, _verdict(found.equals(expected)))


def _look_up(rng: np.random.Generator, events: int, patients: int) -> list[Row]:
    rows = []
    for spelling, dtype in (("text", pl.String), ("numbers", pl.Int64)):
        known = pl.Series("id", rng.permutation(patients) + 10**7).cast(dtype)
        wanted = known.gather(np.repeat(rng.integers(patients, size=events // 5), 5))
        batches = [wanted.slice(start, BATCH) for start in range(0, len(wanted), BATCH)]
        index, table = Index(known.cast(pl.String)), known.to_frame().with_row_index("row")

        def joined(batch: pl.Series, table: pl.DataFrame = table) -> np.ndarray:
            return batch.to_frame().join(table, on="id", how="left", maintain_order="left")["row"].to_numpy()

        found, ours = time_call(lambda index=index, batches=batches: list(map(index.find, batches)))
        expected, peer = time_call(lambda joined=joined, batches=batches: list(map(joined, batches)))
        work = f"Find {len(wanted):,} identifiers among {patients:,}, as {spelling}"
        rows.append(
            Row(work, ours, "polars' join", peer, _verdict(all(map(np.array_equal, found, expected, strict=True))))
        )
    return rows


def _verdict(same: bool) -> str:
    return "the same result" if same else "ANOTHER RESULT"
