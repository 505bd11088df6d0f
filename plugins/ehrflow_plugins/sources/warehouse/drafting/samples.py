"""The first rows of each table, and what its columns look like."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property

import polars as pl
from attrs import evolve, frozen

from ehrflow_core import ICD9, ICD10, DataError
from ehrflow_core.codes import recognise_icd
from ehrflow_core.tables import AnyText, Table, Tables, column_name, listed, matching
from ehrflow_plugins.sources.warehouse import vocabulary as words
from ehrflow_plugins.sources.warehouse.vocabulary import says

_ROWS, _ROWS_OF_A_TYPE = 20_000, 2_000
_MOSTLY = 0.8
_PROSE = 10  # words
NUMBER = r"^[-+<>]?\d*[.,]?\d+$"
_DATE = (
    r"^\d{4}[-/.]\d\d?[-/.]\d\d?|^\d\d?[-/. ]\w{1,9}[-/. ]\d{4}|^\d\d?[-/]\w{1,3}[-/]\d\d\b|^\d\d[A-Za-z]{3}\d{4}"
    r"|^(1[89]|2[01])\d\d(0\d|1[0-2])[0-3]\d$|^[A-Za-z]{3,9} \d\d?,? \d{4}"
)


@frozen(eq=False, slots=False)
class Sample:
    """Some rows, as text, of one table or of several files with one header."""

    names: tuple[str, ...]  # as a mapping would give them
    table: Table
    rows: pl.DataFrame

    @property
    def name(self) -> str:
        return self.names[0]

    def saying(self, pattern: str, among: list[str] | None = None, *, but: str = "^$") -> list[str]:
        return [
            name
            for name in (self.rows.columns if among is None else among)
            if says(name, pattern) and not says(name, but)
        ]

    def cells(self, name: str) -> pl.Series:
        return self.rows.get_column(name).drop_nulls()

    def mostly(self, name: str, pattern: str) -> bool:
        return _is_most(self.cells(name).str.contains(pattern))

    @cached_property
    def filled(self) -> list[str]:
        return [cells.name for cells in self.rows if cells.count()]

    @cached_property
    def dates(self) -> list[str]:
        """An empty column, such as a date of death, has only its name to go by."""
        written = [name for name in self.filled if self.mostly(name, _DATE) and not says(name, words.ANY_ID)]
        empty = [name for name in self.saying(words.DATE) if name not in self.filled]
        return written + empty

    @cached_property
    def undated(self) -> list[str]:
        return [name for name in self.filled if name not in self.dates]

    @cached_property
    def sexes(self) -> list[str]:
        return [name for name in self.undated if self.mostly(name, r"(?i)^(f|m|w|female|male|wom[ae]n|m[ae]n)$")]

    @cached_property
    def diagnoses(self) -> list[str]:
        """By their contents alone. Many a whole number is also an ICD-9 code, so those do not count."""
        return [name for name in self.undated if self.share(name, "[A-Za-z.]") > 0.3 and self.is_icd([name])]

    def is_number(self, name: str) -> bool:
        return self.mostly(name, NUMBER)

    def share(self, name: str, pattern: str = "") -> float:
        """Of all rows, those in which the column is filled, and matches the pattern."""
        return int(self.cells(name).str.contains(pattern).sum()) / max(len(self.rows), 1)

    def is_prose(self, name: str) -> bool:
        return _is_most(self.cells(name).str.count_matches(" ") >= _PROSE)

    def is_unique(self, name: str) -> bool:
        return self.cells(name).n_unique() > 0.95 * len(self.rows)

    def is_icd(self, names: list[str]) -> bool:
        found = recognise_icd(pl.concat(map(self.cells, names)).head(_ROWS_OF_A_TYPE))
        return _is_most(found[ICD9] | found[ICD10])

    def distinct(self, name: str) -> pl.Series:
        """From the whole table."""
        return self.table.read({"cells": AnyText(name)})["cells"].drop_nulls().unique()

    def by(self, name: str) -> Sample:
        """With rows for every value of a column, from the whole table, which may be sorted by it."""
        found = self.rows.clear()
        for batch in self.table.batches({name: AnyText(name, optional=True) for name in self.rows.columns}):
            found = pl.concat([found, batch]).filter(pl.int_range(pl.len()).over(name) < _ROWS_OF_A_TYPE)
        return evolve(self, rows=found)


def _is_most(cells: pl.Series) -> bool:
    return len(cells) > 0 and int(cells.sum()) >= _MOSTLY * len(cells)


def sample_tables(tables: Tables) -> tuple[list[Sample], dict[str, str]]:
    """A sample of each table; and, by name, why the others have none."""
    samples, unusable = [], {}
    for names in _alike(tables):
        try:
            samples.append(_sample(names, tables))
        except DataError:  # Its message may quote what stands where a header should.
            unusable[listed(names)] = "it has no header row, or cannot be read as a table"
    return samples, unusable


def _alike(tables: Tables) -> Iterator[list[str]]:
    """Tables whose names differ only in their digits, and that have the same kinds of column, are one."""
    groups = defaultdict(list)
    for name in tables.names():
        try:
            shapes = frozenset(map(_without_digits, tables.require(name).header({})))
        except DataError:
            shapes = frozenset()
        if not any(says(shape, words.PATIENT_ID) for shape in shapes):
            shapes = frozenset()
        groups[_without_digits(name), shapes].append(name)
    return iter(groups.values())


def _without_digits(name: str) -> str:
    return re.sub(r"\d+", "", column_name(name))


def _sample(names: list[str], tables: Tables) -> Sample:
    table = tables.gather(names)
    header = [name for name in table.header({}) if column_name(name)]
    if any(re.search(rf"^([\d\W]+|\w*\d{{5}}\w*|.{{65,}})$|{_DATE}", name) for name in header) or not header:
        raise DataError("These are a patient's values.")
    columns = {name: AnyText(name, optional=True) for name in header}
    with closing(table.batches(columns)) as batches:
        rows = next(batches, pl.DataFrame(schema=dict.fromkeys(header, pl.String))).head(_ROWS)
    if any((cells == cells.name).sum() > 1 + len(rows) // 100 for cells in rows):  # F, above other Fs
        raise DataError("These are a patient's values.")
    pieces = zip(*(re.split(r"(\d+)", name) for name in names), strict=False)
    pattern = "".join(alike[0] if len(set(alike)) == 1 else "*" for alike in pieces)
    return Sample((pattern,) if matching(pattern, tables.names()) == names else tuple(names), table, rows)
