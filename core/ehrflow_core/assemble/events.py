"""From staged columns to the table of events, a block of patients or a column at a time: never a second copy."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import polars as pl

from ehrflow_core import EVENTS, Bools, Context, Ints
from ehrflow_core.assemble.identifiers import ABSENT
from ehrflow_core.assemble.sorting import order_by
from ehrflow_core.assemble.staging import Columns
from ehrflow_core.assemble.times import DAY, NO_TIME, SECOND, by_patient, ticks

_BLOCK = 100_000  # rows; their working arrays stay in the processor's cache
_FEW_RUNS = 32
_LOW_HALF = 2**32 - 1
_DAYS_BEFORE_1970 = 2**31


class StagedEvents:
    """Events grouped by patient. `finish` uses up the columns."""

    def __init__(self, columns: Columns, patients: int, context: Context) -> None:
        self._columns, self._context = columns, context
        self._places = columns.pop("place")
        # Tables often come in order of patient, and merging a few runs beats sorting.
        runs = np.count_nonzero(self._places[1:] < self._places[:-1])
        self._places.sort(kind="stable" if runs < _FEW_RUNS else None)
        firsts = np.searchsorted(self._places, np.arange(patients + 1, dtype=np.int64) << 32)
        self._counts = np.diff(firsts)
        bounds = firsts[np.searchsorted(firsts, np.arange(0, len(self._places), _BLOCK))]
        self._blocks = [slice(*pair) for pair in pairwise(sorted({*bounds.tolist(), len(self._places)}))]

    def link_to_days(self) -> pl.DataFrame:
        """The distinct `patient` and `day` of the events, each of which is linked to its row."""

        def distinct_days(block: slice) -> Ints:
            places = self._places[block]
            rows = places & _LOW_HALF
            keys = places - rows + self._columns["time"].take(rows) // DAY + _DAYS_BEFORE_1970
            days, self._columns["encounter"][rows] = np.unique(keys, return_inverse=True)
            return np.asarray(days)

        found, earlier = self._by_block(distinct_days), 0
        for block, days in zip(self._blocks, found, strict=True):
            self._columns["encounter"][self._places[block] & _LOW_HALF] += earlier
            earlier += len(days)
        keys = np.concatenate([np.empty(0, dtype=np.int64), *found])
        day = pl.Series((keys & _LOW_HALF) - _DAYS_BEFORE_1970).cast(pl.Date)
        return pl.DataFrame({"patient": (keys >> 32).astype(np.int32), "day": day})

    def finish(
        self, encounters: pl.DataFrame, encounter_rows: Ints, code_rows: Ints, billed: Bools, coding_days: int
    ) -> pl.DataFrame:
        """Renumber encounters and codes, hold billed codes back, and sort. `billed` is by the codes' old numbers."""
        columns, stays = self._columns, _Stays(encounters, coding_days)

        def relink(block: slice) -> None:
            columns["encounter"][block] = encounter_rows.take(columns["encounter"][block])

        def arrange(block: slice) -> None:
            places = self._places[block]
            patients, rows = places >> 32, places & _LOW_HALF
            codes = columns["code"].take(rows)
            held = np.flatnonzero(billed.take(codes) | (columns["known_at"].take(rows) == NO_TIME))
            stays.hold(columns, rows.take(held), patients.take(held))
            codes = code_rows.take(codes)
            places[:] = rows.take(order_by(patients, _sort_keys(columns, rows, codes)))

        self._by_block(relink)
        self._by_block(arrange)
        order = self._places.astype(np.int32)
        self._places = np.empty(0, dtype=np.int64)
        table = {name: self._reorder(name, order, code_rows if name == "code" else None) for name in list(columns)}
        del order
        table["patient"] = pl.Series(np.repeat(np.arange(len(self._counts), dtype=np.int32), self._counts))
        events = pl.DataFrame({name: table.pop(name).cast(dtype) for name, dtype in EVENTS.items()})
        events = events.with_columns(pl.when(pl.col("encounter") != ABSENT).then("encounter"))
        return events.with_columns(pl.col("value").fill_nan(None)).rechunk()

    def _reorder(self, name: str, order: Ints, renumbering: Ints | None) -> pl.Series:
        staged = self._columns.pop(name)
        result = np.empty_like(staged)

        def copy(block: slice) -> None:
            staged.take(order[block], out=result[block], mode="clip")  # The default mode copies through a buffer.
            if renumbering is not None:
                result[block] = renumbering.take(result[block])

        self._by_block(copy)
        return pl.Series(result)

    def _by_block[Result](self, function: Callable[[slice], Result]) -> list[Result]:
        from concurrent.futures import ThreadPoolExecutor

        results = []
        pool = ThreadPoolExecutor(max(self._context.jobs, 1))
        try:
            with self._context.progress.task("Ordering events", len(self._blocks)) as advance:
                for result in pool.map(function, self._blocks):
                    results.append(result)
                    advance(1)
        finally:
            pool.shutdown(cancel_futures=True)
        return results


def _sort_keys(columns: Columns, rows: Ints, codes: Ints) -> list[Callable[[Ints], Ints]]:
    known_at = columns["known_at"].take(rows)
    seconds = known_at // SECOND  # Whole seconds fit in one pass, and the fractions are usually all zero.
    fractions = known_at - seconds * SECOND
    return [
        seconds.take,
        fractions.take,
        codes.take,
        lambda tied: columns["time"][rows[tied]],
        lambda tied: columns["encounter"][rows[tied]],
        lambda tied: columns["value"].view(np.int32)[rows[tied]],
        lambda tied: columns["abnormal"][rows[tied]],
    ]


class _Stays:
    """Finds the encounter around a time, and when it ended."""

    def __init__(self, encounters: pl.DataFrame, coding_days: int) -> None:
        self._coding = coding_days * DAY
        self._patients = encounters["patient"].to_numpy()
        self._starts = by_patient(self._patients, ticks(encounters["start"]))
        self._ends = np.r_[ticks(encounters["end"]), NO_TIME]
        # Of the patient's encounters so far, the one that ends last.
        ends = by_patient(self._patients, self._ends[:-1])
        self._longest = np.maximum.accumulate(np.arange(len(ends)) * (ends == np.maximum.accumulate(ends)))

    def hold(self, columns: Columns, rows: Ints, patients: Ints) -> None:
        """Make these rows known no earlier than the end of their encounter."""
        links, times, known_at = (columns[name].take(rows) for name in ("encounter", "time", "known_at"))
        loose = np.flatnonzero(links == ABSENT)
        if len(loose) and len(self._starts):
            # A bare date may lie anywhere in its day, and so inside a stay that began that afternoon.
            latest = np.where(times[loose] % DAY == 0, times[loose] + DAY - SECOND, times[loose])
            begun = np.searchsorted(self._starts, by_patient(patients[loose], latest), "right") - 1
            around = self._longest[begun]
            inside = (
                (begun >= 0)
                & (self._patients[around] == patients[loose])
                & (self._ends[around] + self._coding >= times[loose])
            )
            links[loose[inside]] = around[inside]
            columns["encounter"][rows] = links
        ends = self._ends.take(links)
        columns["known_at"][rows] = np.maximum(known_at, ends)
        columns["time"][rows] = np.where(times == NO_TIME, ends, times)
