"""Which times can be true."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import TIME, Bools, Ints
from ehrflow_core.assemble.times import DAY, NO_TIME, column, ticks

IMPOSSIBLE = "date is a placeholder or outside the patient's life: read as no date"
_EARLIEST = datetime(1901, 1, 2)  # after the first day of Excel, SQL Server and MUMPS
# MIMIC's shifted dates lie between 2100 and 2215.
_REAL_UNTIL, _LATEST_REAL, _LATEST_SHIFTED = datetime(2050, 1, 1), datetime(2070, 1, 1), datetime(2300, 1, 1)
# Day zero of Excel for Mac, SAS and Unix, and usual ways to write "not yet". They may also be real days.
_FILLERS = [date(year, 1, 1) for year in (1904, 1960, 1970, 2050, 2100, 2200)]
_FILLERS += [date(year, 12, 31) for year in (2049, 2050, 2099, 2100, 2199)] + [date(2079, 6, 6)]
_BIRTH_FILLERS = [date(1753, 1, 1), date(1899, 12, 30), date(1899, 12, 31), date(1900, 1, 1)]
_AFTER_DEATH = timedelta(days=30)  # Results and bills come for a while.
_NEVER = ~NO_TIME


@frozen
class Calendar:
    """The placeholders of one data set."""

    latest: datetime
    fillers: tuple[date, ...]

    @classmethod
    def of(cls, patients: pl.DataFrame, encounters: pl.DataFrame | None, shared: bool) -> Calendar:
        """A filler is a real day if encounters lie around it. Data from before 2050 has nothing near 2100."""
        starts = pl.Series(dtype=TIME) if encounters is None else encounters["start"].cast(TIME)
        starts = starts.filter(starts.is_between(_EARLIEST, _LATEST_SHIFTED) & ~starts.dt.date().is_in(_FILLERS))
        usual = (starts if len(starts) else patients.select(column(patients, "birth", TIME)).to_series()).median()
        real = shared and isinstance(usual, datetime) and usual < _REAL_UNTIL
        days = starts.dt.date()
        surrounded = [day for day in _FILLERS if (days < day).any() and (days > day).any()]
        fillers = tuple(day for day in _FILLERS if day not in surrounded and (shared or day.year < 2000))
        return cls(_LATEST_REAL if real else _LATEST_SHIFTED, fillers)

    def real(self, time: pl.Expr) -> pl.Expr:
        """Null in place of a placeholder."""
        return pl.when(time.is_between(_EARLIEST, self.latest, "left"), ~time.dt.date().is_in(self.fillers)).then(time)

    def birth(self, time: pl.Expr) -> pl.Expr:
        """De-identified data moves births back by up to 300 years, and 1970-01-01 is a common one."""
        return pl.when(time.dt.year() >= 1700, time < self.latest, ~time.dt.date().is_in(_BIRTH_FILLERS)).then(time)


class Lives:
    """When each patient's records can be dated. The arrays have two spare entries, for `UNKNOWN` and `ABSENT`."""

    def __init__(self, patients: pl.DataFrame, calendar: Calendar) -> None:
        # Births are often given to the year only.
        first, last = patients.select(
            pl.max_horizontal(pl.col("birth").dt.truncate("1y"), _EARLIEST),
            pl.min_horizontal(pl.col("death") + _AFTER_DEATH, calendar.latest),
        )
        self._first, self._last = np.append(ticks(first), [NO_TIME] * 2), np.append(ticks(last), [_NEVER] * 2)
        self.end_of_calendar = ticks(pl.Series([calendar.latest]))[0]
        self._fillers = pl.Series(calendar.fillers, dtype=pl.Date).to_physical().to_numpy().astype(np.int64) * DAY

    def impossible(self, patients: Ints, times: Ints) -> Bools:
        wrong: Bools = (times < self._first.take(patients)) | (times > self._last.take(patients))
        if len(times):
            for filler in self._fillers[(self._fillers + DAY > times.min()) & (self._fillers <= times.max())]:
                wrong |= (times >= filler) & (times < filler + DAY)
        wrong &= times != NO_TIME
        return wrong
