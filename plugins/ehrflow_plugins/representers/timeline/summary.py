"""A batch of histories reduced to one entry for each case and code, however often the code was recorded."""

from typing import Self

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import Bools, Floats, Histories, Ints, Matrix, offsets_of

MICROSECONDS_A_DAY = 86_400e6


@frozen(eq=False)
class Runs:
    """Consecutive events of one code and case. The runs are in order of code, then case."""

    shape: tuple[int, int]  # cases, codes
    cases: Ints
    codes: Ints
    starts: Ints
    counts: Ints

    @classmethod
    def of(cls, cases: Ints, codes: Ints, shape: tuple[int, int]) -> Self:
        opens = np.ones(len(cases), np.bool_)
        opens[1:] = (cases[1:] != cases[:-1]) | (codes[1:] != codes[:-1])
        starts = np.flatnonzero(opens)
        return cls(shape, cases[starts], codes[starts], starts, np.diff(starts, append=len(cases)))

    @property
    def lasts(self) -> Ints:
        return self.starts + self.counts - 1

    def matrix(self, values: Floats | Ints | Bools) -> Matrix:
        """A value for each run as CSC, cases x codes, without the zeros."""
        from scipy import sparse

        kept = np.flatnonzero(values)
        offsets = np.searchsorted(self.codes[kept], np.arange(self.shape[1] + 1, dtype=np.int32)).astype(np.int32)
        return sparse.csc_array((values[kept].astype(np.float32), self.cases[kept], offsets), shape=self.shape)


@frozen(eq=False)
class Summary:
    recorded: Runs
    days: Floats  # from the latest event of each run to the cutoff
    abnormal: Ints  # how many were
    last_abnormal: Bools
    measured: Runs  # the events that have a value
    last_values: Floats
    mean_values: Floats

    @classmethod
    def of(cls, batch: Histories) -> Self:
        from scipy import sparse

        events = batch.events("case", "code", "known_at", "abnormal", "value")
        shape = len(batch), len(batch.codes)
        # Transposing is a counting sort by code, which leaves each case's events in order of time.
        offsets = offsets_of(np.bincount(events["case"].to_numpy(), minlength=len(batch))).astype(np.int32)
        numbers = np.arange(len(events), dtype=np.int32)
        by_code = sparse.csr_array((numbers, events["code"].to_numpy(), offsets), shape=shape).tocsc()
        order, cases = by_code.data, by_code.indices
        codes = np.repeat(np.arange(shape[1], dtype=np.int32), np.diff(by_code.indptr))

        recorded = Runs.of(cases, codes, shape)
        latest = order[recorded.lasts]
        elapsed = microseconds(batch.cases["cutoff"])[recorded.cases] - microseconds(events["known_at"])[latest]
        abnormal = events["abnormal"].to_numpy()[order]

        values = events["value"].to_numpy()[order]
        valued = np.flatnonzero(~np.isnan(values))
        measured, values = Runs.of(cases[valued], codes[valued], shape), values[valued]
        return cls(
            recorded=recorded,
            days=elapsed / MICROSECONDS_A_DAY,
            abnormal=np.add.reduceat(abnormal, recorded.starts, dtype=np.int32),
            last_abnormal=abnormal[recorded.lasts],
            measured=measured,
            last_values=values[measured.lasts],
            mean_values=np.add.reduceat(values, measured.starts, dtype=np.float64) / measured.counts,
        )


def microseconds(times: pl.Series) -> Ints:
    return times.cast(pl.Datetime("us")).to_physical().to_numpy()
