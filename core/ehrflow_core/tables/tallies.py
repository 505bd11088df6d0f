"""Counting the rows that rules for dirty data apply to."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias

import polars as pl

from ehrflow_core import Tally

Action: TypeAlias = Literal["left out", "adjusted", "kept"]


class Tallies:
    """Running counts. Iterating gives one `Tally` for each rule that applied, in an order that ignores the input's."""

    def __init__(self) -> None:
        self._rows: Counter[tuple[str, Action, str]] = Counter()

    def add(self, table: str, action: Action, reason: str, rows: float) -> None:
        if rows:
            self._rows[table, action, reason] += int(rows)

    def extend(self, others: Iterable[Tally]) -> None:
        for other in others:
            self.add(other.table, other.action, other.reason, other.rows)

    def leave_out(self, frame: pl.DataFrame, condition: pl.Expr, table: str, reason: str) -> pl.DataFrame:
        """The frame without the rows that meet the condition."""
        kept = frame.remove(condition)
        self.add(table, "left out", reason, len(frame) - len(kept))
        return kept

    def count(self, frame: pl.DataFrame, condition: pl.Expr, table: str, action: Action, reason: str) -> None:
        self.add(table, action, reason, frame.select(condition.sum()).item())

    def __iter__(self) -> Iterator[Tally]:
        for key in sorted(self._rows):
            yield Tally(*key, self._rows[key])
