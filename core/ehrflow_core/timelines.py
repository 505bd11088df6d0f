"""The one place where a history is cut."""

from collections.abc import Mapping
from datetime import datetime

import numpy as np
import polars as pl
from attrs import evolve, field, frozen

from ehrflow_core.arrays import Ints, first_after
from ehrflow_core.histories import COLUMNS, Histories, Track, Window
from ehrflow_core.records import TIME, Records, code_key

# De-identified data hides ages over 89, in MIMIC-III by making the patient 300.
OLDEST_AGE = 90.0
_MICROSECONDS_A_YEAR = 365.25 * 86_400e6


@frozen(eq=False)
class Timelines:
    """Every patient's record, ready to be cut. It holds no identifier and no note text."""

    patients: pl.DataFrame  # birth, sex, race, last (when the patient's last fact became known)
    stays: pl.DataFrame
    events: Track
    notes: Mapping[str, Track] = field(factory=dict)
    columns: Track | None = None

    @classmethod
    def of(cls, records: Records) -> Timelines:
        stays, stay_of_encounter = records.stays()
        events = Track(records.events, _with_keys(records.codes), stays["number"].gather(stay_of_encounter))
        count = len(records.patients)
        last = pl.max_horizontal(_last(records.events, "known_at", count), _last(stays, "end", count))
        return cls(records.patients.select("birth", "sex", "race", last=last), stays, events)

    def with_notes(self, key: str, events: pl.DataFrame, codes: pl.DataFrame) -> Timelines:
        """Add what a `NoteReader` found."""
        last = pl.max_horizontal("last", _last(events, "known_at", len(self.patients)))
        notes = {**self.notes, key: Track(events.rechunk(), _with_keys(codes))}
        return evolve(self, patients=self.patients.with_columns(last=last), notes=notes)

    def with_columns(self, events: pl.DataFrame, codes: pl.DataFrame) -> Timelines:
        return evolve(self, columns=Track(events.rechunk(), _with_keys(codes)))

    def cut(self, cases: pl.DataFrame) -> Histories:
        """What was known of each `patient` at its `cutoff`; only after `since`, if that column is there."""
        if "since" not in cases.columns:
            cases = cases.with_columns(since=pl.lit(None, TIME))
        others = {key: _window(track, "known_at", cases) for key, track in self.notes.items()}
        if self.columns is not None:  # A patient's own columns hold in every sequence.
            others[COLUMNS] = _window(self.columns, "known_at", cases.with_columns(since=None))
        return Histories(
            self.people(cases),
            _window(self.events, "known_at", cases),
            _window(Track(self.stays, pl.DataFrame()), "start", cases),
            others,
        )

    def people(self, cases: pl.DataFrame) -> pl.DataFrame:
        """The cutoff, age, sex and race of each case."""
        age = (pl.lit(cases["cutoff"]) - pl.col("birth")).dt.total_microseconds() / _MICROSECONDS_A_YEAR
        age = age.clip(0, OLDEST_AGE).cast(pl.Float32).alias("age")
        return self.patients[cases["patient"]].select(cases["cutoff"], age, "sex", "race")

    def first_known(self) -> pl.Series:
        """When each patient's first event or stay became known."""
        firsts = []
        for rows, column in ((self.events.rows, "known_at"), (self.stays, "start")):
            first, stop = _bounds(rows, np.arange(len(self.patients)))
            firsts.append(_gather_before(rows[column], first, np.minimum(first + 1, stop)))
        return pl.select(pl.min_horizontal(firsts)).to_series()

    def latest(self, patients: Ints, until: datetime | None = None) -> pl.DataFrame:
        """A case for each of these patients who has a record, cut at their last one or at `until` if earlier."""
        cases = pl.DataFrame(
            {"patient": pl.Series(patients, dtype=pl.Int32), "cutoff": self.patients["last"][patients]}
        )
        cases = cases.drop_nulls()
        if until is None:
            return cases
        # The last record before `until`: whether later ones exist must not show.
        return cases.with_columns(cutoff=self._last_known(cases.with_columns(cutoff=pl.lit(until, TIME)))).drop_nulls()

    def _last_known(self, cases: pl.DataFrame) -> pl.Series:
        sources = [(track.rows, "known_at") for track in (self.events, *self.notes.values())]
        sources += [(self.stays, "start"), (self.stays, "end")]
        found = []
        for rows, column in sources:
            first, stop = _bounds(rows, cases["patient"].to_numpy())
            after = _first_after(rows[column], first, stop, cases["cutoff"])
            found.append(_gather_before(rows[column], first, after))
        return pl.select(pl.max_horizontal(found)).to_series()


def _with_keys(codes: pl.DataFrame) -> pl.DataFrame:
    return codes.with_columns(code_key())


def _bounds(rows: pl.DataFrame, patients: Ints) -> tuple[Ints, Ints]:
    owners = rows["patient"].to_numpy()
    patients = patients.astype(owners.dtype)  # Unequal types would make numpy copy every event's patient.
    return np.searchsorted(owners, patients, "left"), np.searchsorted(owners, patients, "right")


def _gather_before(times: pl.Series, first: Ints, stop: Ints) -> pl.Series:
    return times.gather(pl.Series(stop - 1).set(pl.Series(stop == first), None))


def _last(rows: pl.DataFrame, column: str, patients: int) -> pl.Series:
    return _gather_before(rows[column], *_bounds(rows, np.arange(patients))).alias(f"last {column}")


def _first_after(times: pl.Series, first: Ints, stop: Ints, limits: pl.Series) -> Ints:
    """A null limit comes before everything."""
    bounds = limits.cast(TIME).to_physical().fill_null(np.iinfo(np.int64).min).to_numpy()
    return first_after(times.to_physical().to_numpy(), first, stop, bounds)


def _window(track: Track, column: str, cases: pl.DataFrame) -> Window:
    first, stop = _bounds(track.rows, cases["patient"].to_numpy())
    stop = _first_after(track.rows[column], first, stop, cases["cutoff"])
    return Window(track, _first_after(track.rows[column], first, stop, cases["since"]), stop, first)
