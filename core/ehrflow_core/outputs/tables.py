"""Output files: private, whole or absent, and replaced only if they look like the same command's output."""

import io
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import polars as pl
from attrs import frozen

from ehrflow_core import OptionError
from ehrflow_core.outputs.claims import claimed


@frozen
class TableKind:
    """How to recognise a command's own table."""

    columns: tuple[str, ...]  # it has all of these
    vectors: bool = False  # its other columns, of which there are some, all hold floats
    records: bool = False  # a source could read it, so one that lies among the data may be an input

    def describes(self, path: Path) -> bool:
        try:
            scan = pl.scan_parquet if _is_parquet(path) else pl.scan_csv
            schema = scan(path, glob=False).collect_schema()
        except pl.exceptions.PolarsError, OSError:
            return False
        rest = [dtype for name, dtype in schema.items() if name not in self.columns]
        floats = bool(rest) and all(dtype.is_float() for dtype in rest)
        return set(self.columns) <= set(schema) and (floats or not self.vectors)


def check_table(path: Path, kind: TableKind | None = None, *, overwrite: bool) -> None:
    """Refuse a path that `write_table` would, before any work is spent."""
    if path.suffix.lower() not in (".csv", ".parquet") or path.is_dir():
        raise OptionError(f"--out {path} must be a file ending in .csv or .parquet.")
    with claimed(path) as held:
        if kind and path.exists() and path.stat().st_size:
            if kind.records and held.among_inputs:
                raise OptionError(f"--out {path} lies among the data, and may be part of it. Choose another --out.")
            if not kind.describes(path):
                raise OptionError(f"{path} is not a table that this command wrote. Move it, or choose another --out.")
    if path.exists() and not overwrite:
        raise OptionError(f"{path} exists. Add --overwrite, or choose another --out.")


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` if the block ends well."""
    with claimed(path) as held, held.drafts() as drafts:
        yield (draft := drafts / f"new{path.suffix}")
        draft.chmod(0o600)
        draft.replace(held.path)


def write_table(
    batches: Iterable[pl.DataFrame],
    path: Path,
    kind: TableKind | None = None,
    *,
    overwrite: bool,
    metadata: Mapping[str, str] | None = None,
) -> int:
    """Write one or more batches as CSV or Parquet, by the path's ending, and return the number of rows.

    Without a `kind`, only a table that has the same columns is replaced.
    """
    check_table(path, kind, overwrite=overwrite)
    with new_file(path) as draft:
        first = next(rest := iter(batches))
        check_table(path, kind or TableKind(tuple(first.columns)), overwrite=overwrite)
        if _is_parquet(path):
            return _write_parquet(first, rest, draft, metadata)
        with draft.open("wb") as file:
            return _write_csv(chain([first], rest), file)


def csv_text(table: pl.DataFrame) -> str:
    """The CSV that `write_table` would write."""
    _write_csv([table], file := io.BytesIO())
    return file.getvalue().decode()


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def _write_csv(batches: Iterable[pl.DataFrame], file: BinaryIO) -> int:
    rows = 0
    for number, batch in enumerate(batches):
        texts = [name for name, dtype in batch.schema.items() if dtype in (pl.String, pl.Categorical, pl.Enum)]
        safe = batch.with_columns(_as_text(pl.col(texts).cast(pl.String)))
        safe.columns = pl.select(_as_text(pl.lit(pl.Series(batch.columns)))).to_series().to_list()
        safe.write_csv(file, include_header=number == 0, datetime_format="%Y-%m-%d %H:%M:%S%.f")
        rows += len(batch)
    return rows


def _as_text(cells: pl.Expr) -> pl.Expr:
    """Put an apostrophe before what a spreadsheet would run as a formula. Negative identifiers stay as they are."""
    return cells.str.replace(r"(?s)^(\s*[=+@]|[\t\r]|\s*-.*[^\d.])", "'$1")


def _write_parquet(
    first: pl.DataFrame, rest: Iterable[pl.DataFrame], path: Path, metadata: Mapping[str, str] | None
) -> int:
    from pyarrow import parquet

    rows, schema = 0, first.clear().to_arrow().schema.with_metadata(metadata or {})
    with parquet.ParquetWriter(path, schema, compression="zstd") as writer:
        for batch in chain([first], rest):
            writer.write_table(batch.to_arrow())
            rows += len(batch)
    return rows
