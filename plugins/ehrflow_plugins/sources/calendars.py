"""Whether dates can be compared between patients."""

from datetime import datetime

import polars as pl

_FAR_FUTURE = datetime(2090, 1, 1)


def are_shifted(dataset_name: str, times: pl.Series) -> bool:
    """MIMIC, in any format, moves each patient by a private amount into the next century."""
    in_future = (times.cast(pl.Datetime("us")) > _FAR_FUTURE).sum()
    return "mimic" in dataset_name.lower() or in_future > times.count() / 2
