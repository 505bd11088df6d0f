"""The table of encounters. It is settled after the events are read, since they may have to supply its ends."""

import numpy as np
import polars as pl

from ehrflow_core import ENCOUNTERS, TIME, Ints, end_of_day
from ehrflow_core.assemble.calendar import IMPOSSIBLE, Calendar
from ehrflow_core.assemble.identifiers import ABSENT, EncounterIndex, Index
from ehrflow_core.assemble.patients import one_row_each, others_of, with_patients
from ehrflow_core.assemble.times import NO_TIME, by_patient, column, reached, ticks
from ehrflow_core.tables import Tallies

_TABLE = "encounters"


class DraftEncounters:
    """Encounters as given, less the unusable. The arrays have two spare entries, for `UNKNOWN` and `ABSENT`."""

    def __init__(
        self,
        given: pl.DataFrame,
        patients: pl.DataFrame,
        index: Index,
        calendar: Calendar,
        tallies: Tallies,
        midnight_is_date: bool,
    ) -> None:
        rows = given.select(
            pl.col("encounter_id").cast(pl.String),
            column(given, "start", TIME),
            calendar.real(reached(given, "end", midnight_is_date)),
            column(given, "inpatient", pl.Boolean),
            *others_of(given),
        )
        rows = with_patients(rows, pl.Series(index.find(given["patient_id"])), _TABLE, tallies)
        rows = tallies.leave_out(rows, pl.col("encounter_id").is_null(), _TABLE, "no encounter identifier")
        if repeats := rows["encounter_id"].n_unique() < len(rows):
            rows = one_row_each(rows, ["patient", "encounter_id"], _TABLE, tallies)
        rows = tallies.leave_out(rows, pl.col("start").is_null(), _TABLE, "no start")
        unborn = pl.col("start").dt.year() < patients["birth"].dt.year().gather(rows["patient"])
        rows = tallies.leave_out(rows, calendar.real(pl.col("start")).is_null() | unborn, _TABLE, IMPOSSIBLE)
        if repeats:
            shared = pl.col("encounter_id").is_duplicated()
            tallies.count(rows, shared, _TABLE, "kept", "identifier is also used for another patient")

        rows = rows.with_columns(late=(pl.col("start") > patients["death"].gather(rows["patient"])).fill_null(False))
        tallies.count(rows, pl.col("late"), _TABLE, "left out", "starts after the patient's death")
        backwards = pl.col("end") < pl.col("start")
        for condition, fault in ((pl.col("end").is_null(), "no end"), (backwards, "ends before it starts")):
            tallies.count(rows, condition & ~pl.col("late"), _TABLE, "adjusted", f"{fault}: ended at its last record")

        self._rows = rows.with_columns(end=pl.when(~backwards).then("end"))
        self.index = EncounterIndex(rows)
        self.after_death = np.append(rows["late"].to_numpy(), [False, False])
        self.starts = np.append(ticks(rows["start"]), [NO_TIME, NO_TIME])
        self._endless = np.append(self._rows["end"].is_null().to_numpy(), [False, False])
        self._last_record = np.full(len(rows), NO_TIME + 1)
        self.any_after_death, self._any_endless = bool(self.after_death.any()), bool(self._endless.any())

    def observe(self, encounters: Ints, known_at: Ints) -> None:
        """Let events extend the encounters that lack an end."""
        if self._any_endless:
            useful = np.flatnonzero(self._endless[encounters])
            np.maximum.at(self._last_record, encounters[useful], known_at[useful])

    def settle(self) -> tuple[pl.DataFrame, Ints]:
        """The final table, and for each draft row its final one; the last entry maps `ABSENT` to itself."""
        fallback = pl.max_horizontal(end_of_day(pl.col("start")), "start", pl.Series(self._last_record).cast(TIME))
        rows = self._rows.with_columns(pl.col("end").fill_null(fallback)).with_row_index("draft")
        rows = rows.remove("late").sort("patient", "start", "end", "encounter_id")
        final = np.full(len(self._rows) + 1, ABSENT, dtype=np.int32)
        final[rows["draft"].to_numpy()] = np.arange(len(rows))
        return rows.select(*ENCOUNTERS, "^others$").rechunk(), final


def days_as_encounters(days: pl.DataFrame, patients: pl.DataFrame) -> pl.DataFrame:
    """One encounter for each `patient` and `day`, which come sorted."""
    name = pl.concat_str(patients["patient_id"].gather(days["patient"]), pl.col("day").cast(pl.String), separator="/")
    day, untyped = pl.col("day"), pl.lit(None, pl.Boolean)
    return days.select("patient", encounter_id=name, start=day.cast(TIME), end=end_of_day(day), inpatient=untyped)


def count_oddities(encounters: pl.DataFrame, patients: pl.DataFrame, tallies: Tallies) -> None:
    starts, ends = (by_patient(encounters["patient"].to_numpy(), ticks(encounters[name])) for name in ("start", "end"))
    overlaps = (starts[1:] <= np.maximum.accumulate(ends)[:-1]).sum()
    tallies.add(_TABLE, "kept", "overlaps an earlier one: studies treat them as one stay", overlaps)
    age = (pl.col("start") - patients["birth"].gather(encounters["patient"])).dt.total_days() / 365.25
    for condition, reason in ((age > 120, "older than 120: age capped at 90"), (age < 0, "seen before birth: age 0")):
        tallies.add("patients", "adjusted", reason, encounters.filter(condition)["patient"].n_unique())
