"""The files of a MEDS data set."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from ehrflow_core import TIME, DataError

DATASET = "metadata/dataset.json"
CODES = "metadata/codes.parquet"
SPLITS = "metadata/subject_splits.parquet"
# What an export adds, so that nothing is lost.
IDENTIFIERS = "metadata/subject_identifiers.parquet"
PERIODS = "metadata/observation_periods.parquet"
SUBJECT_COLUMNS = "metadata/subject_columns.parquet"
ENCOUNTER_COLUMNS = "metadata/encounter_columns.parquet"
LINKS = "metadata/code_links.parquet"
# Columns of CODES that take a code apart again, if it ends in a unit or an answer.
QUALIFIERS = ("plain_code", "plain_name", "stated_unit", "answer", "answer_name")
METADATA = (DATASET, CODES, IDENTIFIERS, PERIODS, LINKS, SUBJECT_COLUMNS, ENCOUNTER_COLUMNS)

# Other names of a column. The earliest releases of 0.3 said patient_id.
_ALIASES = {
    "subject_id": ("patient_id",),
    "encounter_id": ("hadm_id", "visit_id", "visit_occurrence_id"),
    "table": ("omop_table", "table_name"),
    "unit": ("units", "valueuom"),
}
type Types = Mapping[str, Any]


def parquet_files(folder: Path) -> list[Path]:
    return _visible(folder, "*.parquet")


def _visible(folder: Path, pattern: str) -> list[Path]:
    """The files at any depth, less the hidden ones that tools leave behind."""
    paths = sorted(path for path in folder.rglob(pattern) if path.is_file())
    return [path for path in paths if not any(part.startswith((".", "__")) for part in path.relative_to(folder).parts)]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise DataError(f"{path} is not a valid MEDS file ({cause}). Copy or convert it again.") from error


def scan(path: Path, required: Types, optional: Types, *, rows: pl.Series | None = None) -> pl.LazyFrame:
    """The named columns that the file has, as the given types; a type of None leaves a column as it is.

    With `rows`, only the rows of these numbers are decoded.
    """
    table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    schema = table.collect_schema()
    if rows is not None:
        table = table.with_row_index("\0row").filter(pl.col("\0row").is_in(rows.implode()))
    present = {name.lower(): name for name in schema}
    columns = []
    for name, dtype in {**required, **optional}.items():
        found = next((present[alias] for alias in (name, *_ALIASES.get(name, ())) if alias in present), None)
        if found is None and name in required:
            raise DataError(f"{path} has no column {name}, which MEDS requires. It has: {', '.join(schema)}.")
        if found is not None:
            columns.append(_typed(pl.col(found), schema[found], dtype).alias(name))
    return table.select(columns)


def other_columns(path: Path, known: Collection[str]) -> dict[str, bool]:
    """The names of the rest, and whether each can be kept as text."""
    schema = {name.lower(): dtype for name, dtype in pl.read_parquet_schema(path).items()}
    taken = {next((alias for alias in (name, *_ALIASES.get(name, ())) if alias in schema), None) for name in known}
    return {name: not dtype.is_nested() and dtype != pl.Binary for name, dtype in schema.items() if name not in taken}


def other_files(root: Path, read: Collection[Path]) -> list[str]:
    """Those among the data and metadata that are not read."""
    known = {*read, splits_file(root), *(root / name for name in METADATA)}
    files = (path for name in ("data", "metadata") for path in _visible(root / name, "*"))
    return [path.relative_to(root).as_posix() for path in files if path not in known]


def _typed(column: pl.Expr, given: pl.DataType, wanted: Any) -> pl.Expr:
    if wanted == TIME and given.is_numeric():
        raise ValueError(f"{column.meta.output_name()} holds numbers, not timestamps")
    if isinstance(given, pl.Datetime) and given.time_zone:
        column = column.dt.replace_time_zone(None)
    if wanted is None:
        # pandas stores whole numbers with gaps as floats.
        return column.cast(pl.Int64) if given.is_float() else column
    return column.cast(wanted)


def read(path: Path, required: Types, optional: Types) -> pl.DataFrame:
    with reading(path):
        return scan(path, required, optional).collect()


def read_if_there(path: Path, required: Types, optional: Types | None = None) -> pl.DataFrame | None:
    return read(path, required, optional or {}) if path.is_file() else None


def read_dataset(folder: Path) -> dict[str, Any]:
    if not (path := folder / DATASET).is_file():
        return {}
    with reading(path):
        return dict(json.loads(path.read_bytes()) or {})


def splits_file(folder: Path) -> Path:
    return (
        folder / SPLITS
        if (folder / SPLITS).is_file()
        else next(folder.glob("metadata/*_splits.parquet"), folder / SPLITS)
    )


def read_descriptions(folder: Path) -> pl.DataFrame:
    """text, description, a `parent` in ICD if the code has one, and an export's QUALIFIERS."""
    columns: Types = {
        "description": pl.String,
        "parent_codes": pl.List(pl.String),
        **dict.fromkeys(QUALIFIERS, pl.String),
    }
    table = pl.DataFrame(schema={"code": pl.String, **columns})
    if (folder / CODES).is_file():
        table = pl.concat([table, read(folder / CODES, {"code": pl.String}, columns)], how="diagonal")
    parent = pl.col("parent_codes").list.filter(pl.element().str.starts_with("ICD")).list.first()
    table = table.select(*QUALIFIERS, text="code", description=pl.col("description").replace("", None), parent=parent)
    return table.group_by("text").min()
