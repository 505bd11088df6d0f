"""A table, which the page and its CSV file show alike. Its cells are text that is already safe to show."""

import re
from collections.abc import Callable, Iterator, Sequence

import polars as pl
from attrs import frozen

from ehrflow.report.wording import DASH, MINUS, figure
from ehrflow_core.outputs import csv_text

_NUMBER = re.compile(rf"[+{MINUS}]?[\d,]*\.?\d+%?")


@frozen
class Cell:
    text: str = ""
    interval: tuple[str, str] | None = None
    note: str = ""
    key: float | None = None  # by which it sorts
    link: str = ""
    bar: float | None = None  # a length from 0 to 1
    tint: float = 0
    tone: str = ""  # "blank" for a figure that is missing, "warning" for one to heed


@frozen
class Column:
    title: str
    words: bool = False
    note: str = ""
    notes: str = ""  # the title of its cells' notes, which have a column of their own in the file
    view: str = ""  # Of columns with a view, the page shows one view at a time.


@frozen
class Row:
    cells: Sequence[Cell]
    group: str = ""
    terms: str = ""  # that a search finds it by


@frozen
class Table:
    name: str  # of its file
    title: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    groups: str = "Group"  # what the rows' groups are

    def csv(self, caution: str) -> str:
        columns = dict(self._plain_columns()) | ({"Caution": [caution] * len(self.rows)} if caution else {})
        return csv_text(
            pl.DataFrame({title: [cell or None for cell in cells] for title, cells in columns.items()})
        ).replace("\N{NO-BREAK SPACE}", " ")

    def _plain_columns(self) -> Iterator[tuple[str, list[str]]]:
        if any(row.group for row in self.rows):
            yield self.groups, [row.group for row in self.rows]
        for place, column in enumerate(self.columns):
            cells, title = [row.cells[place] for row in self.rows], ": ".join(filter(None, (column.title, column.note)))
            yield title, [cell.text if column.words else _number(cell.text) for cell in cells]
            if any(cell.interval for cell in cells):
                for end, name in enumerate(("low", "high")):
                    yield (
                        f"{title}, 95% {name}",
                        [_number(cell.interval[end]) if cell.interval else "" for cell in cells],
                    )
            if column.notes:
                yield column.notes, [cell.note for cell in cells]


def _number(text: str) -> str:
    """As a spreadsheet reads one."""
    return text.replace(MINUS, "-").replace(",", "").lstrip("+") if _NUMBER.fullmatch(text) else text.strip(DASH)


def headed(first: str, *others: str) -> list[Column]:
    """A column of words, then columns of figures."""
    return [Column(first, words=True), *map(Column, others)]


def blank(text: str = DASH) -> Cell:
    return Cell(text, tone="blank")


def estimate(
    value: float | None, interval: tuple[float, float | None] | None = None, show: Callable[[float], str] = figure
) -> Cell:
    if value is None:
        return blank()
    ends = (show(interval[0]), "∞" if interval[1] is None else show(interval[1])) if interval else None
    return Cell(show(value), ends, key=round(value, 3))


def places(digits: int, sign: str = "") -> Callable[[float], str]:
    return lambda value: figure(value, digits, sign)
