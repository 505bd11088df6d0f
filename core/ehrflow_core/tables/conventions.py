"""How a table writes values that can be read in two ways."""

import re
from collections.abc import Callable, Iterator
from typing import Any, Literal

import polars as pl
from attrs import Factory, define, frozen

from ehrflow_core.tables.tallies import Tallies

type DateOrder = Literal["auto", "day-first", "month-first"]
type DecimalMark = Literal["auto", "point", "comma"]
_LONGEST_SHAPE = 25


class BadCell(Exception):
    """A value that cannot be read. `Table` adds where it is.

    Messages get pasted into tickets, so this gives the value's shape and never the value.
    """

    def __init__(self, cells: pl.Series, wrong: pl.Series, problem: str) -> None:
        self.position = int(wrong.fill_null(False).arg_true()[0])
        value = str(cells[self.position])
        shape = re.sub(r"\d", "9", re.sub(r"[^\W\d]", "x", value[:_LONGEST_SHAPE]))
        super().__init__(f"a cell of the form {shape + '...' * (len(value) > _LONGEST_SHAPE)!r} {problem}")


def refuse(cells: pl.Series, wrong: pl.Series, problem: str) -> None:
    if wrong.any():
        raise BadCell(cells, wrong, problem)


@frozen
class Settings:
    """The user's choices, the source whose options set them, and what was settled for all its tables."""

    source: str | None = None
    dates: DateOrder = "auto"
    decimal: DecimalMark = "auto"
    settable: bool = False
    settled: dict[str, Any] = Factory(dict)


@define
class Reading:
    """The state of one pass over one table."""

    table: str
    settings: Settings
    tallies: Tallies
    cells_of: Callable[[type], Iterator[pl.Series]]  # a fresh pass over all the text columns of a type
    _verdicts: dict[object, Any] = Factory(dict)

    def survey[Verdict](self, kind: type, judge: Callable[[Iterator[pl.Series]], Verdict]) -> Verdict:
        """What `judge` makes of the whole table, so that no batch or order of rows decides it. It is asked once."""
        if judge not in self._verdicts:
            self._verdicts[judge] = judge(self.cells_of(kind))
        verdict: Verdict = self._verdicts[judge]
        return verdict

    def remedy(self, option: str, choices: list[str], otherwise: str) -> str:
        if not self.settings.settable:
            return otherwise
        return "Give " + " or ".join(f"--{self.settings.source}.{option} {choice}" for choice in choices) + "."
