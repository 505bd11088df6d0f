"""Admissions and deaths, as every question reads them."""

import polars as pl
from attrs import evolve

from ehrflow_core import Records, end_of_day


def admissions(records: Records) -> pl.DataFrame:
    """`Records.stays` of the inpatient encounters, or of all where the data has no types."""
    inpatient = records.encounters["inpatient"]
    if inpatient.is_null().all():
        return records.stays()[0]
    return evolve(records, encounters=records.encounters.filter(inpatient)).stays()[0]


def deaths(records: Records) -> pl.Series:
    """When each patient died. A death with only a date, on the day that an admission ends, is put at that end."""
    death = records.patients["death"]
    if death.is_null().all():
        return death
    stays = admissions(records)
    same_day = stays.filter(end_of_day(pl.col("end")) == death.gather(stays["patient"]))
    ends = same_day.group_by("patient").agg(pl.max("end"))
    return death.clone().scatter(ends["patient"], ends["end"]) if len(ends) else death
