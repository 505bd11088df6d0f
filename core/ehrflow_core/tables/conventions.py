"""How a table writes values that can be read in two ways."""

from collections.abc import Callable, Iterator
from typing import Literal, TypeAlias

import polars as pl
from attrs import Factory, define, frozen

from ehrflow_core.tables.tallies import Tallies

DateOrder: TypeAlias = Literal["auto", "day-first", "month-first"]
DecimalMark: TypeAlias = Literal["auto", "point", "comma"]


class BadCell(Exception):
    """A value that cannot be read. `Table` adds where it is."""

    def __init__(self, cells: pl.Series, wrong: pl.Series, problem: str) -> None:
        self.position = int(wrong.fill_null(False).arg_true()[0])
        value = str(cells[self.position])
        super().__init__(f"{value[:40]!r}{'...' if len(value) > 40 else ''} {problem}")


def refuse(cells: pl.Series, wrong: pl.Series, problem: str) -> None:
    if wrong.any():
        raise BadCell(cells, wrong, problem)


@frozen
class Settings:
    """The user's choices, and the source whose options set them."""

    source: str | None = None
    dates: DateOrder = "auto"
    decimal: DecimalMark = "auto"
    settable: bool = False


@define
class Reading:
    """The state of one pass over one table."""

    table: str
    settings: Settings
    tallies: Tallies
    cells_of: Callable[[type], Iterator[pl.Series]]  # a fresh pass over all the columns of a type
    _settled: dict[str, str | None] = Factory(dict)

    def convention(self, option: str, kind: type, evidence: dict[str, str]) -> str | None:
        """The user's choice; else the only one whose pattern occurs in the table; else None."""
        if (choice := getattr(self.settings, option)) != "auto":
            return str(choice)
        if option not in self._settled:
            seen: set[str] = set()
            for cells in self.cells_of(kind):
                distinct = cells.unique().str.strip_chars()
                seen.update(name for name, pattern in evidence.items() if distinct.str.contains(pattern).any())
            self._settled[option] = seen.pop() if len(seen) == 1 else None
        return self._settled[option]

    def remedy(self, option: str, choices: list[str], otherwise: str) -> str:
        if not self.settings.settable:
            return otherwise
        return "Give " + " or ".join(f"--{self.settings.source}.{option} {choice}" for choice in choices) + "."
