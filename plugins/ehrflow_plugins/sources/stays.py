"""Telling a stay in hospital from a visit, by an encounter's type."""

import polars as pl

from ehrflow_core.tables import Tallies
from ehrflow_plugins.sources.warehouse.words import inpatient

_WAY_IN = r"(?i)^(e|ed|er|emer|obsenc|ss)$|emergency|observation"


def with_inpatient(encounters: pl.DataFrame, tallies: Tallies, *, hospitalised: pl.Expr | bool = False) -> pl.DataFrame:
    """Add `inpatient`, from the words in `type`.

    Conversions often file a stay under its way in. So emergency and observation visits, and any that are
    `hospitalised`, take Medicare's test: an inpatient stays for two midnights.
    """
    stated = pl.lit(inpatient(encounters["type"], tallies))
    long = (pl.col("end").dt.date() - pl.col("start").dt.date()).dt.total_days() >= 2
    stayed = ~stated & long & (pl.col("type").str.contains(_WAY_IN) | hospitalised)
    tallies.count(encounters, stayed, "encounters", "adjusted", "a hospital visit of two nights or more: inpatient")
    return encounters.with_columns(inpatient=stated | stayed.fill_null(False))


def with_others(rows: pl.DataFrame, columns: pl.DataFrame) -> pl.DataFrame:
    """Add those of the columns that hold anything, as the struct that `assemble` keeps by name."""
    filled = columns.select(column.name for column in columns if column.count())
    return rows.with_columns(others=filled.to_struct()) if filled.width else rows
