"""The `omop` source: the OMOP Common Data Model, 5.3 and 5.4."""

import re
from functools import partial

from attrs import frozen

from ehrflow_core import Context, Location, Records, hookimpl, option
from ehrflow_core.assemble import assemble
from ehrflow_core.tables import DateOrder, DecimalMark, open_tables
from ehrflow_plugins.sources.calendars import are_shifted
from ehrflow_plugins.sources.omop import people
from ehrflow_plugins.sources.omop.concepts import resolve
from ehrflow_plugins.sources.omop.events import Events


@frozen(kw_only=True)
class Omop:
    """OMOP CDM 5.3 or 5.4, in CSV or Parquet files, a zip or a database, with or without its vocabulary."""

    schema: str | None = option(None, "The database schema that holds the tables, or several with commas between.")
    dates: DateOrder = option("auto", "How to read a date such as 01/02/2024.")
    decimal: DecimalMark = option("auto", "How to read a number such as 1,234.")

    def load(self, location: Location, context: Context) -> Records:
        tables = open_tables(
            location, context, source="omop", schema=self.schema, dates=self.dates, decimal=self.decimal
        )
        patients, encounters = people.read_patients(tables), people.read_encounters(tables)
        description, notes = people.read_description(tables), tables.find("note")
        events = Events(tables, encounters)
        codes = resolve(events.spellings, tables)
        return assemble(
            patients=patients,
            encounters=encounters,
            events=events.release(),
            spellings=codes,
            names=codes.drop_nulls("name"),
            notes=partial(people.read_notes, notes) if notes else None,
            periods=people.read_periods(tables),
            shared_calendar=not are_shifted(description, events.some_times()),
            synthetic=tables.synthetic or bool(re.search("(?i)synthea|synthetic|synpuf", description)),
            tally=tables.tallies,
            context=context,
        )


@hookimpl
def ehrflow_sources() -> dict[str, type]:
    return {"omop": Omop}
