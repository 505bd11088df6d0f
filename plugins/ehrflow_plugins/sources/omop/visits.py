"""Visits, their types and their care sites."""

import polars as pl

from ehrflow_core.tables import Integer, Tables, Text
from ehrflow_plugins.sources.omop.people import added_columns, dated, moment, with_sites
from ehrflow_plugins.sources.stays import with_inpatient, with_others

# The usual ones, for data that comes without its vocabulary.
_TYPES = {
    9201: "Inpatient Visit",
    262: "Emergency Room and Inpatient Visit",
    8717: "Inpatient Hospital",
    8971: "Inpatient Psychiatric Facility",
    32037: "Intensive Care",
    581379: "Inpatient Critical Care Facility",
    9202: "Outpatient Visit",
    8756: "Outpatient Hospital",
    8883: "Ambulatory Surgical Center",
    581477: "Office Visit",
    38004207: "Ambulatory Clinic / Center",
    581476: "Home Visit",
    5083: "Telehealth",
    722455: "Telehealth",
    32036: "Laboratory Visit",
    581458: "Pharmacy visit",
    8863: "Skilled Nursing Facility",
    9203: "Emergency Room Visit",
    8870: "Emergency Room - Hospital",
    581385: "Observation Room",
}
_STANDARD = r"(preceding_)?visit_\w+|(person|provider|care_site)_id|(admitting_source|admitted_from|discharged?_to)_\w+"


def read_visits(tables: Tables, sites: pl.DataFrame) -> pl.DataFrame | None:
    if (table := tables.find("visit_occurrence")) is None:
        return None
    columns = {
        "patient_id": Integer("person_id"),
        "encounter_id": Integer("visit_occurrence_id"),
        **dated("start", "visit_start"),
        **dated("end", "visit_end"),
        "concept": Integer("visit_concept_id", optional=True),
        "care_site_id": Integer("care_site_id", optional=True),
        "admitted_from": Text("admitted_from_source_value", "admitting_source_value", optional=True),
        "discharged_to": Text("discharged_to_source_value", "discharge_to_source_value", optional=True),
    }
    visits = table.read(columns, others=added_columns(table, columns, _STANDARD))
    return with_sites(visits.with_columns(moment("start"), moment("end")), sites) if len(visits) else None


def as_encounters(visits: pl.DataFrame, concepts: pl.DataFrame, tables: Tables) -> pl.DataFrame:
    concept = pl.col("concept").replace(0, None)
    used = concepts.filter(pl.col("id").is_in(visits["concept"].unique().implode()))
    names = dict(used.select("id", "name").drop_nulls().rows()) | _TYPES
    visits = visits.with_columns(type=concept.replace_strict(names, default=concept.cast(pl.String)))
    visits = with_inpatient(visits, tables.tallies)
    added = [pl.col("others").struct.unnest()] if "others" in visits.columns else []
    columns = visits.select("type", "site", "care_site_id", "admitted_from", "discharged_to", *added)
    return with_others(visits.select("patient_id", "encounter_id", "start", "end", "inpatient"), columns)
