"""Reading an extract through its mapping, as the tables and columns of the layout."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

import polars as pl
from attrs import evolve, frozen

from ehrflow_core import DataError
from ehrflow_core.tables import AnyText, Column, Result, Table, Tables, Text, matching
from ehrflow_plugins.sources.warehouse.layout import ADVICE, COLUMNS, OTHER_NAMES
from ehrflow_plugins.sources.warehouse.mapping import Entry, ExtractMapping, Section
from ehrflow_plugins.sources.warehouse.vocabulary import DRAWN, says

_LIKE_ENCOUNTERS = re.compile(r"(?i)encounter|admission|admit|visit|stays?\b|episode|(\b|_)enc(\b|_)")
_LIKE_AN_END = re.compile(r"(?i)disch|dsch|depart|thru|stop|until|(\b|_)(end|to|out|dc)")
_LIKE_A_TIME = re.compile(r"(?i)date|time|(\b|_)(dt|dttm|ts|at|on)$|^(discharged?|stop|until|to)$")
_LEAST_PATIENTS, _MOST_NAMED = 5, 12


@frozen(eq=False, slots=False)
class Rows:
    """One section of the mapping, with the table that it was found in."""

    section: Section
    table: Table
    shared: Mapping[str, Entry]

    def batches(self) -> Iterator[pl.DataFrame]:
        """The layout's columns. A row with several codes or measurements gives a row for each."""
        for batch in self._selected.batches(self.columns):
            batch = self._as_layout(batch)
            if self.section.measurements:
                yield from self._one_by_one(batch, self._measurements(), "no measurement")
            elif len(codes := self._expressions("code")) > 1:
                yield from self._one_by_one(batch, [(code, {"code": code}) for code in codes], "no code")
            else:
                yield batch

    def read(self, *, others: bool | list[str] = False) -> pl.DataFrame:
        rows = self._as_layout(self._selected.read(self.columns, others=others))
        return rows.select(*COLUMNS[self.section.name], "^others$")

    def uncounted(self) -> Rows:
        """For a second pass, which must not count any row again."""
        return evolve(self, table=self.table.uncounted())

    def foresee(self) -> None:
        self._selected.foresee(self.columns)

    def holds_numbers(self, key: str) -> bool:
        return self.table.holds_numbers(*(name for column in self._sources[key] for name in column.names))

    @cached_property
    def dated_by_draw(self) -> bool:
        """Whether the name of the date's column says so, or the results' times have a column of their own."""
        dates, results = ([name for one in self._sources[key] for name in one.names] for key in ("date", "known_at"))
        return self.table.has(*results) or any(says(name, DRAWN) and self.table.has(name) for name in dates)

    @cached_property
    def columns(self) -> dict[str, Column]:
        """Under keys such as "code 0" and "code 1"."""
        return {f"{key} {at}": column for key, found in self._sources.items() for at, column in enumerate(found)}

    @cached_property
    def _sources(self) -> dict[str, list[Column]]:
        sources = {key: self._columns_for(key, usual) for key, usual in COLUMNS[self.section.name].items()}
        if self.section.measurements:
            sources |= {key: [] for key in ("code", "value", "answer", "unit", "flag", "name")}
            sources["measurement"] = [
                Result(name) for pattern in self.section.measurements for name in self._all(pattern)
            ]
        return sources

    def _columns_for(self, key: str, usual: Column) -> list[Column]:
        if own := self.section.entries.get(key):
            names = [name for pattern in own.columns for name in self._all(pattern)]
            # Of several files, a later one may have more columns for codes.
            return [type(usual)(name, optional=name not in own.columns) for name in names]
        shared = self.shared.get(key)
        if shared and not shared.columns and not (key == "encounter_id" and self.section.name == "encounters"):
            return []
        names = [*(shared.columns if shared else ()), *usual.names]
        return [type(usual)(*names, optional=usual.optional)] if names else []

    def _all(self, pattern: str) -> list[str]:
        """The columns that a name or pattern stands for. A name that matches none is refused when it is read."""
        if not re.search("[*#]", pattern):
            return [pattern]
        named = [entry.columns for entry in (*self.section.entries.values(), *self.shared.values())]
        header = self.table.header({"": Text("patient_id", *(name for names in named for name in names))})
        if pattern in header:  # MRN#
            return [pattern]
        if not (found := matching(pattern, header)):
            raise DataError(f"{self.table.label} has no column like {pattern!r}. Correct [{self.section.name}].")
        return found

    @cached_property
    def _selected(self) -> Table:
        return self.table.where(self.condition) if self.section.where else self.table

    @property
    def condition(self) -> pl.Expr:
        wanted = self.section.where.items()
        tests = (
            pl.col(name).str.to_lowercase().is_in([value.strip().lower() for value in values])
            for name, values in wanted
        )
        return pl.all_horizontal(tests).fill_null(False)

    def _expressions(self, key: str) -> list[pl.Expr]:
        entry = self.section.entries.get(key) or self.shared.get(key) or Entry()
        found = [pl.col(f"{key} {at}") for at in range(len(self._sources.get(key, ())))]
        if entry.values:
            found = [
                own.str.to_lowercase().replace_strict(entry.values, default=own).replace("", None) for own in found
            ]
        return found or [pl.lit(entry.constant)]

    def _as_layout(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Of several columns for one of the layout's, the first that is filled counts."""
        layout = COLUMNS[self.section.name].items()
        return batch.with_columns(
            pl.coalesce(self._expressions(key)).cast(usual.dtype).alias(key) for key, usual in layout
        )

    def _measurements(self) -> list[tuple[pl.Expr, dict[str, pl.Expr]]]:
        units = [(name, unit) for pattern, unit in self.section.measurements.items() for name in self._all(pattern)]
        results = self._expressions("measurement")
        return [
            (
                pl.coalesce(result.struct.field("value", "answer")),
                {"code": pl.lit(name), "value": result, "unit": pl.lit(unit, pl.String)},
            )
            for result, (name, unit) in zip(results, units, strict=True)
        ]

    def _one_by_one(
        self, batch: pl.DataFrame, cells: list[tuple[pl.Expr, dict[str, pl.Expr]]], fault: str
    ) -> Iterator[pl.DataFrame]:
        """`cells` pairs what must be filled with the columns that it then gives."""
        empty = pl.all_horizontal(cell.is_null() for cell, _ in cells)
        self.table.tallies.count(batch, empty, self.section.name, "left out", fault)
        layout = list(COLUMNS[self.section.name])
        rows = (batch.lazy().filter(cell.is_not_null()).with_columns(**given).select(layout) for cell, given in cells)
        if len(melted := pl.concat(rows).collect()):
            yield melted


class Extract:
    """The sections of every table of the layout: those of the mapping, or else a table of the layout's own name."""

    def __init__(self, tables: Tables, mapping: ExtractMapping) -> None:
        self._tables = tables
        self.rows = {name: list(self._find(name, mapping)) for name in COLUMNS}
        if not self.rows["encounters"] and "encounters" not in mapping.sections:
            self._refuse_unread_encounters()
        for rows in self.rows["encounters"]:
            _refuse_unread_end(rows)

    def _find(self, name: str, mapping: ExtractMapping) -> Iterator[Rows]:
        for section in mapping.sections.get(name, [Section(name)]):
            if section.tables:
                table: Table | None = self._tables.gather(section.tables, advice=ADVICE)
            elif name == "patients" or section != Section(name):
                table = self._tables.require(name, *OTHER_NAMES[name], advice=ADVICE)
            else:
                others = [other for other in OTHER_NAMES[name] if not _is_claimed(other, mapping)]
                table = None if _is_claimed(name, mapping) else self._tables.find(name, *others, advice=ADVICE)
            if table is not None:
                yield Rows(section, table.named(name), mapping.shared)

    def _refuse_unread_encounters(self) -> None:
        if likely := [name for name in self._tables.unread() if _LIKE_ENCOUNTERS.search(name)]:
            raise DataError(
                f"{likely[0]} looks like the table of encounters, and without them a stay could predict its own "
                'diagnoses. In a mapping file (--warehouse.mapping), write [encounters] and table = "ITS NAME"; or '
                "table = false, if there is none. `ehrflow init` drafts such a file."
            )

    def whole(self, name: str) -> pl.DataFrame | None:
        """Patients or encounters, with the columns that no section reads as `others`."""
        found = [rows.read(others=self._unclaimed(rows)) for rows in self.rows[name]]
        return pl.concat(found, how="diagonal_relaxed") if found else None

    def _unclaimed(self, rows: Rows) -> bool | list[str]:
        """In a table of claims, the columns for codes do not describe the encounter."""
        sharing = [other for other in self._every() if other.table.label == rows.table.label]
        if len(sharing) == 1:
            return True
        if rows.section.name == "patients":
            return False  # These rows are no patients, so their other columns may well hold the future.
        names = [name for other in sharing for column in other.columns.values() for name in column.names]
        header = rows.table.header(rows.columns)
        taken = {own for name in names for own in matching(name, header)}
        return [name for name in header if name not in taken]

    def _every(self) -> Iterable[Rows]:
        return (rows for found in self.rows.values() for rows in found)

    def count_unselected(self) -> None:
        """Tally the rows of a long table that no `where` takes."""
        by_table = defaultdict(list)
        for rows in self._every():
            if rows.section.name != "patients" or rows.section.where:
                by_table[rows.table.label].append(rows)
        for sharing in by_table.values():
            if all(rows.section.where for rows in sharing):
                _count_unselected(sharing)


def _refuse_unread_end(rows: Rows) -> None:
    if "end" in rows.section.entries or "end" in rows.shared:
        return
    header = rows.table.header(rows.columns)
    if any(matching(name, header) for name in rows.columns["end 0"].names):
        return
    if likely := [name for name in header if _LIKE_AN_END.search(name) and _LIKE_A_TIME.search(name)]:
        raise DataError(
            f"{rows.table.label} has no column 'end', and without it a stay's diagnoses are seen from its first day. "
            f'In a mapping file (--warehouse.mapping), write [encounters] and end = "{likely[0]}", or end = false.'
        )


def _is_claimed(table: str, mapping: ExtractMapping) -> bool:
    """Whether the mapping gives a table of this name to some section."""
    sections = (section for found in mapping.sections.values() for section in found)
    return any(matching(pattern, [table]) for section in sections for pattern in section.tables)


def _count_unselected(sharing: list[Rows]) -> None:
    first, tested = sharing[0], list(dict.fromkeys(name for rows in sharing for name in rows.section.where))
    patient = AnyText(*first.columns["patient_id 0"].names)
    columns = {**{name: AnyText(name) for name in tested}, "patient 0": patient}
    taken = pl.any_horizontal(rows.condition for rows in sharing)
    found = [
        batch.remove(taken).group_by(tested[0], "patient 0").len("rows 0") for batch in first.table.batches(columns)
    ]
    if found and len(left := pl.concat(found)):
        # Only a value that many patients share is a category, and safe to show.
        common = (
            left.group_by(tested[0]).agg(pl.col("patient 0").n_unique()).filter(pl.col("patient 0") >= _LEAST_PATIENTS)
        )
        named = ", ".join(common[tested[0]].drop_nulls().sort().str.head(30).head(_MOST_NAMED))
        reason = "no `where` of the mapping takes the row" + (f" ({tested[0]} is {named})" if named else "")
        first.table.tallies.add(
            ", ".join(first.section.tables) or first.section.name, "left out", reason, int(left["rows 0"].sum())
        )
