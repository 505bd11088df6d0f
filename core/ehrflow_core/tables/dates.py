"""Dates and times, as people and programs write them."""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from ehrflow_core import TIME
from ehrflow_core.tables.columns import MISSING_VALUE, Column, mend, trimmed
from ehrflow_core.tables.conventions import Reading, refuse
from ehrflow_core.tables.zones import ZONE, from_named_zone, from_offsets

_QUICK_FORMATS = {10: "%Y-%m-%d", 16: "%Y-%m-%d %H:%M", 19: "%Y-%m-%d %H:%M:%S"}  # by length
_PARTS = (
    r"(?i)^(?<date>.+?)"
    r"(?:[T\s,:]+(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,](?<fraction>\d+))?)?"
    rf"\s*(?<half>[AP]M)?\s*(?<zone>{ZONE})?)?$"
)
_NAMED_FORMATS = ["%Y-%m-%d", "%Y%m%d", "%d-%B-%Y", "%B-%d-%Y", "%d%b%Y", "%Y-%B-%d"]
_ORDERS = {"day-first": "%d-%m-%Y", "month-first": "%m-%d-%Y"}
_OVER_12 = "(1[3-9]|2[0-9]|3[01])"
_EVIDENCE = {
    "day-first": rf"^{_OVER_12}[-/. ]+\d\d?[-/. ]+\d{{4}}",
    "month-first": rf"^\d\d?[-/. ]+{_OVER_12}[-/. ]+\d{{4}}",
}
_NUMERIC = r"^\d\d?[-/. ]+\d\d?[-/. ]+\d{4}"
_LEAST_TELLING = 0.1
_SWAPPED = (
    "is text among real dates, none of which has a day over 12: a spreadsheet has swapped their day and month. "
    "Use the file as it was exported, or import its dates as text."
)
_YEAR_1000 = -970 * 31_556_952 * 10**6  # in microseconds
_ISO = "Write dates like 2024-01-31 or 2024-01-31 14:30:00."


class Time(Column):
    """A date, which comes as midnight, or a time. Times in different zones are put on one clock."""

    dtype = TIME
    hint = "timestamp[us]"

    def parse(self, cells: pl.Series, reading: Reading) -> pl.Series:
        if isinstance(cells.dtype, pl.Datetime):
            zone = cells.dtype.time_zone
            return from_named_zone(cells, zone, reading) if zone else cells.cast(TIME)
        if cells.dtype == pl.Date or cells.null_count() == len(cells):
            return cells.cast(pl.Date).cast(TIME)
        cells = cells.cast(pl.String)
        layout = _QUICK_FORMATS.get(len(cells.first(ignore_nulls=True)), "%Y-%m-%d")  # type: ignore[arg-type]
        quick = cells.str.to_datetime(layout, time_unit="us", strict=False, cache=False)
        if quick.null_count() < len(quick) and quick.to_physical().min() < _YEAR_1000:  # type: ignore[operator]
            quick = quick.set(quick.to_physical() < _YEAR_1000, None)  # 31-01-24 is not in the year 31.
        times = mend(cells, quick, lambda hard: _parse_carefully(hard, cells, reading))
        if times.null_count() > cells.null_count():
            _explain(trimmed(cells, MISSING_VALUE), times, reading)
        return times


def _parse_carefully(hard: pl.Series, cells: pl.Series, reading: Reading) -> pl.Series:
    parts = hard.str.normalize("NFKC").str.strip_chars().str.extract_groups(_PARTS).struct.unnest()
    text = pl.col("date").str.replace_all(r"[-/.,\s]+", "-").str.replace(r"^(\d{8})-0$", "${1}")
    parts = parts.with_columns(text, pl.col("hour", "minute", "second").cast(pl.Int64, strict=False))

    def read(layout: str) -> pl.Expr:
        full = r"^\d{8}$" if layout == "%Y%m%d" else r"^\d{4}-" if layout.startswith("%Y") else r"\D\d{4}$"
        return pl.when(pl.col("date").str.contains(full)).then(pl.col("date").str.to_date(layout, strict=False))

    readings = parts.select(**{order: read(layout) for order, layout in _ORDERS.items()})
    day_first, month_first = readings
    numeric = day_first.set(day_first.ne_missing(month_first), None)
    if day_first.ne_missing(month_first).any():
        surveyed, swapped = reading.survey(Time, _survey)
        refuse(cells, cells.is_in(hard.implode()) & cells.str.contains(_NUMERIC) & (cells.name in swapped), _SWAPPED)
        order = surveyed if reading.settings.dates == "auto" else reading.settings.dates
        if order is None:
            remedy = reading.remedy("dates", list(_ORDERS), _ISO)
            unsure = hard.filter((day_first != month_first).fill_null(False))
            refuse(cells, cells.is_in(unsure.implode()), f"can be read day first or month first. {remedy}")
        numeric = readings[order] if order else day_first.fill_null(month_first)

    half, hour = pl.col("half").str.to_uppercase(), pl.col("hour")
    hour = pl.when(half.is_null()).then(hour).when(hour <= 12).then(hour % 12 + (half == "PM") * 12).otherwise(99)
    clock = [value.fill_null(0) for value in (hour, pl.col("minute"), pl.col("second"))]
    fraction = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64, strict=False).fill_null(0)
    day = pl.coalesce(*map(read, _NAMED_FORMATS), numeric).cast(TIME)
    time = day + pl.duration(hours=clock[0], minutes=clock[1], seconds=clock[2], microseconds=fraction)
    times = parts.select(pl.when(clock[0] < 24, clock[1] < 60, clock[2] < 60).then(time)).to_series()
    return from_offsets(times, parts["zone"], Time, reading).fill_null(_seconds_since_1970(hard))


def _seconds_since_1970(text: pl.Series) -> pl.Series:
    """As SQLite and R store them. Only whole days, and numbers too long for any other reading, are taken so."""
    seconds = text.str.extract(r"^(-?\d{1,10})(?:\.0+)?$").cast(pl.Int64)
    hourly = text.str.contains(r"^(19|20)\d\d(0\d|1[0-2])[0-3]\d[0-2]\d$")  # 2024013114
    sure = (seconds % 86_400 == 0) | (seconds.abs() >= 10**8) & ~hourly
    return (seconds.set(~sure.fill_null(False), None) * 10**6).cast(TIME)


def _survey(columns: Iterator[pl.Series]) -> tuple[str | None, set[str]]:
    """The order that a table's dates show, if any; and the columns in which a spreadsheet swapped day and month."""
    days: defaultdict[str, set[str]] = defaultdict(set)
    for cells in columns:
        days[cells.name].update(cells.str.extract(r"^\s*(\d+[-/. ]+\d+[-/. ]+\d{1,4})").unique().drop_nulls())
    swapped = {name for name, found in days.items() if _are_swapped(pl.Series(list(found), dtype=pl.String))}
    every = pl.Series(list(set().union(*days.values())), dtype=pl.String)
    telling = {order: count for order, shape in _EVIDENCE.items() if (count := every.str.contains(shape).sum())}
    # Over half of all days tell the order. Where hardly any do, those few are likelier to be slips.
    enough = len(telling) == 1 and _LEAST_TELLING * int(every.str.contains(_NUMERIC).sum()) <= max(telling.values())
    return next(iter(telling)) if enough else None, swapped


def _are_swapped(days: pl.Series) -> bool:
    """Set to the other order, a spreadsheet makes real dates of the days up to 12, and leaves the rest as text."""
    real, text = (days.filter(days.str.contains(shape)) for shape in (r"^\d{4}-", _NUMERIC))
    early = real.str.contains(r"-(0\d|1[0-2])$")
    return len(real) >= 3 and early.all() and text.str.contains("|".join(_EVIDENCE.values())).all()


def _explain(text: pl.Series, times: pl.Series, reading: Reading) -> None:
    unread = times.is_null() & text.is_not_null()
    serial = text.str.contains(r"^\d{5}([.,]\d+)?$")
    refuse(text, unread & serial, f"looks like a spreadsheet's day number. Format the column as dates. {_ISO}")
    short = text.str.contains(r"^\d\d?[-/. ]\w{1,3}[-/. ]\d\d(\s|$)")
    refuse(text, unread & short, f"has a two-digit year, whose century is unknown. {_ISO}")
    order = "" if reading.settings.dates == "auto" else f" ({reading.settings.dates})"
    refuse(text, unread, f"is not a date{order}. Correct or empty the cell. {_ISO}")
