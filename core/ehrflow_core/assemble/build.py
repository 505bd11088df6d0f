"""Building `Records` from plain frames."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from ehrflow_core import GIVEN_LABELS, PERIODS, TIME, Context, Ints, Records, Tally
from ehrflow_core.assemble.calendar import Calendar, Lives
from ehrflow_core.assemble.encounters import DraftEncounters, count_oddities, days_as_encounters
from ehrflow_core.assemble.events import StagedEvents
from ehrflow_core.assemble.identifiers import Index
from ehrflow_core.assemble.notes import GivenNotes, LinkedNotes
from ehrflow_core.assemble.patients import (
    split_others,
    tidy_patients,
    with_patients,
    without_early_deaths,
    without_late_births,
)
from ehrflow_core.assemble.refusals import UndefinedEncounters, refuse_damaged_codes, refuse_large_losses
from ehrflow_core.assemble.staging import Staging
from ehrflow_core.assemble.times import column, reached
from ehrflow_core.tables import Tallies

OUTSIDE_ENCOUNTERS = "dated outside every encounter: never the label of a stay"


def assemble(
    *,
    patients: pl.DataFrame,
    encounters: pl.DataFrame | None = None,
    events: pl.DataFrame | Iterable[pl.DataFrame] = (),
    spellings: pl.DataFrame | None = None,
    names: pl.DataFrame | Iterable[pl.DataFrame] = (),
    notes: GivenNotes | None = None,
    periods: pl.DataFrame | None = None,
    labels: pl.DataFrame | None = None,
    shared_calendar: bool = True,
    synthetic: bool = False,
    midnight_is_date: bool = True,
    subset: bool = False,
    coding_days: int = 0,
    tally: Iterable[Tally] = (),
    context: Context | None = None,
) -> Records:
    """Check, link and sort a source's tables. Every row left out or adjusted is counted in `Records.tally`.

    Identifiers are text or integers; codes may also be categorical. Times are naive datetimes or dates.
    Columns in brackets are optional, and others are ignored.

    patients: patient_id, [birth, sex, race, death, split, others]. `others` is a struct of columns to keep by name.
    encounters: patient_id, encounter_id, start, [end, inpatient, others]. Without them, each day with an event is one.
    events: batches of patient_id, kind, code, time, [encounter_id, system, known_at, value, abnormal, unit, answer,
        answer_name]. A coded answer becomes part of the code, and so does a unit other than the code's commonest.
        Diagnoses and procedures are known no earlier than the end of their encounter, and need no time if linked.
    spellings: kind, system, code, [unit, answer, answer_name]. With it, an event's code is a row of this table.
    names: kind, system, code, name. Read after the events, as is `tally`, so a generator may depend on them.
    notes: a function that yields batches of patient_id, time, text, [encounter_id, known_at, summary], and a `Tally`
        for any rows that it passes over. A `summary` is known no earlier than the end of its encounter.
    periods: patient_id, [start, end]: when each patient was observed. A null is open.
    labels: patient_id, cutoff, task, label.
    midnight_is_date: whether a datetime at 00:00:00 stands for a bare date, known at 23:59:59. This applies to a
        `time` with no `known_at`, an `end` and a `death`. A column of type Date is always read so.
    subset: whether `patients` lists only some on purpose. Otherwise a large share of others' rows is refused.
    coding_days: a diagnosis or procedure with no encounter joins one that ended at most so many days before it.
    """
    context, tallies = context or Context(), Tallies()
    calendar = Calendar.of(patients, encounters, shared_calendar)
    patients, patient_columns = split_others(tidy_patients(patients, calendar, tallies, midnight_is_date).rechunk())
    index, draft, given = Index(patients["patient_id"]), None, {}
    if encounters is not None:
        patients = without_late_births(patients, encounters, index, calendar, tallies)
    patients = without_early_deaths(patients, tallies)
    if encounters is not None:
        draft = DraftEncounters(encounters, patients, index, calendar, tallies, midnight_is_date)
        given["encounters"] = len(encounters)

    lives, undefined = Lives(patients, calendar), UndefinedEncounters()
    staging = Staging(patients, index, lives, draft, spellings, tallies, midnight_is_date)
    staging.add(_frames(events) if draft is not None else map(undefined.observe, _frames(events)), context.jobs)
    codes, code_rows = staging.codes.settle(staging.series.uses(len(staging.codes.kinds)), _frames(names), tallies)
    tallies.extend(tally)
    undefined.refuse(tallies)
    refuse_large_losses(tallies, given | staging.rows_read(), context, subset=subset)
    refuse_damaged_codes(codes)
    codes, qualifiers, code_rows = staging.series.settle(codes, code_rows, tallies)

    staged = StagedEvents(staging.release(), len(patients), context)
    if draft is None:
        encounters = days_as_encounters(staged.link_to_days(), patients)
        encounter_rows: Ints = np.arange(len(encounters), dtype=np.int32)
    else:
        encounters, encounter_rows = draft.settle()
    encounters, encounter_columns = split_others(encounters)
    for table, columns in (("patients", patient_columns), ("encounters", encounter_columns)):
        tallies.unread(table, "columns, unless an option names them", set(columns.columns) - {"type"})
    count_oddities(encounters, patients, tallies)

    if periods is not None:
        periods = periods.with_columns(
            calendar.real(column(periods, "start", TIME)), calendar.real(reached(periods, "end", midnight_is_date))
        )
        periods = _by_patient(periods, PERIODS, "periods", index, tallies)
        periods = tallies.leave_out(periods, pl.col("end") < pl.col("start"), "periods", "ends before it starts")
    if labels is not None:
        labels = _by_patient(labels, GIVEN_LABELS, "labels", index, tallies)
        labels = tallies.leave_out(labels, pl.any_horizontal(pl.all().is_null()), "labels", "a value is missing")
    billed = staging.codes.billed[staging.series.codes]
    events = staged.finish(encounters, encounter_rows, code_rows, billed, coding_days)
    if draft is not None and len(encounters):
        loose = (codes["kind"] == "diagnosis").gather(events["code"].filter(events["encounter"].is_null()))
        tallies.add("diagnoses", "kept", OUTSIDE_ENCOUNTERS, int(loose.sum()))
    return Records(
        patients=patients,
        encounters=encounters,
        events=events,
        codes=codes,
        patient_columns=patient_columns,
        encounter_columns=encounter_columns,
        qualifiers=qualifiers,
        notes=notes
        and LinkedNotes(notes, index, lives, draft, encounter_rows, encounters["end"], midnight_is_date, subset),
        periods=periods,
        labels=labels,
        shared_calendar=shared_calendar,
        synthetic=synthetic,
        tally=tuple(tallies),
    )


def _frames(given: pl.DataFrame | Iterable[pl.DataFrame]) -> Iterable[pl.DataFrame]:
    return [given] if isinstance(given, pl.DataFrame) else given


def _by_patient(given: pl.DataFrame, schema: pl.Schema, table: str, index: Index, tallies: Tallies) -> pl.DataFrame:
    rows = with_patients(given, pl.Series(index.find(given["patient_id"])), table, tallies)
    return rows.select(pl.col(name).cast(dtype) for name, dtype in schema.items()).sort(pl.all())
