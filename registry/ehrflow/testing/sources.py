"""The contract of a source."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from ehrflow.testing.shared import Checks, require
from ehrflow_core import (
    CODES,
    ENCOUNTERS,
    EVENTS,
    KINDS,
    NOTES,
    PATIENTS,
    Context,
    EhrflowError,
    Exports,
    Location,
    Records,
    Simulates,
)

_TABLES = {
    "patients": (PATIENTS, ["patient_id"]),
    "encounters": (ENCOUNTERS, ["patient", "start"]),
    "events": (EVENTS, ["patient", "known_at"]),
    "codes": (CODES, ["kind", "system", "code"]),
}
_USE_ASSEMBLE = "Build the records with `assemble`."


class SourceChecks(Checks):
    def __init__(self, plugin: Any, location: Location | None) -> None:
        if location is None and not isinstance(plugin, Simulates):
            raise TypeError(f"{type(plugin).__name__} cannot simulate, so pass data=, a small location that it reads.")
        super().__init__(plugin)
        self._location = location

    @cached_property
    def _simulated(self) -> TemporaryDirectory[str]:
        folder = TemporaryDirectory()
        self.plugin.simulate(Path(folder.name) / "hospital", Context())
        return folder

    def load(self, context: Context) -> Records:
        location = Path(self._simulated.name) / "hospital" if self._location is None else self._location
        records: Records = self.plugin.load(str(location) if isinstance(location, Path) else location, context)
        return records

    @cached_property
    def loaded(self) -> Records:
        return self.load(Context())

    def check_output(self) -> None:
        records = self.loaded
        for name, (schema, order) in _TABLES.items():
            table = getattr(records, name)
            table = (
                table.select(table.columns[: len(schema)]) if name == "codes" else table
            )  # `link_concepts` adds some
            require(table.schema == schema, f"`{name}` has other columns or types than it should. {_USE_ASSEMBLE}")
            require(table.select(order).equals(table.select(order).sort(order)), f"`{name}` must be sorted by {order}.")
        events = records.events
        require(len(events), "No event was read.")
        require(records.patients["patient_id"].is_unique().all(), "A patient is listed twice.")
        require(records.codes["kind"].is_in(KINDS).all(), f"Each code's kind must be one of {KINDS}.")
        for column, table in (
            ("patient", records.patients),
            ("encounter", records.encounters),
            ("code", records.codes),
        ):
            require(events[column].is_between(0, len(table), "left").all(), f"An event's {column} is unknown.")
        owners = records.encounters["patient"].gather(events["encounter"])
        require((owners == events["patient"]).all(), "An event is linked to another patient's encounter.")
        require(_notes(records).schema == NOTES, f"The notes have other columns than they should. {_USE_ASSEMBLE}")

    def check_determinism(self) -> None:
        first, second = self.loaded, self.load(Context(jobs=2))
        for name in _TABLES:
            require(getattr(first, name).equals(getattr(second, name)), f"A second load gave other {name}.")
        notes = _notes(first)
        require(notes.equals(_notes(first)), "The notes cannot be read twice. Give a function that starts afresh.")
        require(notes.equals(_notes(second)), "A second load gave other notes.")

    def check_cutoff(self) -> None:
        records = self.loaded
        events = records.events.with_columns(
            kind=records.codes["kind"].gather(records.events["code"]),
            end=records.encounters["end"].gather(records.events["encounter"]),
        )
        for table in (events, _notes(records)):
            require(not table["known_at"].has_nulls(), "Every fact needs the time at which it became known.")
            require((table["known_at"] >= table["time"]).all(), "A fact is known before it happened.")
        early = events.filter(pl.col("kind") == "diagnosis", pl.col("known_at") < pl.col("end"))
        require(early.is_empty(), f"A diagnosis is known before its encounter ends, and would leak. {_USE_ASSEMBLE}")

    def check_empty_input(self) -> None:
        with TemporaryDirectory() as folder:
            for location in (folder, str(Path(folder) / "missing")):
                with suppress(EhrflowError):
                    self.plugin.load(location, Context())
                    require(False, "An empty or missing folder must raise DataError, naming what was expected.")

    def check_saving(self) -> None:
        if isinstance(self.plugin, Exports):
            with TemporaryDirectory() as folder:
                self.plugin.export(self.records, out := Path(folder) / "export", Context(), overwrite=False)
                again = self.plugin.load(str(out), Context())  # type: ignore[attr-defined]
            facts = ["patient_id", "known_at", "kind", "system", "code"]
            written, read = (records.readable().select(facts).sort(facts) for records in (self.records, again))
            require(read.equals(written), "An export, read back, has other events than its source.")


def _notes(records: Records) -> pl.DataFrame:
    batches = [batch.notes for batch in (records.notes or tuple)()]
    return pl.concat(batches or [pl.DataFrame(schema=NOTES)]).sort(pl.all())
