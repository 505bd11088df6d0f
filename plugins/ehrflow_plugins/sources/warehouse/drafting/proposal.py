"""The whole draft: its sections, and what it leaves out."""

import textwrap
from collections import Counter
from collections.abc import Iterator

from attrs import frozen

from ehrflow_core import DataError
from ehrflow_core.tables import Tables, listed
from ehrflow_plugins.sources.warehouse import vocabulary as words
from ehrflow_plugins.sources.warehouse.drafting.draft import CHECK, Draft
from ehrflow_plugins.sources.warehouse.drafting.events import EventFinder
from ehrflow_plugins.sources.warehouse.drafting.people import encounter_key, find_encounters, find_patients, find_spans
from ehrflow_plugins.sources.warehouse.drafting.samples import sample_tables
from ehrflow_plugins.sources.warehouse.layout import COLUMNS


@frozen
class Proposal:
    """It holds names of tables and columns, and of values only the categories that split a long table."""

    drafts: list[Draft]
    unused_tables: dict[str, str]  # and why

    @classmethod
    def of(cls, tables: Tables) -> Proposal:
        samples, unused = sample_tables(tables)
        if (found := find_patients(samples)) is None:
            raise DataError(
                f"No table in {tables.label} seems to identify patients. Check that the tables have header rows; "
                'or write the mapping yourself, starting with [columns] and patient_id = "YOUR COLUMN".'
            )
        patients, key = found
        linked = [draft for sample in samples if key.link(draft := Draft("encounters", sample), "patient_id")]
        encounters = find_encounters(linked)
        finder, drafts = EventFinder(key, encounter_key(encounters)), [patients, *encounters]
        for sample in (draft.sample for draft in linked):
            drafts += finder.find(sample, next((draft for draft in encounters if draft.sample is sample), None))
            drafts += find_spans(sample, key) if sample is not patients.sample else ()

        for sample in samples:
            if all(draft.sample.table is not sample.table for draft in drafts):
                has_patients = any(draft.sample is sample for draft in linked)
                unused[listed(sample.names)] = (
                    "no dated events were recognised" if has_patients else "it names no patient"
                )
                if sample.rows.is_empty():
                    unused[listed(sample.names)] = "it has no rows"
        if others := [name for name in tables.unread() if name not in tables.names()]:
            unused[listed(others)] = "not a format that ehrflow reads, or a copy of another table"
        return cls(sorted(drafts, key=lambda draft: list(COLUMNS).index(draft.name)), unused)

    def lines(self) -> Iterator[str]:
        yield f"# Read the lines marked {CHECK}. docs/data.md describes every key."
        sections = Counter(draft.name for draft in self.drafts)
        for draft in self.drafts:
            yield ""
            yield from draft.lines(repeated=sections[draft.name] > 1)
        for title, rows in (("Tables left out", self.unused_tables), ("Columns left out", self._unused_columns())):
            if rows:
                yield f"\n# {title}:"
            for name, text in rows.items():
                yield from textwrap.wrap(f"{name}: {text}", 118, initial_indent="#   ", subsequent_indent="#     ")

    def summary(self) -> Iterator[str]:
        for draft in self.drafts:
            yield f"  {draft.name}: from {', '.join(draft.sample.names)}"
        for name, reason in self.unused_tables.items():
            yield f"  left out: {name} ({reason})"
        if not any(draft.name in words.EVENT_TABLES.keys() - {"notes"} for draft in self.drafts):
            yield "No events were recognised. Add a section such as [diagnoses], with its table, date and code."
        if doubts := sum(len(draft.doubts) for draft in self.drafts):
            yield f"Lines marked {CHECK}, to read first: {doubts}."

    def _unused_columns(self) -> dict[str, str]:
        left: dict[str, set[str]] = {}
        for draft in self.drafts:
            left.setdefault(draft.sample.name, set(draft.sample.rows.columns)).difference_update(draft.used())
        return {table: listed(names) for table, names in left.items() if names}
