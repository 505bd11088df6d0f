"""One pass over an export. Resources come in any order, so each is kept in a compact form until all are read."""

from collections import defaultdict
from collections.abc import Callable

import polars as pl

from ehrflow_core import Context
from ehrflow_plugins.sources.fhir import drugs, people
from ehrflow_plugins.sources.fhir.facts import FACTS, LAYOUTS, read_facts
from ehrflow_plugins.sources.fhir.files import DELETED, NO_RESOURCE, PLACE, RESOURCES, Export
from ehrflow_plugins.sources.fhir.references import hashed, relative

_READERS: dict[str, Callable[[pl.DataFrame, Export], pl.DataFrame]] = {
    "Patient": people.read_patients,
    "Encounter": people.read_encounters,
    "Organization": people.read_organizations,
    "Medication": drugs.read_medications,
    NO_RESOURCE: lambda resources, _: resources.select(PLACE),
    DELETED: lambda resources, _: resources.select(key=hashed(relative(pl.col("url")))),
}
_OF_NOTES = ("DocumentReference", "Binary")


class Contents:
    def __init__(self, export: Export, context: Context) -> None:
        self.export = export
        self.unread: set[str] = set()  # resource types
        self.note_files: defaultdict[str, set[int]] = defaultdict(set)  # by resource type; read only on demand
        self.synthetic = False
        self._frames: defaultdict[str, list[pl.DataFrame]] = defaultdict(list, facts=[pl.DataFrame(schema=FACTS)])
        with context.progress.task("Reading FHIR") as advance:
            for batch in export.batches():
                for (type_,), resources in batch.partition_by("type", as_dict=True).items():
                    self._add(str(type_), resources)
                advance(len(batch))

    def take(self, name: str) -> pl.DataFrame:
        """Hand over all of one resource type, or the "facts"."""
        frames = self._frames.pop(name, None) or [_READERS[name](RESOURCES.to_frame(), self.export)]
        return pl.concat(frames)

    def _add(self, type_: str, resources: pl.DataFrame) -> None:
        if type_ in LAYOUTS:
            self._frames["facts"].append(facts := read_facts(type_, resources, self.export))
            if facts["drug"].count() and resources["json"].str.contains('"contained"', literal=True).any():
                self._frames["Medication"].append(drugs.read_contained(resources, self.export))
        elif type_ in _READERS:
            self._frames[type_].append(_READERS[type_](resources, self.export))
            if type_ == "Patient":
                self.synthetic |= resources["json"].str.contains("synthetichealth", literal=True).all()
        elif type_ in _OF_NOTES:
            self.note_files[type_].update(resources["file"].unique())
        else:
            self.unread.add(type_)
