"""Turning batches of events into compact columns of numbers, in the order of arrival."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ehrflow_core import KINDS, TIME, Bools, DataError, Ints
from ehrflow_core.assemble.calendar import IMPOSSIBLE, Lives
from ehrflow_core.assemble.codes import TABLE_OF_KIND, CodeBook
from ehrflow_core.assemble.encounters import DraftEncounters
from ehrflow_core.assemble.identifiers import ABSENT, UNKNOWN, Index
from ehrflow_core.assemble.patients import NO_PATIENT
from ehrflow_core.assemble.qualifiers import QUALIFYING, SeriesBook
from ehrflow_core.assemble.times import LONGEST_LEAD, NO_TIME, column, known_at, ticks
from ehrflow_core.tables import Action, Tallies
from ehrflow_core.tables.ahead import map_ahead

type Columns = dict[str, NDArray[Any]]
AFTER_DEATH = "encounter starts after the patient's death"
UNKNOWN_ENCOUNTER = "encounter is unknown or another patient's: link dropped"
_ROWS_AT_ONCE, _FIRST_ROOM = 250_000, 2**26
_MOST_EVENTS = 2**31 - 1
_TYPES = {
    "place": np.int64,  # the patient in the high half, the row of arrival in the low half
    "encounter": np.int32,
    "time": np.int64,
    "known_at": np.int64,
    "code": np.int32,
    "value": np.float32,
    "abnormal": np.bool_,
}


class Staging:
    """Applies the rules that need one row at a time."""

    def __init__(
        self,
        patients: pl.DataFrame,
        index: Index,
        lives: Lives,
        encounters: DraftEncounters | None,
        spellings: pl.DataFrame | None,
        tallies: Tallies,
        midnight_is_date: bool,
    ) -> None:
        self._index, self._encounters, self._tallies = index, encounters, tallies
        self._midnight_is_date = midnight_is_date
        self._deaths = np.append(patients["death"].to_physical().fill_null(~NO_TIME).to_numpy(), [~NO_TIME] * 2)
        # Room that is not written to costs nothing, and numpy's large pages are the quickest to fill.
        self._buffers: Columns = {name: np.empty(_FIRST_ROOM, dtype=dtype) for name, dtype in _TYPES.items()}
        self._length, self._lives = 0, lives
        self._read = np.zeros(len(KINDS), dtype=np.int64)
        self.codes = CodeBook()
        self.series = SeriesBook()
        self._spellings = spellings if spellings is not None and len(spellings) else None
        if self._spellings is not None:
            self._spelt_codes = self.codes.number(self._spellings)
            self._spelt_series = self.series.number(self._spelt_codes, self._spellings)

    def add(self, batches: Iterable[pl.DataFrame], threads: int) -> None:
        """Codes are numbered and rows are stored in order; the rules are applied on other threads."""
        slices = (part for batch in batches for part in batch.iter_slices(_ROWS_AT_ONCE))
        for rows, read, tallies in map_ahead(self._prepare, map(self._numbered, slices), threads):
            self._read += read
            self._tallies.extend(tallies)
            self._store(rows)

    def _prepare(self, numbered: tuple[pl.DataFrame, Columns]) -> tuple[Columns, Ints, Tallies]:
        """The rows to keep, the number read of each kind, and what was done to them."""
        rows, tallies = self._encode(numbered[0]) | numbered[1], Tallies()
        read = np.bincount(self.codes.kinds.take(rows["code"]), minlength=len(KINDS))
        self._clear_impossible_times(rows, tallies)
        wrong = self._faults(rows, tallies)
        if wrong.any():
            kept = np.flatnonzero(~wrong)
            rows = {name: values.take(kept) for name, values in rows.items()}
        if (unknown := rows["encounter"] == UNKNOWN).any():
            self._count(rows, unknown, "adjusted", UNKNOWN_ENCOUNTER, tallies)
            rows["encounter"][unknown] = ABSENT
        rows["stated"] = rows["known_at"]
        if self._encounters is not None:
            self._hold_backdated(rows, self._encounters, tallies)
        rows["place"] = rows["patient"].astype(np.int64) << 32
        return rows, read, tallies

    def _store(self, rows: Columns) -> None:
        if self._encounters is not None:
            self._encounters.observe(rows["encounter"], rows["stated"])
        rows["code"] = rows["series"]
        self.series.count(rows["code"], rows["value"])
        start, self._length = self._length, self._length + len(rows["code"])
        if self._length > _MOST_EVENTS:
            raise DataError(f"The data holds over {_MOST_EVENTS:,} events, the limit. Extract fewer patients.")
        rows["place"] += np.arange(start, self._length)
        for name in _TYPES:
            if self._length > len(self._buffers[name]):
                larger: NDArray[Any] = np.empty(2 * self._length, dtype=_TYPES[name])
                larger[:start] = self._buffers[name][:start]
                self._buffers[name] = larger
            self._buffers[name][start : self._length] = rows[name]

    def release(self) -> Columns:
        """Hand over the only reference to the columns."""
        return {name: self._buffers.pop(name)[: self._length] for name in _TYPES}

    def rows_read(self) -> dict[str, int]:
        return {TABLE_OF_KIND[kind]: int(count) for kind, count in zip(KINDS, self._read, strict=True)}

    def _clear_impossible_times(self, rows: Columns, tallies: Tallies) -> None:
        if (wrong := self._lives.impossible(rows["patient"], rows["time"])).any():
            self._count(rows, wrong, "adjusted", IMPOSSIBLE, tallies)
            rows |= {name: np.where(wrong, NO_TIME, rows[name]) for name in ("time", "known_at")}

    def _numbered(self, batch: pl.DataFrame) -> tuple[pl.DataFrame, Columns]:
        needed = {"patient_id", "kind", "code"} if self._spellings is None else {"patient_id", "code"}
        if missing := needed - set(batch.columns):
            raise DataError(f"A batch of events lacks the column {min(missing)!r}, which a source must give.")
        return batch, self._number(batch)

    def _encode(self, batch: pl.DataFrame) -> Columns:
        value = column(batch, "value", pl.Float32)
        typed = batch.select(
            column(batch, "time", TIME),
            known_at(batch, self._midnight_is_date),
            pl.when(value.is_finite()).then(value).otherwise(np.nan),
            column(batch, "abnormal", pl.Boolean).fill_null(False),
        )
        patients = self._index.find(batch["patient_id"])
        if self._encounters is not None and "encounter_id" in batch.columns:
            encounters = self._encounters.index.find(patients, batch["encounter_id"])
        else:
            encounters = np.full(len(batch), ABSENT, dtype=np.int32)
        return {
            "patient": patients,
            "encounter": encounters,
            "time": ticks(typed["time"].fill_null(typed["known_at"])),
            "known_at": ticks(typed["known_at"]),
            "value": typed["value"].to_numpy(),
            "abnormal": typed["abnormal"].to_numpy(),
        }

    def _number(self, batch: pl.DataFrame) -> Columns:
        if self._spellings is None:
            codes = self.codes.number(batch)
            return {"code": codes, "series": self.series.number(codes, batch)}
        spelt = batch["code"].to_numpy()
        codes = self._spelt_codes.take(spelt)
        if QUALIFYING.isdisjoint(batch.columns):
            return {"code": codes, "series": self._spelt_series.take(spelt)}
        inherited = QUALIFYING.intersection(self._spellings.columns).difference(batch.columns)
        batch = batch.with_columns(self._spellings[name].gather(spelt) for name in inherited)
        return {"code": codes, "series": self.series.number(codes, batch)}

    def _hold_backdated(self, rows: Columns, encounters: DraftEncounters, tallies: Tallies) -> None:
        """What a visit says of the distant past, or misdates, was not in the record before that visit."""
        starts = encounters.starts.take(rows["encounter"])
        if len(early := np.flatnonzero(rows["known_at"] + LONGEST_LEAD < starts)):
            early = early[~self.codes.billed.take(rows["code"].take(early))]  # Those are held back anyway.
            self._count(rows, early, "adjusted", "dated long before its encounter: known when that ends", tallies)
            rows["known_at"] = rows["known_at"].copy()
            rows["known_at"][early] = NO_TIME  # until the encounter's end is settled

    def _faults(self, rows: Columns, tallies: Tallies) -> Bools:
        """The rows to leave out, each counted under its first fault."""
        faults = {NO_PATIENT: rows["patient"] < 0}
        if self.codes.empty.any():
            faults["no code"] = self.codes.empty.take(rows["code"])
        if (timeless := rows["time"] == NO_TIME).any():
            faults["no date"] = timeless & ~(self.codes.billed.take(rows["code"]) & (rows["encounter"] >= 0))
        faults["not known yet"] = rows["known_at"] >= self._lives.end_of_calendar
        posthumous = rows["time"] > self._deaths.take(rows["patient"])
        if self._encounters is None:
            faults["dated after the patient's death"] = posthumous
        elif self._encounters.any_after_death:
            faults[AFTER_DEATH] = self._encounters.after_death.take(rows["encounter"])

        wrong = np.zeros(len(timeless), dtype=bool)
        for reason, fault in faults.items():
            self._count(rows, fault & ~wrong, "left out", reason, tallies)
            wrong |= fault
        self._count(rows, posthumous & ~wrong, "kept", "dated after the patient's death", tallies)
        return wrong

    def _count(self, rows: Columns, chosen: Bools | Ints, action: Action, reason: str, tallies: Tallies) -> None:
        for kind, count in enumerate(np.bincount(self.codes.kinds[rows["code"][chosen]])):
            tallies.add(TABLE_OF_KIND[KINDS[kind]], action, reason, count)
