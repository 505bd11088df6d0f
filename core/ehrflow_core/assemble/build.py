"""Building `Records` from plain frames."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from ehrflow_core import GIVEN_LABELS, PERIODS, TIME, Context, Ints, Records, Tally
from ehrflow_core.assemble.encounters import DraftEncounters, count_oddities, days_as_encounters
from ehrflow_core.assemble.events import StagedEvents
from ehrflow_core.assemble.identifiers import Index
from ehrflow_core.assemble.notes import GivenNotes, LinkedNotes
from ehrflow_core.assemble.patients import split_others, tidy_patients, with_patients
from ehrflow_core.assemble.staging import Staging
from ehrflow_core.assemble.times import column, reached, unless_never
from ehrflow_core.tables import Tallies

_ROWS_AT_ONCE = 500_000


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
    """
    context, tallies = context or Context(), Tallies()
    patients, patient_columns = split_others(tidy_patients(patients, tallies, midnight_is_date).rechunk())
    index = Index(patients["patient_id"])
    draft = None if encounters is None else DraftEncounters(encounters, patients, index, tallies, midnight_is_date)

    staging = Staging(patients, index, draft, spellings, tallies, midnight_is_date)
    for batch in _frames(events):
        for start in range(0, len(batch), _ROWS_AT_ONCE):
            staging.add(batch.slice(start, _ROWS_AT_ONCE))
    codes, code_rows = staging.codes.settle(staging.series.uses(len(staging.codes.kinds)), _frames(names), tallies)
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
            column(periods, "start", TIME), unless_never(reached(periods, "end", midnight_is_date))
        )
        periods = _by_patient(periods, PERIODS, "periods", index, tallies)
        periods = tallies.leave_out(periods, pl.col("end") < pl.col("start"), "periods", "ends before it starts")
    if labels is not None:
        labels = _by_patient(labels, GIVEN_LABELS, "labels", index, tallies)
        labels = tallies.leave_out(labels, pl.any_horizontal(pl.all().is_null()), "labels", "a value is missing")
    tallies.extend(tally)
    return Records(
        patients=patients,
        encounters=encounters,
        events=staged.finish(encounters, encounter_rows, code_rows, staging.codes.billed[staging.series.codes]),
        codes=codes,
        patient_columns=patient_columns,
        encounter_columns=encounter_columns,
        qualifiers=qualifiers,
        notes=notes and LinkedNotes(notes, index, draft, encounter_rows, encounters["end"], midnight_is_date),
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
