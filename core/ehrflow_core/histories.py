"""What was known about each case at its cutoff: the only patient data that a representer sees."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl
from attrs import evolve, frozen

from ehrflow_core.arrays import Ints, Matrix, offsets_of, spans
from ehrflow_core.records import code_key

EVENT_COLUMNS = ("case", "encounter", "time", "known_at", "code", "value", "abnormal")
COLUMNS = "columns"  # the key of `Histories.from_notes` for the columns that a `ReadsColumns` names


@frozen(eq=False)
class Track:
    """Rows sorted by patient and time, shared by all the histories cut from them."""

    rows: pl.DataFrame
    codes: pl.DataFrame
    stay_numbers: pl.Series | None = None  # of each encounter


@frozen(eq=False)
class Window:
    """The range of a track that each case may see."""

    track: Track
    starts: Ints
    stops: Ints
    origins: Ints  # the patient's first row
    hidden: Ints | None = None  # one code a case, or -1

    def take(self, cases: Ints | slice) -> Window:
        hidden = None if self.hidden is None else self.hidden[cases]
        return Window(self.track, self.starts[cases], self.stops[cases], self.origins[cases], hidden)

    def visible(self) -> tuple[Ints, Ints]:
        cases, rows = spans(self.starts, self.stops)
        if self.hidden is None:
            return cases, rows
        shown = self.track.rows["code"].to_numpy()[rows] != self.hidden[cases]
        return cases[shown], rows[shown]


@frozen(eq=False, repr=False)
class Histories:
    """Cases, numbered from 0, each with its past. Made by `Timelines.cut`.

    `cases` has the columns cutoff, age (years, at most 90), sex and race; the last three may be null.
    Events are copied out only when asked for, so work through `batches` where there may be many.
    """

    cases: pl.DataFrame
    _events: Window
    _stays: Window
    _notes: Mapping[str, Window]

    def __len__(self) -> int:
        return len(self.cases)

    @property
    def codes(self) -> pl.DataFrame:
        """The dictionary that the events' `code` indexes: kind, system, code, name and key.

        Row numbers differ between data sets and many rows are unused here. Remember keys; see `positions`.
        """
        return self._events.track.codes

    def events(self, *columns: str) -> pl.DataFrame:
        """The chosen `EVENT_COLUMNS`, or all, in order of case and `known_at`.

        `encounter` matches the column of that name in `encounters`, or is null.
        """
        columns = columns or EVENT_COLUMNS
        cases, rows = self._events.visible()
        track = self._events.track
        found = track.rows.select(name for name in columns if name != "case")
        found = pl.DataFrame([pl.Series("case", cases), *(found[rows] if found.width else ())])
        if "encounter" in columns and track.stay_numbers is not None:
            number = pl.lit(track.stay_numbers.gather(found["encounter"]))
            first, stop = (
                pl.Series((end - self._stays.origins)[cases]) for end in (self._stays.starts, self._stays.stops)
            )
            # A link to an admission that has not begun would announce it.
            found = found.with_columns(encounter=pl.when(number.is_between(first, stop, "left")).then(number))
        return found.select(columns)

    def encounters(self) -> pl.DataFrame:
        """case, encounter (counted within the patient), start, and end, which is null while the stay goes on."""
        cases, rows = self._stays.visible()
        cutoffs = self.cases["cutoff"].gather(cases)
        return self._stays.track.rows[rows].select(
            pl.Series("case", cases),
            pl.col("number").alias("encounter"),
            "start",
            end=pl.when(pl.col("end") <= cutoffs).then("end"),
        )

    def from_notes(self, key: str) -> Histories:
        """The same cases, with what the `NoteReader` of that key found in place of the coded events."""
        return evolve(self, events=self._notes[key])

    @property
    def note_keys(self) -> tuple[str, ...]:
        """The keys that `from_notes` accepts."""
        return tuple(self._notes)

    def sizes(self) -> Ints:
        """How many events each case has, hidden ones included."""
        return self._events.stops - self._events.starts

    def take(self, cases: Ints | slice) -> Histories:
        """Some of the cases, renumbered from 0."""
        notes = {key: window.take(cases) for key, window in self._notes.items()}
        return Histories(self.cases[cases], self._events.take(cases), self._stays.take(cases), notes)

    def without(self, codes: Ints, note_key: str | None = None) -> Histories:
        """Hide from each case every event of one code (-1 for none), to see what that code contributes."""
        if note_key is None:
            return evolve(self, events=evolve(self._events, hidden=codes))
        return evolve(self, notes={**self._notes, note_key: evolve(self._notes[note_key], hidden=codes)})

    def with_codes(self, codes: pl.DataFrame) -> Histories:
        """With each row of `codes` replaced by the row given in its place. Several may then have one key."""
        track = evolve(self._events.track, codes=codes.with_columns(code_key()))
        return evolve(self, events=evolve(self._events, track=track))

    def batches(self, events: int = 2_000_000, cases: int | None = None) -> Iterator[Histories]:
        """Consecutive cases with about this many events and at most this many cases; always at least one batch."""
        offsets, start = offsets_of(self.sizes()), 0
        while True:
            stop = max(int(np.searchsorted(offsets, offsets[start] + events, "right")) - 1, start + 1)
            stop = min(stop, len(self), start + (cases or len(self)))
            yield self.take(slice(start, stop))
            if (start := stop) >= len(self):
                return

    def positions(self, keys: Sequence[str]) -> Ints:
        """For each row of `codes`, its position among `keys`, or -1."""
        places = pl.Series(np.arange(len(keys), dtype=np.int32))
        wanted = pl.Series(keys, dtype=pl.String)
        return self.codes["key"].replace_strict(wanted, places, default=-1, return_dtype=pl.Int32).to_numpy()

    def code_counts(self, *, abnormal_only: bool = False) -> Matrix:
        """How often each case has each row of `codes`, as a sparse float32 matrix."""
        from scipy import sparse

        blocks = []
        for batch in self.batches():
            events = (
                batch.events("case", "code", "abnormal").filter("abnormal")
                if abnormal_only
                else batch.events("case", "code")
            )
            places = (events["case"].to_numpy(), events["code"].to_numpy())
            blocks.append(
                sparse.csr_array((np.ones(len(events), np.float32), places), shape=(len(batch), len(self.codes)))
            )
        return sparse.vstack(blocks, format="csr")
