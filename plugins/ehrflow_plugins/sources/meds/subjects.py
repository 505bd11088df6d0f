"""Patients and encounters, from the rows whose codes have a role."""

import polars as pl

from ehrflow_core import TIME
from ehrflow_core.assemble import end_of_day

_ROLE = pl.col("role")


def patients_of(subjects: pl.DataFrame, facts: pl.DataFrame, *, exported: bool) -> pl.DataFrame:
    """`subjects` with birth, death, sex and race. Where a fact is stated twice, the earliest counts."""
    time, stated = pl.col("time"), pl.col("text").str.extract(r"(?s)^[^/]*//?(.+)")
    race = pl.when(_ROLE == "race").then(stated)
    found = (
        facts.with_columns(race=race.fill_null(pl.col("race")) if "race" in facts.columns else race)
        .with_columns(sex=pl.when(_ROLE == "sex").then(stated))
        .sort("time", "text", "race")
        .group_by("subject_id")
        .agg(
            pl.col("sex", "race").drop_nulls().first(),
            birth=time.filter(_ROLE == "birth").min(),
            death=time.filter(_ROLE == "death").min(),
        )
    )
    if not exported:
        death = pl.col("death")
        found = found.with_columns(pl.when(death.dt.time() == pl.time(0)).then(end_of_day(death)).otherwise(death))
    return subjects.join(found, on="subject_id", how="left")


def encounters_of(facts: pl.DataFrame) -> pl.DataFrame | None:
    """Each admission ends as its `end` column says, else at the discharge with its identifier, else at the next one."""
    given = pl.concat([pl.DataFrame(schema={"encounter_id": pl.String, "end": TIME}), facts], how="diagonal_relaxed")
    given = given.drop_nulls("time").sort("time")
    starts, ends = (given.filter(role=role) for role in ("start", "end"))
    if starts.is_empty():
        return None
    keys = ["subject_id", "encounter_id"]
    named = (
        starts.drop_nulls("encounter_id")
        .group_by(keys)
        .agg(pl.col("time").min(), pl.col("end").max())
        .join(ends.group_by(keys).agg(discharge=pl.col("time").max()), on=keys, how="left")
    )
    admissions = pl.concat(
        [named, starts.filter(pl.col("encounter_id").is_null()).group_by(*keys, "time").agg(pl.col("end").max())],
        how="diagonal",
    )
    spare = ends.join(named, on=keys, how="anti", maintain_order="left").select("subject_id", following="time")
    return (
        admissions.sort("time")
        .join_asof(
            spare, left_on="time", right_on="following", by="subject_id", strategy="forward", check_sortedness=False
        )
        .select(
            patient_id="subject_id",
            encounter_id=pl.col("encounter_id").fill_null(pl.format("{}/{}", "subject_id", "time")),
            start="time",
            end=pl.coalesce("end", "discharge", "following"),
        )
    )


def instants_of(events: pl.DataFrame) -> pl.DataFrame:
    """An encounter of no length at each day's first event: it marks the visit and holds no code back."""
    days = events.drop_nulls("time").group_by("subject_id", day=pl.col("time").dt.date()).agg(pl.col("time").min())
    name = pl.format("{}/{}", "subject_id", "day")
    return days.select(patient_id="subject_id", encounter_id=name, start="time", end="time")
