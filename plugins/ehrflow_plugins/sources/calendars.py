"""What a data set's dates mean, where its format does not say."""

from datetime import datetime, timedelta

import polars as pl

from ehrflow_core import TIME

_DAY = 86_400 * 10**6
_FAR_FUTURE = datetime(2090, 1, 1)
# In MIMIC-IV, 19 results in 20 are stored within this many hours of the draw.
DRAW_TO_RESULT_HOURS = 6.0


def are_shifted(dataset_name: str, times: pl.Series) -> bool:
    """MIMIC, in any format, moves each patient by a private amount into the next century."""
    in_future = (times.cast(pl.Datetime("us")) > _FAR_FUTURE).sum()
    return "mimic" in dataset_name.lower() or in_future > times.count() / 2


def resulted(drawn: pl.Expr, delay: timedelta) -> pl.Expr:
    """When a lab's result is known. Midnight stands for a bare date, which is not over before its day is."""
    # In microseconds, which is several times faster than by the calendar.
    wait, bare = delay // timedelta(microseconds=1), drawn.to_physical() % _DAY == 0
    return (drawn.to_physical() + wait + bare.cast(pl.Int64) * max(_DAY - 10**6 - wait, 0)).cast(TIME)
