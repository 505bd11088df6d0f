"""Opening whatever `--data` names."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

import polars as pl
from attrs import evolve, frozen

from ehrflow_core import Context, DataError, Location, OptionError
from ehrflow_core.tables.catalogs import (
    EXCEL,
    PAPERWORK,
    Catalog,
    Files,
    Named,
    Schemas,
    files_in_folder,
    files_in_zip,
    part_of,
    stem_of,
    tables_among,
)
from ehrflow_core.tables.columns import Column
from ehrflow_core.tables.conventions import DateOrder, DecimalMark, Settings
from ehrflow_core.tables.databases import POSTGRES_URL, DuckDb, Postgres, Sqlite, list_tables
from ehrflow_core.tables.ledger import Ledger
from ehrflow_core.tables.parts import matching, plain
from ehrflow_core.tables.secrets import redact
from ehrflow_core.tables.stored import Stored
from ehrflow_core.tables.table import Table
from ehrflow_core.tables.tallies import listed
from ehrflow_core.tables.typed import Frame, Sheet, sheet_names

_KINDS = "a folder of tables, a zip, an Excel workbook, a DuckDB or SQLite file, or a postgresql:// URL"


@frozen(eq=False)
class Tables:
    """The tables at one location. `tallies` counts what reading them passed over, and names the tables and
    columns that were never asked for. Hand it to `assemble`.
    """

    label: str
    catalog: Catalog
    settings: Settings
    context: Context
    tallies: Ledger

    @property
    def synthetic(self) -> bool:
        """Whether the simulator's marker, SYNTHETIC.txt, is among the files."""
        return "synthetic" in map(plain, self.catalog.names())

    def names(self) -> list[str]:
        return sorted({name for name in self.catalog.names() if not PAPERWORK.match(name)})

    def unread(self) -> list[str]:
        """The files, sheets or tables that nothing has asked for yet."""
        return self.tallies.never_found()

    def exists(self, *names: str) -> bool:
        """Whether there is a table with any of these names. Unlike `find`, this does not count it as read."""
        return any(map(self.catalog.parts, names))

    def find(self, *names: str, advice: str = "") -> Table | None:
        """The table with the first of these names that exists. `advice` is the remedy for a missing column."""
        for name in names:
            if parts := self.catalog.parts(name):
                for part in parts:
                    self.tallies.found(part.label)
                return Table(names[0], parts, self.settings, self.context, self.tallies, advice)
        return None

    def gather(self, patterns: Iterable[str], advice: str = "") -> Table:
        """One table made of all those that these names or patterns match; see `matching`."""
        found = []
        for pattern in patterns:
            stem = stem_of(pattern) or pattern
            several = [] if self.exists(pattern) and "*" not in pattern else matching(stem, self.names())
            found += [self.require(name, advice=advice) for name in several or [pattern]]
        return evolve(found[0], parts=list({part.label: part for table in found for part in table.parts}.values()))

    def require(self, *names: str, advice: str = "") -> Table:
        if (table := self.find(*names, advice=advice)) is None:
            shown = textwrap.shorten(listed(self.names()), 500, placeholder=" ...")
            raise DataError(
                f"{self.label} has no table {names[0]!r}. It holds: {shown or 'no tables'}. "
                + (advice or "Add the table, or check --data and --source.")
            )
        return table


def open_tables(
    location: Location | Path,
    context: Context,
    *,
    source: str,
    schema: str | None = None,
    dates: DateOrder | None = None,
    decimal: DecimalMark = "auto",
    schema_flag: str | None = None,
) -> Tables:
    """Messages name the options `--SOURCE.schema` and, if `dates` is given, `--SOURCE.dates` and `--SOURCE.decimal`."""
    location = location if isinstance(location, Mapping) else str(location)
    catalog, schema_flag = _open(location), schema_flag or f"--{source}.schema"
    if isinstance(catalog, Postgres | DuckDb | Sqlite):
        catalog = Schemas(list_tables(catalog), schema, schema_flag)
    elif schema is not None:
        raise OptionError(f"{schema_flag} applies to a database, and {redact(location)} is none. Leave it out.")
    settings = Settings(source, dates or "auto", decimal, settable=dates is not None)
    return Tables(redact(location), catalog, settings, context, Ledger(catalog.contents()))


def open_file(path: Path | str, context: Context | None = None) -> Table:
    """One CSV, Parquet or Excel file as a table."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise DataError(f"{path} is {'a folder' if path.is_dir() else 'missing'}. Give a CSV, Parquet or Excel file.")
    return Table(path.name, [part_of(Stored(path))], Settings(), context or Context(), Ledger())


def read_file(
    path: Path | str, columns: Mapping[str, Column], context: Context | None = None, *, keep_gaps: bool = False
) -> Iterator[pl.DataFrame]:
    """Batches of one file's columns; see `Table.batches`. For all of it, use `open_file(path).read(columns)`."""
    return open_file(path, context).batches(columns, keep_gaps=keep_gaps)


def _open(location: Location) -> Catalog | Postgres | DuckDb | Sqlite:
    if isinstance(location, Mapping):
        return Named({name: Frame.of(name, frame) for name, frame in location.items()})
    if POSTGRES_URL.match(location):
        return Postgres(POSTGRES_URL.sub("postgresql://", location))
    path = Path(location).expanduser()
    try:
        if location and path.is_dir():
            files, archives = files_in_folder(path), list(path.glob("*.zip"))
            return _among(files_in_zip(archives[0]) if not tables_among(files) and len(archives) == 1 else files)
        with path.open("rb") as file:
            start = file.read(16)
    except OSError as error:
        reason = "does not exist" if isinstance(error, FileNotFoundError) else f"cannot be opened ({error.strerror})"
        raise DataError(f"{redact(location) or '--data'} {reason}. Give {_KINDS}.") from None
    if EXCEL.search(path.name):
        return _sheets(Stored(path))
    if start.startswith(b"PK"):
        return _among(files_in_zip(path))
    if start.startswith(b"SQLite format 3"):
        return Sqlite(path)
    if start[8:12] == b"DUCK":
        return DuckDb(path)
    raise DataError(f"{path} is not a set of tables. Give {_KINDS}.")


def _among(files: dict[PurePosixPath, Stored]) -> Catalog:
    only = list(tables_among(files).values())
    return _sheets(only[0]) if len(only) == 1 and EXCEL.search(only[0].name) else Files(files)


def _sheets(file: Stored) -> Catalog:
    return Named({name: Sheet(file, name) for name in sheet_names(file)})
