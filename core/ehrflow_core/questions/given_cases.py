"""The user's own cases: a table of cutoffs with optional splits and labels, or a folder of MEDS labels."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl
from attrs import evolve

from ehrflow_core import GIVEN_LABELS, TIME, Context, DataError, Records, Tally, end_of_day
from ehrflow_core.tables import (
    UNREAD_TABLES,
    Identifier,
    Table,
    Tallies,
    Text,
    Time,
    column_name,
    open_file,
    open_tables,
)

_SPLITS = {
    **dict.fromkeys(["train", "training", "development", "derivation"], "train"),
    **dict.fromkeys(["tuning", "tune", "val", "valid", "validation", "dev"], "tuning"),
    **dict.fromkeys(["held_out", "heldout", "holdout", "hold_out", "test", "testing"], "held_out"),
}
_TRUTHS = {
    **dict.fromkeys(["1", "1.0", "1,0", "true", "t", "yes", "y"], True),
    **dict.fromkeys(["0", "0.0", "0,0", "false", "f", "no", "n"], False),
}
_SHARD = re.compile(rf"(shard|part|split)?[_=-]?\d+|shard.*|data|labels|{'|'.join(_SPLITS)}")
_MOST_UNKNOWN = 0.2


def with_cases(records: Records, given: Any, context: Context) -> tuple[Records, pl.DataFrame]:
    """The records with the labels and splits of `given`, a path or a frame; and `Question.cases`."""
    where = f"--cases {given}" if isinstance(given, Path) else "The cases"
    if isinstance(given, Path) and (given.is_dir() or _is_meds(given)):
        rows = read_meds_labels(given, "--cases")
    else:
        table = (
            open_file(given, context)
            if isinstance(given, Path)
            else open_tables({"cases": given}, context, source="cases").require("cases")
        )
        rows = _read_table(table, where)
    numbers = pl.int_range(len(records.patients), dtype=pl.Int32, eager=True)
    patient = pl.col("patient_id").replace_strict(records.patients["patient_id"], numbers, default=None)
    rows = rows.with_columns(patient=patient.cast(pl.Int32))
    total, unknown = (
        frame.n_unique(["patient_id", "cutoff"]) for frame in (rows, rows.filter(pl.col("patient").is_null()))
    )
    if not total or unknown > _MOST_UNKNOWN * total:
        raise DataError(
            f"{where}: {unknown:,} of {total:,} cases name a patient who is not in the data. Check that the two belong "
            "together, and spell identifiers alike, with the same leading zeros."
        )
    rows, tally = rows.drop_nulls("patient"), Tallies()
    tally.add("cases", "left out", "patient is not in the patients table", unknown)
    tasks = rows["task"].n_unique() if "task" in rows.columns else 1
    tally.add("cases", "left out", "repeats another row", (len(rows) - rows.n_unique()) // tasks)
    if "task" in rows.columns:
        labelled = rows.drop_nulls("label").n_unique(["patient", "cutoff"])
        tally.add("cases", "left out", "has no label", total - unknown - labelled)
    records = evolve(records, tally=(*_without_unread(records.tally, given), *tally))
    if "task" in rows.columns:
        if records.labels is not None:
            raise DataError(f"{where} has labels, and so has the source. Give only one of them.")
        records = evolve(records, labels=rows.select(GIVEN_LABELS.names()).drop_nulls())
    cases = rows.select("patient", "cutoff", *{"split"} & set(rows.columns)).unique().sort("patient", "cutoff")
    if "split" in cases.columns:
        splits = cases.select("patient", "split").unique()
        if twice := splits["patient"].is_duplicated().sum() // 2:
            raise DataError(f"{where} puts {twice:,} patient(s) in two splits. Keep each in one, or use --test-from.")
        column = pl.repeat(None, len(numbers), dtype=pl.String, eager=True).scatter(splits["patient"], splits["split"])
        records = evolve(records, patients=records.patients.with_columns(split=column))
    return records, cases


def _without_unread(tally: Iterable[Tally], given: Any) -> Iterator[Tally]:
    """A file of cases among the source's tables has now been read."""
    for row in tally:
        what, _, listed = row.reason.partition(": ")
        names = listed.split(", ")
        own = [name for name in names if isinstance(given, Path) and Path(name).name == given.name]
        if (row.table, row.action) != (UNREAD_TABLES, "unread") or not own:
            yield row
        elif others := [name for name in names if name not in own]:
            yield Tally(row.table, row.action, f"{what}: {', '.join(others)}", row.rows - len(own))


def _read_table(table: Table, where: str) -> pl.DataFrame:
    columns = {
        "patient_id": Identifier("patient_id", "subject_id", "person_id"),
        "cutoff": Time("cutoff", "prediction_time", "index_date"),
    }
    rows = table.read(columns | ({"split": Text("split")} if table.has("split") else {}), others=True)
    for name in rows.columns:
        if name != "others" and (empty := rows[name].null_count()):
            raise DataError(f"{where} has {empty:,} row(s) with no {name}. Complete or remove them.")
    if (rows["cutoff"] == rows["cutoff"].dt.truncate("1d")).all():  # A column of bare dates.
        rows = rows.with_columns(end_of_day(pl.col("cutoff")).alias("cutoff"))
    if "split" in rows.columns:
        rows = rows.with_columns(_words(pl.col("split")).replace_strict(_SPLITS, default=None, return_dtype=pl.String))
        if strange := rows["split"].null_count():
            raise DataError(f"{where} has {strange:,} row(s) whose split is not train, tuning or test. Correct them.")
    if "others" not in rows.columns or not rows["others"].struct.fields:
        return rows.drop("others", strict=False)
    labelled, written = [], {column_name(name): name for name in table.header(columns)}
    for cells in rows["others"].struct.unnest():
        label = pl.select(
            _words(pl.lit(cells)).replace_strict(_TRUTHS, default=None, return_dtype=pl.Boolean)
        ).to_series()
        if label.null_count() > cells.null_count() or label.is_null().all():
            raise DataError(f"{where}: the column {cells.name} is taken for an outcome, but is not 0 or 1. Remove it.")
        labelled.append(rows.drop("others").with_columns(task=pl.lit(written.get(cells.name, cells.name)), label=label))
    return pl.concat(labelled)


def _words(cells: pl.Expr) -> pl.Expr:
    return cells.str.strip_chars().str.to_lowercase().str.replace_all("[ -]", "_")


def _is_meds(path: Path) -> bool:
    try:
        return "boolean_value" in pl.read_parquet_schema(path)
    except pl.exceptions.PolarsError, OSError:
        return False


def read_meds_labels(path: Path, flag: str) -> pl.DataFrame:
    """patient_id, cutoff, task and label. A task is a folder, less the subfolders that only name a split or a shard."""
    files = [path] if path.is_file() else sorted(path.rglob("*.parquet"))
    tasks = []
    for file in files:
        folders = [] if file == path else list(file.parent.relative_to(path).parts)
        if any(part.startswith(".") for part in (*folders, file.name)):
            continue
        while folders and _SHARD.fullmatch(folders[-1]):
            folders.pop()
        try:
            rows = pl.read_parquet(file)
            if len(rows) and ("boolean_value" not in rows.columns or rows["boolean_value"].is_null().all()):
                raise DataError(
                    f"{file} has no boolean_value. ehrflow predicts yes-or-no labels only: convert the task."
                )
            if len(rows):
                tasks.append(
                    rows.select(
                        patient_id=pl.col("subject_id").cast(pl.String),
                        cutoff=pl.col("prediction_time").cast(TIME),
                        task=pl.lit("/".join(folders) or path.resolve().stem),
                        label=pl.col("boolean_value").cast(pl.Boolean),
                    )
                )
        except pl.exceptions.PolarsError:
            raise DataError(
                f"{file} is not a MEDS label file, with subject_id and prediction_time. Check {flag}."
            ) from None
    if not tasks:
        raise DataError(f"{flag} {path} holds no labels. Name a folder of MEDS label files (.parquet).")
    if (rows := pl.concat(tasks))["cutoff"].has_nulls():
        raise DataError(f"{flag} {path} has labels with no prediction_time. Complete or remove them.")
    return rows
