"""When a date or a time counts as reached."""

import numpy as np
import polars as pl

from ehrflow_core import TIME, Ints

SECOND = 1_000_000
DAY = 86_400 * SECOND
LONGEST_LEAD = 366 * DAY  # Tests in the months before a planned stay are often filed under it.
NO_TIME = np.iinfo(np.int64).min


def column(frame: pl.DataFrame, name: str, dtype: pl.DataType | type[pl.DataType]) -> pl.Expr:
    """An optional column."""
    return (pl.col(name) if name in frame.columns else pl.repeat(None, pl.len())).cast(dtype).alias(name)


def reached(frame: pl.DataFrame, name: str, midnight_is_date: bool) -> pl.Expr:
    """An optional column of times, with bare dates moved to the end of their day."""
    time = column(frame, name, TIME)
    if not midnight_is_date and frame.schema.get(name) != pl.Date:
        return time
    ticks = time.to_physical()
    return (ticks + (ticks % DAY == 0).cast(pl.Int64) * (DAY - SECOND)).cast(TIME).alias(name)


def known_at(frame: pl.DataFrame, midnight_is_date: bool) -> pl.Expr:
    """When each row became known: as stated, but not before it happened; else when its time was reached."""
    unstated = reached(frame, "time", midnight_is_date)
    if "known_at" not in frame.columns:
        return unstated.alias("known_at")
    stated, time = reached(frame, "known_at", False), column(frame, "time", TIME)
    if frame["known_at"].has_nulls():
        stated = stated.fill_null(unstated)
    return pl.max_horizontal(stated, time).alias("known_at")


def ticks(times: pl.Series) -> Ints:
    """Microseconds, with `NO_TIME` for null."""
    return times.to_physical().fill_null(NO_TIME).to_numpy()


def by_patient(patients: Ints, times: Ints) -> Ints:
    """Numbers that sort by patient, then by second."""
    # 37 bits of seconds reach 2,000 years to either side of 1970, and leave room for 134 million patients.
    seconds = (times // SECOND + 2**36).clip(0, 2**37 - 1)
    keys: Ints = patients.astype(np.uint64) << np.uint64(37) | seconds.astype(np.uint64)
    return keys
