"""Notes, which follow the same rules as events but are read only on demand."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import NOTES, TIME, Context, Ints, NoteBatch, Tally
from ehrflow_core.assemble.calendar import IMPOSSIBLE, Lives
from ehrflow_core.assemble.encounters import DraftEncounters
from ehrflow_core.assemble.identifiers import ABSENT, Index
from ehrflow_core.assemble.patients import with_patients
from ehrflow_core.assemble.refusals import refuse_large_losses
from ehrflow_core.assemble.staging import AFTER_DEATH
from ehrflow_core.assemble.times import LONGEST_LEAD, column, known_at, ticks
from ehrflow_core.tables import Tallies

type GivenNotes = Callable[[], Iterable[pl.DataFrame | Tally]]


@frozen(eq=False)
class LinkedNotes:
    """A `NoteStream`."""

    given: GivenNotes
    index: Index
    lives: Lives
    draft: DraftEncounters | None
    encounter_rows: Ints
    encounter_ends: pl.Series
    midnight_is_date: bool
    subset: bool

    def __call__(self) -> Iterator[NoteBatch]:
        tallies, rows = Tallies(), 0
        for batch in self.given():
            linked = NoteBatch(NOTES.to_frame(), (batch,)) if isinstance(batch, Tally) else self._link(batch)
            rows += 0 if isinstance(batch, Tally) else len(batch)
            tallies.extend(linked.tally)
            yield linked
        refuse_large_losses(tallies, {"notes": rows}, Context(), subset=self.subset)

    def _link(self, batch: pl.DataFrame) -> NoteBatch:
        tallies = Tallies()
        patients = self.index.find(batch["patient_id"])
        notes = batch.select(
            column(batch, "time", TIME),
            known_at(batch, self.midnight_is_date),
            pl.col("text").cast(pl.String),
            column(batch, "summary", pl.Boolean),
        )
        if (wrong := self.lives.impossible(patients, ticks(notes["time"].fill_null(notes["known_at"])))).any():
            tallies.add("notes", "adjusted", IMPOSSIBLE, wrong.sum())
            notes = notes.with_columns(pl.when(pl.Series(~wrong)).then(pl.col("time", "known_at")))
        if self.draft is not None and "encounter_id" in batch.columns:
            drafts = self.draft.index.find(patients, batch["encounter_id"])
            rows = pl.Series(self.encounter_rows[np.maximum(drafts, ABSENT)]).replace(ABSENT, None)
            backdated = pl.col("known_at").to_physical() + LONGEST_LEAD < pl.Series(self.draft.starts[drafts])
            end = pl.when(pl.col("summary") | backdated).then(self.encounter_ends.gather(rows))
            notes = notes.with_columns(known_at=pl.max_horizontal("known_at", end))
            late = pl.Series(self.draft.after_death[drafts])
            notes = tallies.leave_out(notes, pl.lit(late), "notes", AFTER_DEATH)
            patients = patients[~late.to_numpy()]
        notes = with_patients(notes, pl.Series(patients), "notes", tallies)
        notes = tallies.leave_out(notes, pl.col("known_at").is_null(), "notes", "no date")
        unsigned = pl.col("known_at").to_physical() >= self.lives.end_of_calendar
        notes = tallies.leave_out(notes, unsigned, "notes", "not known yet")
        notes = tallies.leave_out(notes, pl.col("text").fill_null("") == "", "notes", "no text")
        notes = notes.with_columns(pl.col("time").fill_null(pl.col("known_at")))
        return NoteBatch(notes.select(NOTES.names()), tuple(tallies))
