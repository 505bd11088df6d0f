"""Observation periods that say nothing about follow-up."""

import polars as pl
from attrs import evolve

from ehrflow_core import Records, Tally

_LONGEST_PADDING = 60  # days that a conversion may add to each patient's last record
_NEAR_THE_END = 30  # days
# A true period seldom ends on the day of a record. Less will do for periods that call themselves inferred, since
# the records that made them may be in tables that were not read.
_TELLING_SHARE, _TELLING_SHARE_IF_INFERRED = 0.5, 0.1


def without_derived_periods(records: Records, *, inferred: bool = False) -> Records:
    """Drop periods that merely end at each patient's last record: they would censor everyone who stays well."""
    if records.periods is None:
        return records
    ends = records.periods.group_by("patient").agg(pl.max("end")).drop_nulls()
    # Death and the end of the data end true periods as well.
    early = ends.filter(
        records.patients["death"].gather(ends["patient"]).is_null(),
        pl.col("end") < pl.max("end") - pl.duration(days=_NEAR_THE_END),
    )
    times = (records.events.select("patient", last="time"), records.encounters.select("patient", last="end"))
    lasts = pl.concat(table.group_by("patient").max() for table in times).group_by("patient").max()
    gaps = early.join(lasts, on="patient").select((pl.col("end").dt.date() - pl.col("last").dt.date()).dt.total_days())
    # The last record may be a drug's end or a visit's start, so a period can end a little before it.
    alike = gaps.filter(pl.col("end").is_between(-1, _LONGEST_PADDING))["end"].clip(1).unique_counts()
    if alike.is_empty() or alike.sort()[-1] < len(gaps) * (_TELLING_SHARE_IF_INFERRED if inferred else _TELLING_SHARE):
        return records
    reason = "they merely end at each patient's last record: all are followed to the end of the data"
    return evolve(
        records, periods=None, tally=(*records.tally, Tally("periods", "left out", reason, len(records.periods)))
    )
