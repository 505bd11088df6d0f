"""From a settings to records: the source, the simulated default, normalised descriptors, and notes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import attrs
import polars as pl

from ehrflow.config.discovery import catalogue, suggest
from ehrflow.config.questions import has_cases
from ehrflow.config.settings import Settings
from ehrflow.engine.parallel import running
from ehrflow_core import (
    Context,
    DataError,
    OptionError,
    Progress,
    Question,
    ReadsColumns,
    ReadsNotes,
    Records,
    Simulates,
    Tally,
    Timelines,
)
from ehrflow_core.codes import Coding, tidy_codes
from ehrflow_core.outputs import scratch_folder
from ehrflow_core.questions import columns_as_events, with_cases

SYNTHETIC = "This is synthetic data. Results on it are no evidence for any method."
# What the Python API takes in place of a path: tables by name, or records that are loaded already.
InMemory = Records | Mapping[str, Any] | None
_TODAYS = Coding()


def with_source(settings: Settings, data: InMemory) -> Settings:
    """The settings with its source settled, where the user left it to the default."""
    if settings.source or isinstance(data, Records):
        return settings
    if settings.data:
        sources = (plugin.name for plugin in catalogue().of_role("source"))
        raise OptionError(f"--data needs --source, to say how it is laid out. {suggest('', sources)}")
    return settings.but(source="mimic" if data is None else "warehouse")


@contextmanager
def opened(settings: Settings, data: InMemory, context: Context, coding: Coding = _TODAYS) -> Iterator[Records]:
    """The records, with codes spelt as `coding` has them. Their notes can be read until the block ends."""
    if isinstance(data, Records):
        # `load` has already spelt their drugs as the user chose.
        as_given = settings if settings.code_map else attrs.evolve(settings, keep_drug_spellings=True)
        yield _normalised(data, as_given, attrs.evolve(coding, edition=_TODAYS.edition))
        return
    name = str(with_source(settings, data).source)
    source = settings.plugin(name, "source")
    load = source.load
    if (location := settings.data if data is None else data) is not None:
        with context.progress.task("Reading the records"):
            records = _normalised(load(location, context), settings, coding)
        yield records
        return
    if not isinstance(source, Simulates):
        raise OptionError(f"--source {name} has no simulated hospital. Name your records with --data.")
    with scratch_folder() as folder:
        with context.progress.task("Simulating a synthetic hospital"):
            source.simulate(hospital := folder / "hospital", context)
            records = load(str(hospital), context)
        yield attrs.evolve(_normalised(records, settings, coding), synthetic=True)


def _normalised(records: Records, settings: Settings, coding: Coding) -> Records:
    return tidy_codes(
        records,
        code_map=settings.code_map,
        # The map that a model was fitted with may have nothing to do in other data.
        map_must_apply="code-map" in settings.given,
        keep_drug_spellings=settings.keep_drug_spellings,
        edition=coding.edition,
        zeros_lost=coding.zeros_lost,
    )


def with_given_cases(
    records: Records, settings: Settings, question: Question, context: Context
) -> tuple[Records, Question]:
    if not has_cases(settings):
        return records, question
    records, cases = with_cases(
        records, settings.cases if settings.case_frame is None else settings.case_frame, context
    )
    return records, attrs.evolve(question, cases=cases)


def show_tally(records: Records, context: Context) -> None:
    """For the commands that print no table of it."""
    for entry in records.tally:
        count = "not read" if entry.action == "unread" else f"{entry.rows:,} row(s) {entry.action}"
        context.progress.notice(f"{entry.table}: {count}: {entry.reason}.", about="detail")


def timelines_for(records: Records, plugins: Sequence[object], context: Context) -> tuple[Timelines, tuple[Tally, ...]]:
    """Timelines with the notes that these plugins need, each reader run once; and the notes passed over."""
    timelines, passed_over = Timelines.of(records), Counter[tuple[Any, ...]]()
    readers = [plugin.note_reader() for plugin in plugins if isinstance(plugin, ReadsNotes)]
    for key, reader in {reader.key: reader for reader in readers}.items():
        passed_over.clear()
        timelines = timelines.with_notes(key, *reader.read(read_notes(records, passed_over), context))
    if names := columns_read(plugins):
        timelines = timelines.with_columns(*columns_as_events(records, names))
    return timelines, tallies(passed_over)


def columns_read(plugins: Sequence[object]) -> list[str]:
    return sorted({name for plugin in plugins if isinstance(plugin, ReadsColumns) for name in plugin.column_names})


def read_notes(records: Records, passed_over: Counter[tuple[Any, ...]]) -> Iterator[pl.DataFrame]:
    """Each batch of notes, adding what the source left out to `passed_over`."""
    for batch in records.notes() if records.notes else ():
        for tally in batch.tally:
            passed_over[tally.table, tally.action, tally.reason] += tally.rows
        yield batch.notes


def tallies(counted: Counter[tuple[Any, ...]]) -> tuple[Tally, ...]:
    return tuple(Tally(table, action, reason, rows) for (table, action, reason), rows in counted.items())


def summarise(records: Records, more: Iterable[Tally] = ()) -> dict[str, Any]:
    """The "data" object of results.json."""
    if records.patients.is_empty():
        raise DataError("The data has no patients. Check --data.")
    by_kind = records.codes.with_columns(records.events_by_code()).group_by("kind").agg(pl.sum("events"))
    return {
        "patients": len(records.patients),
        "encounters": len(records.encounters),
        "events": len(records.events),
        "events_by_kind": dict(by_kind.filter(pl.col("events") > 0).sort("kind").rows()),
        "patients_with_two_encounters": int((records.encounters["patient"].unique_counts() > 1).sum()),
        "codes": len(records.codes),
        "shared_calendar": records.shared_calendar,
        "synthetic": records.synthetic,
        "rules_applied": [attrs.asdict(tally) for tally in (*records.tally, *more) if tally.rows],
    }


def inspect_data(settings: Settings, data: InMemory, progress: Progress | None) -> dict[str, Any]:
    """`summarise`, with the notes counted too."""
    passed_over = Counter[tuple[Any, ...]]()
    with running(settings, progress) as context, opened(settings, data, context) as records:
        with context.progress.task("Counting the notes"):
            notes = sum(len(batch) for batch in read_notes(records, passed_over))
        return summarise(records, tallies(passed_over)) | {"notes": notes}
