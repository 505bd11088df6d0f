"""Patients, encounters and periods, from the rows whose codes have a role."""

from collections.abc import Sequence

import polars as pl

from ehrflow_core import TIME, end_of_day
from ehrflow_core.tables import column_name
from ehrflow_plugins.sources.omop.people import SEXES

_ROLE = pl.col("code_role")
_MOST_STATIC_COLUMNS = 100


def patients_of(subjects: pl.DataFrame, facts: pl.DataFrame, *, exported: bool) -> pl.DataFrame:
    """`subjects` with birth, death, sex and race. Where a fact is stated twice, the earliest counts."""
    time, stated = pl.col("time"), pl.col("code_text").str.extract(r"(?s)^[^/]*//?(.+)")
    race = pl.when(_ROLE == "race").then(stated)
    found = (
        facts.with_columns(race=race.fill_null(pl.col("race")) if "race" in facts.columns else race)
        .with_columns(sex=pl.when(_ROLE == "sex").then(stated.replace({str(code): sex for code, sex in SEXES.items()})))
        .sort("time", "code_text", "race")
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


def static_columns(subjects: pl.Series, static: pl.DataFrame) -> pl.DataFrame:
    """Row for row with `subjects`: `INSURANCE//Medicaid` is the value Medicaid in the column insurance."""
    parts = pl.col("text").str.extract_groups(r"(?s)^(?<name>[^/]*)/*(?<value>.+)?").struct
    static = static.select("subject_id", name=parts["name"], value=pl.coalesce("value", parts["value"], pl.lit("yes")))
    commonest = static["name"].value_counts().sort("count", "name", descending=[True, False])["name"]
    names = {name: column_name(name) for name in commonest.head(_MOST_STATIC_COLUMNS) if column_name(name)}
    static = static.with_columns(pl.col("name").replace_strict(names, default=None, return_dtype=pl.String))
    values = (
        static.drop_nulls("name").group_by("subject_id", "name").agg(pl.col("value").unique().sort().str.join(", "))
    )
    wide = values.pivot("name", index="subject_id", values="value", sort_columns=True)
    return subjects.to_frame().join(wide, on="subject_id", how="left", maintain_order="left").drop("subject_id")


def periods_of(facts: pl.DataFrame) -> pl.DataFrame | None:
    """A patient's periods never overlap, so their starts and ends pair off in order."""
    ordered = facts.select("subject_id", "time", _ROLE).filter(_ROLE.str.starts_with("period")).sort("time")
    ordered = ordered.with_columns(number=pl.int_range(pl.len()).over("subject_id", _ROLE))
    bounds = {bound: pl.col("time").filter(_ROLE.eq(f"period {bound}")).first() for bound in ("start", "end")}
    return ordered.group_by("subject_id", "number").agg(**bounds) if len(ordered) else None


def encounters_of(facts: pl.DataFrame, extras: Sequence[str]) -> pl.DataFrame | None:
    """Each admission ends as its `end` column says, else at the discharge with its identifier, else at the next one.

    `others` holds its code's type, and those of the `extras` that admissions fill.
    """
    given = pl.concat([pl.DataFrame(schema={"encounter_id": pl.String, "end": TIME}), facts], how="diagonal_relaxed")
    given = given.drop_nulls("time").sort("time", "code_text")
    starts, ends = (given.filter(code_role=role) for role in ("start", "end"))
    if starts.is_empty():
        return None
    filled = [name for name in extras if name in starts.columns and starts[name].count() and name != "type"]
    starts = starts.with_columns(others=pl.struct(*filled, type=pl.coalesce(pl.col("^type$"), "code_type")))
    described = (pl.col("end").max(), pl.col("others").first())
    keys = ["subject_id", "encounter_id"]
    named = (
        starts.drop_nulls("encounter_id")
        .group_by(keys)
        .agg(pl.col("time").min(), *described)
        .join(ends.group_by(keys).agg(discharge=pl.col("time").max()), on=keys, how="left")
    )
    admissions = pl.concat(
        [named, starts.filter(pl.col("encounter_id").is_null()).group_by(*keys, "time").agg(described)],
        how="diagonal",
    )
    spare = ends.join(named, on=keys, how="anti", maintain_order="left").select("subject_id", following="time")
    return (
        admissions.sort("time")
        .join_asof(
            spare, left_on="time", right_on="following", by="subject_id", strategy="forward", check_sortedness=False
        )
        .select(
            "others",
            patient_id="subject_id",
            encounter_id=pl.col("encounter_id").fill_null(pl.format("{}/{}", "subject_id", "time")),
            start="time",
            end=pl.coalesce("end", "discharge", "following"),
        )
    )


def spans_of(events: pl.DataFrame) -> pl.DataFrame:
    """An encounter for each identifier, from the first event that names it to the last."""
    named = events.drop_nulls(["encounter_id", "time"]).group_by("encounter_id", patient_id="subject_id")
    return named.agg(start=pl.min("time"), end=pl.max("time"))


def instants_of(events: pl.DataFrame) -> pl.DataFrame:
    """An encounter of no length at each day's first event: it marks the visit and holds no code back."""
    days = events.drop_nulls("time").group_by("subject_id", day=pl.col("time").dt.date()).agg(pl.col("time").min())
    name = pl.format("{}/{}", "subject_id", "day")
    return days.select(patient_id="subject_id", encounter_id=name, start="time", end="time")
