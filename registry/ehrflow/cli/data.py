"""`inspect` and `export`: what a source read."""

import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from ehrflow.cli.flags import Overwrite
from ehrflow.cli.screen import progress, show, show_line
from ehrflow.cli.terminal import data_tables
from ehrflow.config.discovery import catalogue, suggest
from ehrflow.config.settings import Settings
from ehrflow.engine.loading import SYNTHETIC, inspect_data, opened, show_tally
from ehrflow.engine.parallel import running
from ehrflow_core import Exports, OptionError
from ehrflow_core.outputs import TableKind, check_table, write_table

_EVENTS = TableKind(("patient_id", "encounter_id", "time", "known_at", "kind", "system", "code"), records=True)
_EVENTS_A_BATCH = 1_000_000


def inspect(settings: Settings, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """Count what was read, and show each row left out with its reason."""
    summary = inspect_data(settings, None, progress())
    if as_json:
        print(json.dumps(summary, indent=1))
    else:
        show(data_tables(summary))


def _in_order(events: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Batches of whole patients. Ties are sorted again, since normalising a code may have moved it."""
    patients = events["patient"]
    starts = sorted({0, *patients.search_sorted(patients.gather_every(_EVENTS_A_BATCH), "left")})
    for start, stop in pairwise([*starts, len(events)]):
        yield events[start:stop].sort("patient", "known_at", "code", "time", "encounter", "value", "abnormal")


def export(
    settings: Settings,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="A .csv or .parquet file; with --format, a folder.", show_default=False)
    ],
    layout: Annotated[
        str | None, typer.Option("--format", metavar="NAME", help="Write a data set instead: meds.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the events as read, with the time at which each became known."""
    writers = [plugin.name for plugin in catalogue().of_role("source") if issubclass(plugin.target, Exports)]
    if layout is None or out.suffix.lower() == f".{layout}":
        layout = None
        check_table(out, _EVENTS, overwrite=overwrite)
    elif layout not in writers:
        raise OptionError(
            f"Cannot write --format {layout}. {suggest(layout, writers)} Or end --out in .csv or .parquet."
        )
    with (
        running(settings, progress()) as context,
        opened(settings, None, context) as records,
        context.progress.task("Writing"),
    ):
        show_tally(records, context)
        if layout:
            settings.plugin(layout).export(records, out, context, overwrite=overwrite)
        else:
            batches = map(records.readable, _in_order(records.events))
            marks = {"data": SYNTHETIC} if records.synthetic else None
            write_table(batches, out, _EVENTS, overwrite=overwrite, metadata=marks)
    show_line(f"Wrote {len(records.events):,} {'synthetic ' * records.synthetic}events to {out}.")
