"""Outputs are private to their owner, appear whole or not at all, and replace nothing unless asked to."""

import fnmatch
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from ehrflow_core import OptionError


def check_folder(path: Path, *, overwrite: bool, owned: Collection[str]) -> None:
    """Refuse a folder that is in use. Even `overwrite` replaces only one whose entries all match `owned`."""
    if path.exists() and not path.is_dir():
        raise OptionError(f"{path} is a file. Name a folder for --out.")
    entries = sorted(entry.name for entry in path.iterdir()) if path.exists() else []
    if foreign := [name for name in entries if not any(fnmatch.fnmatch(name, pattern) for pattern in owned)]:
        raise OptionError(f"{path} holds {foreign[0]}, which this command does not write. Choose another --out.")
    if entries and not overwrite:
        raise OptionError(f"{path} holds an earlier result. Add --overwrite, or choose another --out.")
    if path.resolve() == Path.cwd():
        raise OptionError("--out is the current folder. Name a folder of its own, such as --out results.")
    _check_writable(path)


def check_table(path: Path, *, overwrite: bool) -> None:
    """Refuse a path that `write_table` would, before any work is spent."""
    if path.suffix.lower() not in (".csv", ".parquet") or path.is_dir():
        raise OptionError(f"--out {path} must be a file ending in .csv or .parquet.")
    if path.exists() and not overwrite:
        raise OptionError(f"{path} exists. Add --overwrite, or choose another --out.")
    _check_writable(path)


def _check_writable(path: Path) -> None:
    parent = next(parent for parent in path.resolve().parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise OptionError(f"Cannot write {path}: {parent} is not a writable folder. Choose another --out.")


@contextmanager
def _staging(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f".{path.name}.", dir=path.parent))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def new_folder(path: Path, *, overwrite: bool, owned: Collection[str]) -> Iterator[Path]:
    """Yield an empty folder that becomes `path` if the block ends well."""
    check_folder(path, overwrite=overwrite, owned=owned)
    path = path.resolve()
    with _staging(path) as staging:
        new, old = staging / "new", staging / "old"
        new.mkdir(mode=0o700)
        yield new
        for entry in new.rglob("*"):
            entry.chmod(0o700 if entry.is_dir() else 0o600)
        check_folder(path, overwrite=overwrite, owned=owned)
        try:
            if path.exists():
                path.rename(old)
            new.rename(path)
        finally:
            if old.exists() and not path.exists():
                old.rename(path)


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` if the block ends well."""
    with _staging(path) as staging:
        yield (draft := staging / path.name)
        draft.chmod(0o600)
        draft.replace(path)


def write_table(
    batches: Iterable[pl.DataFrame], path: Path, *, overwrite: bool, metadata: Mapping[str, str] | None = None
) -> int:
    """Write one or more batches as CSV or Parquet, by the path's ending, and return the number of rows."""
    check_table(path, overwrite=overwrite)
    with new_file(path) as draft:
        if path.suffix.lower() == ".csv":
            return _write_csv(batches, draft)
        return _write_parquet(batches, draft, metadata)


def _write_csv(batches: Iterable[pl.DataFrame], path: Path) -> int:
    rows = 0
    with path.open("wb") as file:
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


def _write_parquet(batches: Iterable[pl.DataFrame], path: Path, metadata: Mapping[str, str] | None) -> int:
    from itertools import chain

    from pyarrow import parquet

    rest = (batch.to_arrow() for batch in batches)
    first, rows = next(rest), 0
    with parquet.ParquetWriter(path, first.schema.with_metadata(metadata or {}), compression="zstd") as writer:
        for table in chain([first], rest):
            writer.write_table(table)
            rows += len(table)
    return rows
