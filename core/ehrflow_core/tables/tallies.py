"""Counting the rows that rules for dirty data apply to, and naming what was not read."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, SupportsInt

import polars as pl

from ehrflow_core import Tally

type Action = Literal["left out", "adjusted", "kept", "unread"]
_MOST_ALIKE = 4


class Tallies:
    """Running counts. Iterating gives one `Tally` for each rule that applied, in an order that ignores the input's."""

    def __init__(self) -> None:
        self._rows: Counter[tuple[str, Action, str]] = Counter()
        self._unread: defaultdict[tuple[str, str], set[str]] = defaultdict(set)

    def add(self, table: str, action: Action, reason: str, rows: SupportsInt) -> None:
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

    def unread(self, table: str, what: str, names: Iterable[str]) -> None:
        """Name files, columns or the like that were passed over."""
        self._unread[table, what].update(names)

    def __iter__(self) -> Iterator[Tally]:
        for key in sorted(self._rows):
            yield Tally(*key, self._rows[key])
        for (table, what), names in sorted(self._unread.items()):
            if names:
                yield Tally(table, "unread", f"{what}: {listed(names)}", len(names))


def listed(names: Iterable[str]) -> str:
    """Many names that differ only in their digits become one: they would be long, and may number patients."""
    alike = defaultdict(list)
    for name in sorted(names, key=str.casefold):
        alike[re.sub(r"[0-9a-f-]{16,}|\d+", "#", name)].append(name)
    return ", ".join(
        f"{shape} ({len(group):,} of them)" if len(group) > _MOST_ALIKE else ", ".join(group)
        for shape, group in alike.items()
    )
