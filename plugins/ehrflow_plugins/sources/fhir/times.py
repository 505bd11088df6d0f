"""FHIR's dates: a year, a month, a day, or a time with its offset from UTC."""

import polars as pl

from ehrflow_core import TIME, DataError, end_of_day
from ehrflow_plugins.sources.fhir.files import Export

PERIOD = pl.Struct({"start": pl.String, "end": pl.String})
_VALID = r"^\d{4}(-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?)?)?$"


def read_times(rows: pl.DataFrame, export: Export, *names: str, earliest: bool = False) -> pl.DataFrame:
    """Turn these columns of text into a `clock` time as written and its `offset` in minutes.

    A date has no offset, and neither has midnight, which is filler. A year or a month is its last day, unless
    `earliest`.
    """
    for name in names:
        text = pl.col(name).replace("", None)
        if rows[name].null_count() == len(rows):
            rows = rows.with_columns(pl.struct(clock=pl.lit(None, TIME), offset=pl.lit(None, pl.Int16)).alias(name))
            continue
        written = text.str.replace(r"(Z|[+-]\d\d:?\d\d)$", "").str.replace(" ", "T").str.replace(r":60(\.\d+)?$", ":59")
        size = pl.col("written").str.len_bytes()
        filled = pl.col("written") + pl.lit("0000-01-01T00:00:00").str.slice(size)
        zone = text.str.tail(6).str.extract_groups(r"(?<sign>[+-])(?<hours>\d\d):?(?<minutes>\d\d)$").struct
        minutes = zone["hours"].cast(pl.Int16) * 60 + zone["minutes"].cast(pl.Int16)
        parts = rows.select(
            written=written,
            valid=text.str.contains(_VALID),
            offset=pl.when(text.str.ends_with("Z")).then(0).when(zone["sign"] == "-").then(-minutes).otherwise(minutes),
        ).with_columns(clock=filled.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", strict=False))
        clock = pl.col("clock")
        if len(wrong := rows.filter(parts.select(~pl.col("valid") | (size > 0) & clock.is_null()).to_series())):
            raise DataError(
                f"{export.where(wrong.row(0, named=True))} has a date that FHIR does not allow. "
                "Write dates like 2024, 2024-01, 2024-01-31 or 2024-01-31T14:30:00-05:00."
            )
        if not earliest and parts.select((size < 10).any()).item():
            last_month = pl.when(size == 4).then(clock.dt.offset_by("11mo")).otherwise(clock)
            clock = pl.when(size < 10).then(last_month.dt.month_end()).otherwise(clock)
        offset = pl.when(clock.dt.time() != pl.time(0)).then("offset").cast(pl.Int16)
        rows = rows.with_columns(parts.select(pl.struct(clock=clock, offset=offset).alias(name)))
    return rows


def usual_offset(*candidates: pl.Series) -> int:
    """The commonest offset in the first of these columns that has any: the hospital's own clock."""
    found = (column.struct["offset"].drop_nulls().mode().sort() for column in candidates)
    return next((int(offsets[-1]) for offsets in found if len(offsets)), 0)


def on_clock(name: str, offset: int) -> pl.Expr:
    """The time on the clock with this offset. A date comes as its midnight."""
    time = pl.col(name).struct
    return (time["clock"] + pl.duration(minutes=(offset - time["offset"].cast(pl.Int64)).fill_null(0))).alias(name)


def reached(name: str, offset: int) -> pl.Expr:
    """The same, but a date is reached at its end."""
    clock = pl.col(name).struct["clock"]
    return pl.when(clock.dt.time() == pl.time(0)).then(end_of_day(clock)).otherwise(on_clock(name, offset)).alias(name)
