"""Writing a synthetic hospital, one batch of patients at a time."""

import gzip
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, cast

import polars as pl
from attrs import evolve

from ehrflow_core import Context, OptionError
from ehrflow_plugins.simulator.profiles import PROFILES, Layout, Profile, ProfileName, Signal

type FileFormat = Literal["csv", "csv.gz", "parquet"]
type Tables = dict[str, pl.DataFrame]

DEMO_PATIENTS = 2000
MARKER = "SYNTHETIC.txt"
_ROWS_A_BATCH = 1_000_000
_ROW_NUMBERS = "^(ROW_ID|labevent_id)$"


def write_hospital(
    folder: Path,
    *,
    layout: Layout,
    patients: int,
    context: Context,
    profile: ProfileName | Profile = "small",
    signal: Signal = "normal",
    file_format: FileFormat = "csv",
    notes: bool = True,
) -> int:
    """Write synthetic records into `folder`, and return the number of rows. The seed decides every byte."""
    # Every command loads this module at start-up, and few simulate.
    from ehrflow_plugins.simulator import mimic, warehouse
    from ehrflow_plugins.simulator.chart import Chart
    from ehrflow_plugins.simulator.known_risks import draw_cohort
    from ehrflow_plugins.simulator.population import draw_population
    from ehrflow_plugins.simulator.vocabulary import Vocabulary

    profile = PROFILES[profile] if isinstance(profile, str) else profile
    if signal == "known-risks":
        if layout != "warehouse":
            raise OptionError("--signal known-risks needs a calendar and enrolment dates. Add --layout warehouse.")
        # A stray code would fall into the group of an outcome, and add to its risk.
        profile = evolve(profile, diagnoses=evolve(profile.diagnoses, per_stay=0))
    vocabulary = Vocabulary.of(profile)
    dictionaries = {"mimic": mimic.dictionaries_iii, "mimic-iv": mimic.dictionaries_iv}.get(layout)
    tables = {"mimic": mimic.tables_iii, "mimic-iv": mimic.tables_iv, "warehouse": warehouse.tables}[layout]
    batch = max(1, int(_ROWS_A_BATCH / profile.rows_per_patient))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).write_text(
        f"Synthetic records from `ehrflow simulate` ({patients} patients, signal {signal}, seed {context.seed}).\n"
        "No real person is in them, and accuracy on them is no evidence for a method.\n"
    )
    with ExitStack() as stack, context.progress.task("Simulating synthetic patients", patients) as advance:
        writer = _Writer(folder, file_format, stack)
        writer.append(dictionaries(vocabulary) if dictionaries else {})
        stays = 0
        for first in range(0, patients, batch):
            numbers, rng = range(first, min(first + batch, patients)), context.rng("simulate", first)
            if signal == "known-risks":
                people = draw_cohort(numbers, stays, vocabulary, rng)
            else:
                people = draw_population(
                    numbers, stays, vocabulary, profile, rng, signal=signal, shared_calendar=layout == "warehouse"
                )
            writer.append(tables(Chart.of(people, vocabulary, profile, rng, signal=signal, notes=notes)))
            stays += len(people.stays)
            advance(len(numbers))
    return sum(writer.rows.values())


class _Writer:
    """Keeps each table's file open until `stack` closes."""

    def __init__(self, folder: Path, file_format: FileFormat, stack: ExitStack) -> None:
        self._folder, self._format, self._stack = folder, file_format, stack
        self._files: dict[str, Any] = {}
        self.rows: dict[str, int] = {}

    def append(self, tables: Tables) -> None:
        for name, table in tables.items():
            written = self.rows.get(name, 0)
            table = table.with_columns(pl.col(_ROW_NUMBERS).cast(pl.Int64) + written)
            self.rows[name] = written + len(table)
            if is_new := name not in self._files:
                self._files[name] = self._stack.enter_context(self._open(name, table))
            if self._format == "parquet":
                self._files[name].write_table(table.to_arrow())
            else:
                times = [column for column, dtype in table.schema.items() if dtype == pl.Datetime]
                table = table.with_columns(_spelt(table[column]) for column in times)
                table.write_csv(self._files[name], include_header=is_new)

    def _open(self, name: str, table: pl.DataFrame) -> Any:
        path = self._folder / f"{name}.{self._format}"
        path.parent.mkdir(exist_ok=True)
        if self._format == "parquet":
            from pyarrow import parquet

            return parquet.ParquetWriter(path, table.clear().to_arrow().schema, compression="zstd")
        return gzip.GzipFile(path, "wb", compresslevel=1, mtime=0) if self._format == "csv.gz" else path.open("wb")


def _spelt(times: pl.Series) -> pl.Series:
    """Whole minutes as text, formatting each day and each minute of the day only once."""
    minutes = times.to_physical() // 60_000_000
    days = minutes // 1440
    first, last = cast(int, days.min() or 0), cast(int, days.max() or 0)
    dates = pl.int_range(first, last + 1, eager=True).cast(pl.Date).cast(pl.String)
    clock = pl.Series([f" {minute // 60:02}:{minute % 60:02}:00" for minute in range(1440)])
    return (dates.gather(days - first) + clock.gather(minutes % 1440)).alias(times.name)
