"""Tables in PostgreSQL, DuckDB and SQLite, opened read-only and streamed as Arrow batches."""

import importlib
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, Protocol

import polars as pl
from attrs import field, frozen

from ehrflow_core import DataError
from ehrflow_core.tables.parts import RawBatches
from ehrflow_core.tables.secrets import password_in_authority, redact, scrub

POSTGRES_URL = re.compile(r"(?i)^postgres(ql)?(\+\w+)?://")
_NATIVE = re.compile(
    r"(?i)(smallint|integer|bigint|real|float|double( precision)?|date|text|varchar|timestamp( without time zone)?)"
)


class Database(Protocol):
    @property
    def label(self) -> str: ...

    @property
    def catalog(self) -> str:
        """A query for schema, table, column and type, in this order."""

    def query(self, sql: str, rows: int) -> AbstractContextManager[Any]:
        """An Arrow reader of the result."""

    def selector(self, column: str, declared: str) -> str:
        """How to select a quoted column of this type so that it arrives as a number, a time or text."""


def quote(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def _selector(column: str, declared: str) -> str:
    if _NATIVE.fullmatch(declared):
        return column
    return f"CAST({column} AS {'TIMESTAMP' if declared.lower().startswith('timestamp') else 'TEXT'})"


def _driver(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise DataError("Reading a database needs its driver. Install ehrflow with its `databases` extra.") from None


def _unreadable(label: str, reason: str, remedy: str) -> DataError:
    return DataError(f"{label} cannot be read: {' '.join(reason.split())[:400].rstrip('.')}. {remedy}")


@frozen
class Postgres:
    url: str = field(repr=False)
    selector = staticmethod(_selector)
    catalog = """
        SELECT nspname::text, relname::text, attname::text, format_type(atttypid, NULL)
        FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND attnum > 0 AND NOT attisdropped
            AND nspname !~ '^(pg_|information_schema$)'
        ORDER BY 1, 2, attnum"""

    @property
    def label(self) -> str:
        return redact(self.url)

    @contextmanager
    def query(self, sql: str, rows: int) -> Iterator[Any]:
        # The driver would take part of such a password for the host, and show it.
        if re.search(r"[@/\s]|%(?![0-9a-fA-F]{2})", password_in_authority(self.url)):
            raise DataError(
                f"The password for {self.label} holds @, /, % or a space. Percent-encode it (%40 for @), "
                "or leave it out of the URL and set PGPASSWORD."
            )
        driver = _driver("adbc_driver_postgresql.dbapi")
        try:
            with driver.connect(self.url) as connection, connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION READ ONLY")
                cursor.execute(sql)
                yield cursor.fetch_record_batch()
        except (driver.Error, OSError, ValueError) as error:
            remedy = "Check the URL, the password and this user's permissions."
            raise _unreadable(self.label, scrub(str(error), self.url), remedy) from None


@frozen
class DuckDb:
    path: Path
    selector = staticmethod(_selector)
    catalog = """
        SELECT table_schema, table_name, column_name, data_type FROM information_schema.columns
        WHERE table_catalog = current_database() ORDER BY 1, 2, ordinal_position"""

    @property
    def label(self) -> str:
        return str(self.path)

    @contextmanager
    def query(self, sql: str, rows: int) -> Iterator[Any]:
        duckdb = _driver("duckdb")
        try:
            with duckdb.connect(self.path, read_only=True, config={"autoinstall_known_extensions": False}) as database:
                yield database.sql(sql).to_arrow_reader(rows)
        except (duckdb.Error, OSError) as error:
            raise _unreadable(
                self.label, str(error), "Close any program that has it open, or export it again."
            ) from None


@frozen
class Sqlite:
    path: Path
    catalog = """
        SELECT 'main', m.name, c.name, c.type FROM sqlite_master m JOIN pragma_table_info(m.name) c
        WHERE m.type IN ('table', 'view') ORDER BY m.name, c.cid"""

    @property
    def label(self) -> str:
        return str(self.path)

    def selector(self, column: str, declared: str) -> str:
        # Any cell may be of any type, while the driver fixes a column's type by its first rows, even null ones.
        return f"coalesce(CAST({column} AS TEXT), '')"

    @contextmanager
    def query(self, sql: str, rows: int) -> Iterator[Any]:
        driver = _driver("adbc_driver_sqlite.dbapi")
        try:
            with driver.connect(f"{self.path.resolve().as_uri()}?mode=ro") as connection, connection.cursor() as cursor:
                cursor.adbc_statement.set_options(**{"adbc.sqlite.query.batch_rows": str(rows)})
                cursor.execute(sql)
                yield cursor.fetch_record_batch()
        except (driver.Error, OSError) as error:
            raise _unreadable(self.label, str(error), "Check that the file is whole, or export it again.") from None


@frozen
class DatabaseTable:
    database: Database
    schema: str
    name: str
    columns: list[tuple[str, str]]  # name and declared type

    @property
    def label(self) -> str:
        return f"{self.database.label}, table {self.schema}.{self.name}"

    def header(self, wanted: Collection[str]) -> list[str]:
        return [name for name, _ in self.columns]

    def batches(self, wanted: Collection[str], positions: Sequence[int], rows: int) -> RawBatches:
        chosen = ", ".join(
            f"{self.database.selector(quote(self.columns[at][0]), self.columns[at][1])} AS c{at}" for at in positions
        )
        first = 1
        with self.database.query(f"SELECT {chosen} FROM {quote(self.schema)}.{quote(self.name)}", rows) as reader:
            for batch in reader:
                yield first, pl.DataFrame(batch).with_columns(pl.col(pl.String).replace("", None))
                first += len(batch)


def list_tables(database: Database) -> list[DatabaseTable]:
    with database.query(database.catalog, 100_000) as reader:
        columns = pl.DataFrame(reader.read_all().rename_columns(["schema", "table", "column", "type"]))
    return [
        DatabaseTable(database, schema, name, [(row[2], row[3]) for row in rows])
        for (schema, name), rows in groupby(columns.iter_rows(), key=lambda row: row[:2])
    ]
