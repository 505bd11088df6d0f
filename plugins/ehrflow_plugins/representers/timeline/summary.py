"""A batch of histories reduced to one entry for each case and code, however often the code was recorded."""

from collections.abc import Sequence
from functools import cached_property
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
    counts: Ints

    def of_code(self, code: int) -> slice:
        return slice(*np.searchsorted(self.codes, np.array([code, code + 1], self.codes.dtype)))

    def matrix(self, values: Floats | Ints | Bools) -> Matrix:
        """A value for each run as CSC, cases x codes, without the zeros."""
        from scipy import sparse

        kept = np.flatnonzero(values)
        offsets = np.searchsorted(self.codes[kept], np.arange(self.shape[1] + 1, dtype=np.int32)).astype(np.int32)
        return sparse.csc_array((values[kept].astype(np.float32), self.cases[kept], offsets), shape=self.shape)


@frozen(eq=False)
class Series:
    """Series of results, one after another, each in order of time."""

    counts: Ints
    values: Floats
    days: Floats  # before the cutoff

    @classmethod
    def join(cls, parts: Sequence[Series]) -> Self:
        return cls(*map(np.concatenate, zip(*((part.counts, part.values, part.days) for part in parts), strict=True)))

    @cached_property
    def _offsets(self) -> Ints:
        return offsets_of(self.counts)

    @property
    def starts(self) -> Ints:
        return self._offsets[:-1]

    @property
    def lasts(self) -> Ints:
        return self._offsets[1:] - 1

    def take(self, chosen: slice) -> Series:
        results = slice(self._offsets[chosen.start], self._offsets[chosen.stop])
        return Series(self.counts[chosen], self.values[results], self.days[results])


@frozen(eq=False)
class Summary:
    recorded: Runs
    days: Floats  # from the latest event of each run to the cutoff
    abnormal: Ints  # how many were
    last_abnormal: Bools
    measured: Runs  # the events that have a value
    series: Series  # one for each of those runs

    @classmethod
    def of(cls, batch: Histories) -> Self:
        from scipy import sparse

        events = batch.events("case", "code", "known_at", "abnormal", "value")
        shape, owners = (len(batch), len(batch.codes)), events["case"].to_numpy()
        # Transposing is a counting sort by code, which leaves each case's events in order of time.
        offsets = np.searchsorted(owners, np.arange(len(batch) + 1, dtype=owners.dtype)).astype(np.int32)
        numbers = np.arange(len(events), dtype=np.int32)
        by_code = sparse.csr_array((numbers, events["code"].to_numpy(), offsets), shape=shape).tocsc()
        order, cases = by_code.data.astype(np.intp), by_code.indices
        opens = np.ones(len(cases) + 1, np.bool_)
        opens[1:-1], opens[by_code.indptr] = cases[1:] != cases[:-1], True
        bounds = np.flatnonzero(opens)
        starts, lasts = bounds[:-1], bounds[1:] - 1
        codes = np.repeat(np.arange(shape[1], dtype=np.int32), np.diff(np.searchsorted(bounds, by_code.indptr)))
        recorded = Runs(shape, cases[starts], codes, np.diff(bounds))

        elapsed = np.repeat(microseconds(batch.cases["cutoff"]), np.diff(offsets)) - microseconds(events["known_at"])
        abnormal, values = events["abnormal"].to_numpy().take(order), events["value"].to_numpy().take(order)
        valued = np.isfinite(values)
        counts = np.add.reduceat(valued, starts, dtype=np.intp)
        kept = np.flatnonzero(counts)
        days = elapsed.take(order[valued]).astype(np.float32) / np.float32(MICROSECONDS_A_DAY)
        return cls(
            recorded=recorded,
            days=elapsed[order[lasts]] / MICROSECONDS_A_DAY,
            abnormal=np.add.reduceat(abnormal, starts, dtype=np.int32),
            last_abnormal=abnormal[lasts],
            measured=Runs(shape, recorded.cases[kept], codes[kept], counts[kept]),
            series=Series(counts[kept], values[valued], days),
        )

    @property
    def last_values(self) -> Floats:
        return self.series.values[self.series.lasts]

    @cached_property
    def mean_values(self) -> Floats:
        means: Floats = np.add.reduceat(self.series.values, self.series.starts, dtype=np.float64) / self.series.counts
        return means


def microseconds(times: pl.Series) -> Ints:
    return times.cast(pl.Datetime("us")).to_physical().to_numpy()
