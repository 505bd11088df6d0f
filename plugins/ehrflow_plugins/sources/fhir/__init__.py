"""The `fhir` source: FHIR R4 bulk exports and bundles."""

from datetime import timedelta

import polars as pl
from attrs import evolve, frozen

from ehrflow_core import Context, Location, Records, Tally, hookimpl, option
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


@frozen(kw_only=True)
class Fhir:
    """FHIR R4 resources as bulk NDJSON or bundles, plain, gzipped or zipped. It reads files, and contacts no server."""

    identifier: str | None = option(
        None, "The system (a URI) of the identifier, such as a record number, to use as patient_id. By default, the id."
    )
    lab_delay: float | None = option(
        None,
        "Hours until a lab that has no `issued` time is known. By default 6 where its time is the draw, else 0.",
        minimum=0,
        maximum=8760,
    )

    def load(self, location: Location, context: Context) -> Records:
        # Its modules build their expressions on import, which listing the plugins should not wait for.
        from ehrflow_plugins.sources.fhir.loading import load

        return load(location, context, identifier=self.identifier, lab_delay=self.lab_delay)


@hookimpl
def ehrflow_sources() -> dict[str, type]:
    return {"fhir": Fhir}
