"""The table of patients."""

import polars as pl

from ehrflow_core import TIME, DataError
from ehrflow_core.assemble.times import column, reached, unless_never
from ehrflow_core.tables import Tallies

NO_PATIENT = "patient is not in the patients table"
_SEXES = {
    **dict.fromkeys(["f", "female", "w", "woman", "feminine"], "female"),
    **dict.fromkeys(["m", "male", "man", "masculine"], "male"),
}


def tidy_patients(given: pl.DataFrame, tallies: Tallies, midnight_is_date: bool) -> pl.DataFrame:
    patients = given.select(
        pl.col("patient_id").cast(pl.String),
        column(given, "birth", TIME),
        column(given, "sex", pl.String).str.strip_chars().str.to_lowercase(),
        column(given, "race", pl.String),
        unless_never(reached(given, "death", midnight_is_date)),
        column(given, "split", pl.String),
    )
    patients = tallies.leave_out(patients, pl.col("patient_id").is_null(), "patients", "no patient identifier")
    sex = pl.col("sex").replace_strict(_SEXES, default=None, return_dtype=pl.String)
    unknown = pl.col("sex").is_not_null() & sex.is_null()
    tallies.count(patients, unknown, "patients", "adjusted", "sex is neither female nor male: left empty")
    # A filler such as 1900-01-01 would put the patient's whole record after their death.
    unborn = (pl.col("death").dt.year() < pl.col("birth").dt.year()).fill_null(False)
    tallies.count(patients, unborn, "patients", "adjusted", "death precedes birth: left empty")
    patients = patients.with_columns(sex, death=pl.when(~unborn).then("death"))
    return one_row_each(patients, ["patient_id"], "patients", tallies).sort("patient_id")


def one_row_each(frame: pl.DataFrame, key: list[str], table: str, tallies: Tallies) -> pl.DataFrame:
    """Merge rows with one key. They may fill each other's gaps, but not disagree."""
    if frame.n_unique(key) == len(frame):
        return frame
    values = pl.exclude(key).drop_nulls()
    spread = frame.group_by(key).agg(values.n_unique()).sort(key)
    for name in spread.drop(key).columns:
        if len(conflicts := spread.filter(pl.col(name) > 1)):
            raise DataError(
                f"The {table} table lists {key[-1]} {conflicts[key[-1]][0]!r} more than once, with different values "
                f"for {name} ({len(conflicts):,} such identifiers). Keep one row for each."
            )
    tallies.add(table, "left out", "repeats another row", len(frame) - len(spread))
    return frame.group_by(key).agg(values.first()).select(frame.columns)


def with_patients(frame: pl.DataFrame, rows: pl.Series, table: str, tallies: Tallies) -> pl.DataFrame:
    """Add the column `patient`, leaving out the rows that have none."""
    return tallies.leave_out(frame.with_columns(patient=rows), pl.col("patient") < 0, table, NO_PATIENT)
