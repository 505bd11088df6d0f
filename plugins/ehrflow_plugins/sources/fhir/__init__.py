"""The `fhir` source: FHIR R4 bulk exports and bundles."""

from attrs import frozen

from ehrflow_core import Context, Location, Records, hookimpl, option


@frozen(kw_only=True)
class Fhir:
    """FHIR R4 resources as bulk NDJSON or bundles, plain, gzipped or zipped. It reads files, and contacts no server."""

    identifier: str | None = option(
        None,
        "The system (a URI) of the identifier, such as a record number, to use as patient_id. By default, the id.",
        per_run=True,
    )
    subset: bool = option(False, "The export has only some of the Patients or Encounters, on purpose.", per_run=True)
    lab_delay: float | None = option(
        None,
        "Hours until a lab that has no `issued` time is known. By default 6 where its time is the draw, else 0.",
        minimum=0,
        maximum=8760,
    )

    def load(self, location: Location, context: Context) -> Records:
        # Its modules build their expressions on import, which listing the plugins should not wait for.
        from ehrflow_plugins.sources.fhir.loading import load

        return load(location, context, identifier=self.identifier, subset=self.subset, lab_delay=self.lab_delay)


@hookimpl
def ehrflow_sources() -> dict[str, type]:
    return {"fhir": Fhir}
