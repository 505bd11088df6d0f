"""From an export to records."""

from datetime import timedelta

import polars as pl
from attrs import evolve

from ehrflow_core import TIME, Context, Location, Records, Tally
from ehrflow_core.assemble import assemble
from ehrflow_core.codes import link_concepts
from ehrflow_core.tables import Tallies
from ehrflow_plugins.sources.calendars import DRAW_TO_RESULT_HOURS, are_shifted
from ehrflow_plugins.sources.fhir.contents import Contents
from ehrflow_plugins.sources.fhir.drugs import drug_codes
from ehrflow_plugins.sources.fhir.events import Events
from ehrflow_plugins.sources.fhir.files import NO_RESOURCE, Export
from ehrflow_plugins.sources.fhir.links import Links
from ehrflow_plugins.sources.fhir.notes import Notes

_MARKER = "SYNTHETIC.txt"


def load(
    location: Location, context: Context, *, identifier: str | None, subset: bool, lab_delay: float | None
) -> Records:
    export, tallies = Export.at(location), Tallies()
    contents = Contents(export, context)
    facts = contents.take("facts")
    links = Links(contents, facts, identifier, tallies, subset=subset)
    sampled = pl.concat([links.encounters["start"], facts["happened"].struct["clock"].gather_every(101)])
    shifted = are_shifted("", sampled)
    at_draw = shifted or facts.filter(kind="lab")["recorded"].struct["clock"].count() > 0
    delay = timedelta(hours=DRAW_TO_RESULT_HOURS * at_draw if lab_delay is None else lab_delay)
    tallies.unread("resources", "types", contents.unread)
    tallies.unread("files", "not JSON", (links.shown(name) for name in export.others if name != _MARKER))
    links.count(contents.take(NO_RESOURCE), "resources", "left out", "is no FHIR resource", tallies)

    events = Events(facts, links, drug_codes(contents.take("Medication")), delay, tallies)
    del facts
    records = assemble(
        patients=links.patients,
        encounters=links.encounters if len(links.encounters) else None,
        events=events.release(),
        names=events.names(),
        notes=Notes(export, contents.note_files, links) if "DocumentReference" in contents.note_files else None,
        shared_calendar=not shifted,
        synthetic=contents.synthetic or _MARKER in export.others,
        midnight_is_date=False,
        tally=tallies,
        context=context,
    )
    return _ended_by_undated_deaths(link_concepts(records, events.concepts()), links.patients)


def _ended_by_undated_deaths(records: Records, given: pl.DataFrame) -> Records:
    """`deceasedBoolean` says that a patient died, but not when. They are known to be alive until their last record."""
    dead = given.filter("dead", pl.col("death").is_null())["patient_id"].unique()
    if dead.is_empty():
        return records
    times = pl.concat(
        [records.events.select("patient", last="known_at"), records.encounters.select("patient", last="end")]
    )
    patients = records.patients.select("patient_id", "birth", patient=pl.int_range(pl.len(), dtype=pl.Int32))
    patients = patients.join(times.group_by("patient").max(), on="patient", how="left", maintain_order="left")
    end = pl.when(pl.col("patient_id").is_in(dead.implode())).then(pl.coalesce("last", "birth"))
    periods = patients.select("patient", start=pl.lit(None, TIME), end=end)
    reason = "dead, with no date: followed until their last record"
    return evolve(
        records,
        periods=periods,
        tally=(*records.tally, Tally("patients", "adjusted", reason, len(dead))),
    )
