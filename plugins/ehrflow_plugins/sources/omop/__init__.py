"""The `omop` source: the OMOP Common Data Model, 5.3 and 5.4."""

import re
from datetime import timedelta
from functools import partial

import polars as pl
from attrs import frozen

from ehrflow_core import Context, Location, Records, hookimpl, option
from ehrflow_core.assemble import assemble
from ehrflow_core.codes import link_concepts
from ehrflow_core.tables import DateOrder, DecimalMark, open_tables
from ehrflow_plugins.sources.calendars import DRAW_TO_RESULT_HOURS, are_shifted
from ehrflow_plugins.sources.omop import people
from ehrflow_plugins.sources.omop.concepts import resolve
from ehrflow_plugins.sources.omop.events import Events
from ehrflow_plugins.sources.omop.visits import as_encounters, read_visits
from ehrflow_plugins.sources.omop.vocabulary import read_concepts, relate
from ehrflow_plugins.sources.periods import without_derived_periods


@frozen(kw_only=True)
class Omop:
    """OMOP CDM 5.3 or 5.4, in CSV or Parquet files, a zip or a database, with or without its vocabulary."""

    schema: str | None = option(
        None, "The database schema that holds the tables, or several with commas between.", per_run=True
    )
    dates: DateOrder = option("auto", "How to read a date such as 01/02/2024.", per_run=True)
    decimal: DecimalMark = option("auto", "How to read a number such as 1,234.", per_run=True)
    subset: bool = option(False, "The person table lists only some patients, on purpose.", per_run=True)
    lab_delay: float = option(
        DRAW_TO_RESULT_HOURS, "Hours from a measurement's time, the draw, until it is known.", minimum=0, maximum=8760
    )

    def load(self, location: Location, context: Context) -> Records:
        tables = open_tables(
            location, context, source="omop", schema=self.schema, dates=self.dates, decimal=self.decimal
        )
        sites = people.read_sites(tables)
        patients, visits = people.read_patients(tables, sites), read_visits(tables, sites)
        description, notes = people.read_description(tables), tables.find("note")
        periods = people.read_periods(tables)
        events = Events(tables, visits, timedelta(hours=self.lab_delay))
        used = [*events.spellings.select(pl.col("^.*concept$")), *([] if visits is None else [visits["concept"]])]
        concepts = read_concepts(tables, pl.concat(used))
        codes = resolve(events.spellings, concepts)
        recorded, mapped = relate(codes.filter(kind="diagnosis").select("system", "code", "concept"), concepts, tables)
        records = assemble(
            patients=patients,
            encounters=None if visits is None else as_encounters(visits, concepts, tables),
            events=events.release(),
            spellings=codes,
            names=codes.drop_nulls("name").select("kind", "system", "code", "name"),
            notes=partial(people.read_notes, notes) if notes else None,
            periods=periods,
            shared_calendar=not are_shifted(description, events.some_times()),
            synthetic=tables.synthetic or bool(re.search("(?i)synthea|synthetic|synpuf", description)),
            subset=self.subset,
            tally=tables.tallies,
            context=context,
        )
        records = link_concepts(records, recorded, mapped)
        return without_derived_periods(records, inferred=periods is not None and periods["inferred"].all())


@hookimpl
def ehrflow_sources() -> dict[str, type]:
    return {"omop": Omop}
