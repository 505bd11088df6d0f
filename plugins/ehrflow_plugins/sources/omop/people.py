"""Persons, visits, observation periods and notes."""

from collections.abc import Iterator

import polars as pl

from ehrflow_core.tables import Column, Integer, Note, Table, Tables, Text, Time

_SEXES = {8507: "male", 8532: "female"}
_RACES = {
    8527: "White",
    8516: "Black or African American",
    8515: "Asian",
    8657: "American Indian or Alaska Native",
    8557: "Native Hawaiian or Other Pacific Islander",
}
_DISCHARGE_SUMMARY_TYPES = [32824, 44814637]


def dated(key: str, stem: str, *, optional: bool = False) -> dict[str, Column]:
    """A date column and its optional twin, for `moment`."""
    return {key: Time(f"{stem}_date", optional=optional), f"{key}_twin": Time(f"{stem}_datetime", optional=True)}


def moment(key: str) -> pl.Expr:
    """The later of the twins. Midnight is usually filler, and `assemble` takes it for a bare date."""
    return pl.max_horizontal(key, f"{key}_twin").alias(key)


def read_patients(tables: Tables) -> pl.DataFrame:
    persons = tables.require("person").read(
        {
            "patient_id": Integer("person_id"),
            "year": Integer("year_of_birth"),
            "month": Integer("month_of_birth", optional=True),
            "day": Integer("day_of_birth", optional=True),
            "birth": Time("birth_datetime", optional=True),
            "sex_concept": Integer("gender_concept_id"),
            "sex": Text("gender_source_value", optional=True),
            "race_concept": Integer("race_concept_id", optional=True),
            "race": Text("race_source_value", optional=True),
        }
    )
    spelt = pl.format("{}-{}-{}", "year", pl.col("month").fill_null(1), pl.col("day").fill_null(1))
    dates = (text.str.to_datetime("%Y-%m-%d", strict=False) for text in (spelt, pl.format("{}-1-1", "year")))
    patients = persons.select(
        "patient_id",
        birth=pl.coalesce(pl.when(pl.col("birth").dt.year() == pl.col("year")).then("birth"), *dates, "birth"),
        sex=pl.col("sex_concept").replace_strict(_SEXES, default=pl.col("sex")),
        race=pl.col("race_concept").replace_strict(_RACES, default=pl.col("race")),
    )
    if (table := tables.find("death")) is None:
        return patients
    deaths = table.read({"patient_id": Integer("person_id"), **dated("death", "death")})
    # One death may have a row for each cause.
    return patients.join(deaths.group_by("patient_id").agg(moment("death").max()), on="patient_id", how="left")


def read_encounters(tables: Tables) -> pl.DataFrame | None:
    if (table := tables.find("visit_occurrence")) is None:
        return None
    visits = table.read(
        {
            "patient_id": Integer("person_id"),
            "encounter_id": Integer("visit_occurrence_id"),
            **dated("start", "visit_start"),
            **dated("end", "visit_end"),
        }
    )
    return visits.select("patient_id", "encounter_id", moment("start"), moment("end")) if len(visits) else None


def read_periods(tables: Tables) -> pl.DataFrame | None:
    if (table := tables.find("observation_period")) is None:
        return None
    bounds = {bound: Time(f"observation_period_{bound}_date") for bound in ("start", "end")}
    periods = table.read({"patient_id": Integer("person_id"), **bounds})
    return periods if len(periods) else None


def read_notes(table: Table) -> Iterator[pl.DataFrame]:
    columns = {
        "patient_id": Integer("person_id"),
        "encounter_id": Integer("visit_occurrence_id", optional=True),
        **dated("time", "note"),
        "type": Integer("note_type_concept_id", optional=True),
        "title": Text("note_title", optional=True),
        "source": Text("note_source_value", optional=True),
        "text": Note("note_text"),
    }
    titled = pl.concat_str("title", "source", ignore_nulls=True).str.contains("(?i)discharge")
    for batch in table.batches(columns):
        yield batch.with_columns(moment("time"), summary=titled | pl.col("type").is_in(_DISCHARGE_SUMMARY_TYPES))


def read_description(tables: Tables) -> str:
    """What the data set calls itself."""
    if (table := tables.find("cdm_source")) is None:
        return ""
    names = table.read({name: Text(f"cdm_source_{name}", optional=True) for name in ("name", "abbreviation")})
    return " ".join(cell for row in names.rows() for cell in row if cell)
