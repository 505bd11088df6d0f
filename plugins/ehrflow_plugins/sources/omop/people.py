"""Persons, care sites, observation periods and notes."""

import re
from collections.abc import Iterator

import polars as pl

from ehrflow_core import TIME
from ehrflow_core.tables import Column, Integer, Note, Table, Tables, Text, Time, column_name
from ehrflow_plugins.sources.stays import with_others

SEXES = {8507: "male", 8532: "female"}
_RACES = {
    8527: "White",
    8516: "Black or African American",
    8515: "Asian",
    8657: "American Indian or Alaska Native",
    8557: "Native Hawaiian or Other Pacific Islander",
}
_ETHNICITIES = {38003563: "Hispanic or Latino", 38003564: "Not Hispanic or Latino"}
_STANDARD = r"(gender|race|ethnicity|person)_\w+|\w+_of_birth|(birth|death)_datetime|(location|provider|care_site)_id"
_INFERRED_PERIODS = [44814724, 44814725, 32828, 32882]
_DISCHARGE_SUMMARY_TYPES = [32824, 44814637]


def dated(key: str, stem: str, *, optional: bool = False) -> dict[str, Column]:
    """A date column and its optional twin, for `moment`."""
    return {key: Time(f"{stem}_date", optional=optional), f"{key}_twin": Time(f"{stem}_datetime", optional=True)}


def moment(key: str) -> pl.Expr:
    """The later of the twins. Midnight is usually filler, and `assemble` takes it for a bare date."""
    return pl.max_horizontal(key, f"{key}_twin").alias(key)


def added_columns(table: Table, columns: dict[str, Column], standard: str) -> list[str]:
    """Those that a site added to the table, such as insurance. The names that this source gives are its own."""
    ours = rf"{standard}|type|site|state|ethnicity|admitted_from|discharged_to"
    return [name for name in table.header(columns) if not re.fullmatch(ours, column_name(name))]


def read_sites(tables: Tables) -> pl.DataFrame:
    """care_site_id and its name, `site`."""
    if (table := tables.find("care_site")) is None:
        return pl.DataFrame(schema={"care_site_id": pl.Int64, "site": pl.String})
    sites = table.read({"care_site_id": Integer("care_site_id"), "site": Text("care_site_name", optional=True)})
    return sites.group_by("care_site_id").min()


def with_sites(rows: pl.DataFrame, sites: pl.DataFrame) -> pl.DataFrame:
    rows = rows.with_columns(pl.col("care_site_id").replace(0, None))
    rows = rows.join(sites, on="care_site_id", how="left", maintain_order="left")
    return rows.with_columns(site=pl.coalesce("site", pl.col("care_site_id").cast(pl.String)))


def read_patients(tables: Tables, sites: pl.DataFrame) -> pl.DataFrame:
    table = tables.require("person")
    columns = {
        "patient_id": Integer("person_id"),
        "year": Integer("year_of_birth"),
        "month": Integer("month_of_birth", optional=True),
        "day": Integer("day_of_birth", optional=True),
        "birth": Time("birth_datetime", optional=True),
        "death": Time("death_datetime", optional=True),  # CDM 6.0 has no table of deaths.
        "sex_concept": Integer("gender_concept_id"),
        "sex": Text("gender_source_value", optional=True),
        "race_concept": Integer("race_concept_id", optional=True),
        "race": Text("race_source_value", optional=True),
        "ethnicity_concept": Integer("ethnicity_concept_id", optional=True),
        "ethnicity": Text("ethnicity_source_value", optional=True),
        "care_site_id": Integer("care_site_id", optional=True),
        "location": Integer("location_id", optional=True),
    }
    persons = with_sites(table.read(columns, others=added_columns(table, columns, _STANDARD)), sites)
    spelt = pl.format("{}-{}-{}", "year", pl.col("month").fill_null(1), pl.col("day").fill_null(1))
    dates = (text.str.to_datetime("%Y-%m-%d", strict=False) for text in (spelt, pl.format("{}-1-1", "year")))
    patients = persons.select(
        "patient_id",
        birth=pl.coalesce(pl.when(pl.col("birth").dt.year() == pl.col("year")).then("birth"), *dates, "birth"),
        sex=pl.col("sex_concept").replace_strict(SEXES, default=pl.col("sex")),
        race=pl.col("race_concept").replace_strict(_RACES, default=pl.col("race")),
        death=pl.coalesce(_deaths(tables), "death"),
    )
    others = persons.select(
        *("site", "care_site_id"),
        *([pl.col("others").struct.unnest()] if "others" in persons.columns else []),
        ethnicity=pl.col("ethnicity_concept").replace_strict(_ETHNICITIES, default=pl.col("ethnicity")),
        state=_states(tables),
    )
    return with_others(patients, others)


def _deaths(tables: Tables) -> pl.Expr:
    if (table := tables.find("death")) is None:
        return pl.lit(None)
    deaths = table.read({"patient_id": Integer("person_id"), **dated("death", "death")})
    # One death may have a row for each cause.
    deaths = deaths.group_by("patient_id").agg(moment("death").max())
    return pl.col("patient_id").replace_strict(*deaths, default=None, return_dtype=TIME)


def _states(tables: Tables) -> pl.Expr:
    if (table := tables.find("location")) is None:
        return pl.lit(None)
    states = table.read({"id": Integer("location_id"), "state": Text("state", optional=True)}).group_by("id").min()
    return pl.col("location").replace_strict(*states, default=None, return_dtype=pl.String)


def read_periods(tables: Tables) -> pl.DataFrame | None:
    """With `inferred`: whether its type says that a period was made from the patient's records."""
    if (table := tables.find("observation_period")) is None:
        return None
    bounds = {bound: Time(f"observation_period_{bound}_date") for bound in ("start", "end")}
    kind = Integer("period_type_concept_id", optional=True)
    periods = table.read({"patient_id": Integer("person_id"), **bounds, "type": kind})
    return (
        periods.with_columns(inferred=pl.col("type").is_in(_INFERRED_PERIODS).fill_null(False))
        if len(periods)
        else None
    )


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
