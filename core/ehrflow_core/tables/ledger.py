"""Accounting for every file, sheet, table and column at a location."""

from collections.abc import Collection, Iterator, Mapping

from ehrflow_core import Tally
from ehrflow_core.tables.tallies import Tallies

UNREAD_TABLES = "tables"


class Ledger(Tallies):
    """Tallies that also name whatever no reader has asked for by the time they are iterated."""

    def __init__(self, contents: Mapping[str, str] = {}) -> None:
        """`contents` gives the name to show for each part's label."""
        super().__init__()
        self._contents = dict(contents)
        self._columns: dict[str, tuple[str, set[str]]] = {}

    def never_found(self) -> list[str]:
        return list(self._contents.values())

    def found(self, label: str) -> None:
        self._contents.pop(label, None)

    def asked(self, label: str, table: str, header: list[str], positions: Collection[int]) -> None:
        """One part may serve several tables. A column is unread only if none of them asked for it."""
        _, left = self._columns.setdefault(label, (table, {name.strip() for name in header} - {""}))
        left.difference_update(header[position].strip() for position in positions)

    def __iter__(self) -> Iterator[Tally]:
        yield from super().__iter__()
        rest = Tallies()
        rest.unread(UNREAD_TABLES, "not part of this layout", self._contents.values())
        for table, names in self._columns.values():
            rest.unread(table, "columns", names)
        yield from rest
