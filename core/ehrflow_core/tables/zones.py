"""Putting times that state a zone on one clock.

That clock is the commonest zone of the first table to state any. So data in one zone keeps its times as written, and
stays comparable with its bare dates.
"""

from collections import Counter
from collections.abc import Iterator
from datetime import time

import polars as pl

from ehrflow_core import TIME
from ehrflow_core.tables.conventions import Reading

ZONE = r"Z|UTC|GMT|[+-]\d\d(?::?\d\d)?"
_HOME = "time zone"  # a name, or minutes east of Greenwich


def from_named_zone(times: pl.Series, zone: str, reading: Reading) -> pl.Series:
    clock = times.dt.replace_time_zone(None).cast(TIME)
    if reading.settings.settled.get(_HOME, zone) == zone:
        if (clock.dt.time() != time()).any():
            reading.settings.settled[_HOME] = zone
        return clock
    return _at_home(clock, times.dt.convert_time_zone("UTC").dt.replace_time_zone(None).cast(TIME), reading)


def from_offsets(clock: pl.Series, zones: pl.Series, kind: type, reading: Reading) -> pl.Series:
    """`zones` holds `ZONE`s, or null."""
    if not (zones.is_not_null() & (clock.dt.time() != time())).any():
        return clock
    if _HOME not in reading.settings.settled:
        reading.settings.settled[_HOME] = reading.survey(kind, _commonest_offset)
    return _at_home(clock, pl.select(pl.lit(clock) - pl.duration(minutes=pl.lit(_minutes(zones)))).to_series(), reading)


def _at_home(clock: pl.Series, universal: pl.Series, reading: Reading) -> pl.Series:
    home = reading.settings.settled[_HOME]
    if isinstance(home, str):
        moved = pl.lit(universal).dt.replace_time_zone("UTC").dt.convert_time_zone(home).dt.replace_time_zone(None)
    else:
        moved = pl.lit(universal) + pl.duration(minutes=home)
    # Midnight stands for a bare date, which has no zone; and a real time must not come to look like one.
    moved += pl.duration(microseconds=(moved.dt.time() == time()).cast(pl.Int64))
    timed = pl.when(clock.dt.time() != time()).then(moved)
    return pl.select(timed.fill_null(clock)).to_series()


def _minutes(zones: pl.Series) -> pl.Series:
    digits = zones.str.replace_all(r"\D", "").str.pad_end(4, "0").cast(pl.Int64)
    return (digits // 100 * 60 + digits % 100) * (1 - 2 * zones.str.starts_with("-").cast(pl.Int64))


def _commonest_offset(columns: Iterator[pl.Series]) -> int:
    counts = Counter[int]()
    for cells in columns:
        timed = cells.filter(~cells.str.contains(r"[T\s]0?0:00(:00([.,]0+)?)?([^:.,\d]|$)"))
        zones = timed.str.extract(rf"(?i):\d\d(?:[.,]\d+)?\s*(?:[AP]M)?\s*({ZONE})\s*$").drop_nulls()
        counts.update(dict(_minutes(zones).value_counts().rows()))
    return max(sorted(counts), key=counts.__getitem__, default=0)
