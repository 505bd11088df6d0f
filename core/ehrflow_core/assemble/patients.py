"""The table of patients."""

import polars as pl

from ehrflow_core import TIME, DataError
from ehrflow_core.assemble.calendar import Calendar
from ehrflow_core.assemble.identifiers import Index
from ehrflow_core.assemble.loose_text import one_spelling
from ehrflow_core.assemble.times import column, reached
from ehrflow_core.tables import Tallies, column_name

NO_PATIENT = "patient is not in the patients table"
_SEXES = {
    **dict.fromkeys(["f", "female", "w", "woman", "feminine"], "female"),
    **dict.fromkeys(["m", "male", "man", "masculine"], "male"),
}


def tidy_patients(given: pl.DataFrame, calendar: Calendar, tallies: Tallies, midnight_is_date: bool) -> pl.DataFrame:
    patients = given.select(
        pl.col("patient_id").cast(pl.String),
        column(given, "birth", TIME),
        column(given, "sex", pl.String).str.strip_chars().str.to_lowercase(),
        column(given, "race", pl.String),
        reached(given, "death", midnight_is_date),
        column(given, "split", pl.String),
        *others_of(given),
    )
    patients = tallies.leave_out(patients, pl.col("patient_id").is_null(), "patients", "no patient identifier")
    sex = pl.col("sex").replace_strict(_SEXES, default=None, return_dtype=pl.String)
    unknown = pl.col("sex").is_not_null() & sex.is_null()
    tallies.count(patients, unknown, "patients", "adjusted", "sex is neither female nor male: left empty")
    for name, real in (("birth", calendar.birth(pl.col("birth"))), ("death", calendar.real(pl.col("death")))):
        filler = pl.col(name).is_not_null() & real.is_null()
        tallies.count(patients, filler, "patients", "adjusted", f"date of {name} is a placeholder: left empty")
        patients = patients.with_columns(real)
    race = one_spelling(patients["race"])
    tallies.add(
        "patients", "adjusted", "race differs from another in case alone: merged", (race != patients["race"]).sum()
    )
    patients = patients.with_columns(sex, race)
    return one_row_each(patients, ["patient_id"], "patients", tallies).sort("patient_id")


def without_early_deaths(patients: pl.DataFrame, tallies: Tallies) -> pl.DataFrame:
    """Such a date would put the patient's whole record after their death."""
    unborn = (pl.col("death").dt.year() < pl.col("birth").dt.year()).fill_null(False)
    tallies.count(patients, unborn, "patients", "adjusted", "death precedes birth: left empty")
    return patients.with_columns(death=pl.when(~unborn).then("death"))


def without_late_births(
    patients: pl.DataFrame, encounters: pl.DataFrame, index: Index, calendar: Calendar, tallies: Tallies
) -> pl.DataFrame:
    """A birth after all of a patient's encounters is itself the wrong date, as when 45 is read as 2045."""
    starts = encounters.select(calendar.real(pl.col("start").cast(TIME)), patient=index.find(encounters["patient_id"]))
    last = starts.filter(pl.col("patient") >= 0).group_by("patient").max()
    late = last.filter(last["start"].dt.year() < patients["birth"].dt.year().gather(last["patient"]))["patient"]
    tallies.add("patients", "adjusted", "date of birth follows every encounter: left empty", len(late))
    return patients.with_columns(patients["birth"].clone().scatter(late, None)) if len(late) else patients


def one_row_each(frame: pl.DataFrame, key: list[str], table: str, tallies: Tallies) -> pl.DataFrame:
    """Merge rows with one key. They may fill each other's gaps, but not disagree."""
    if frame.n_unique(key) == len(frame):
        return frame
    if "others" in frame.columns:
        return _with_agreed_others(one_row_each(frame.drop("others"), key, table, tallies), frame, key, table, tallies)
    values = pl.exclude(key).drop_nulls()
    spread = frame.group_by(key).agg(values.n_unique()).sort(key)
    for name in spread.drop(key).columns:
        if len(conflicts := spread.filter(pl.col(name) > 1)):
            rivals = frame.with_row_index("entry", 1).join(conflicts.head(1), on=key, how="semi").drop_nulls(name)
            first, second = rivals.group_by(name).agg(pl.min("entry"))["entry"].sort()[:2]
            raise DataError(
                f"The {table} table lists one {key[-1]} more than once, with different values for {name}: see its "
                f"entries {first:,} and {second:,} ({len(conflicts):,} such identifiers). Keep one row for each."
            )
    tallies.add(table, "left out", "repeats another row", len(frame) - len(spread))
    return frame.group_by(key).agg(values.first()).select(frame.columns)


def _with_agreed_others(
    merged: pl.DataFrame, given: pl.DataFrame, key: list[str], table: str, tallies: Tallies
) -> pl.DataFrame:
    """Nothing needs these columns, so a disagreement only leaves the value empty."""
    values = [pl.col("others").struct.field(name).drop_nulls() for name in given["others"].struct.fields]
    agreed = given.group_by(key).agg(
        others=pl.struct(pl.when(value.n_unique() == 1).then(value.first()) for value in values),
        differ=pl.any_horizontal(value.n_unique() > 1 for value in values),
    )
    tallies.count(agreed, pl.col("differ"), table, "adjusted", "repeated rows differ in an extra column: left empty")
    return merged.join(agreed.drop("differ"), on=key)


def others_of(given: pl.DataFrame) -> list[pl.Expr]:
    """The struct of the source's other columns, as text, if there is one."""
    if "others" not in given.columns:
        return []
    field = pl.col("others").struct.field
    fields = (field(name).cast(pl.String).alias(column_name(name)) for name in given["others"].struct.fields)
    return [pl.struct(fields).alias("others")]


def split_others(frame: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    if "others" not in frame.columns:
        return frame, pl.DataFrame()
    return frame.drop("others"), pl.DataFrame([one_spelling(cells) for cells in frame["others"].struct.unnest()])


def with_patients(frame: pl.DataFrame, rows: pl.Series, table: str, tallies: Tallies) -> pl.DataFrame:
    """Add the column `patient`, leaving out the rows that have none."""
    return tallies.leave_out(frame.with_columns(patient=rows), pl.col("patient") < 0, table, NO_PATIENT)
