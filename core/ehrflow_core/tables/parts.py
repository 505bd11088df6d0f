"""What every kind of storage offers: a header, and raw batches of some columns."""

import re
import unicodedata
from collections.abc import Collection, Generator, Iterable, Sequence
from typing import Protocol

import polars as pl

# The number of the batch's first row, as the user would count it, and its cells.
type RawBatches = Generator[tuple[int, pl.DataFrame]]
DICTIONARY = "dictionary"  # a hint: give the cells as an Enum, so that each distinct one is looked at once
HEADER_SEARCH_ROWS = 50
_LONGEST_NAME = 200


class Part(Protocol):
    """A file, sheet, database table or frame that holds a table, or some of its rows."""

    @property
    def label(self) -> str:
        """Its name in messages."""

    def header(self, wanted: Collection[str]) -> list[str]:
        """The column names. `wanted` holds plain names that mark the header row, if a title may precede it."""

    def batches(self, wanted: Collection[str], positions: Sequence[int], rows: int) -> RawBatches:
        """The columns at these positions of the header, in this order, about `rows` at a time."""


def plain(name: str) -> str:
    """What "Patient ID", "patient_id" and "PatientID" have in common."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def column_name(name: str) -> str:
    """How `Records` names a source's own column: "Insurance Type" is `insurance_type`."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """The names that equal a pattern as `plain` sees them. In it, * stands for any text and # for a number."""
    pieces = ({"*": ".*", "#": r"\d+"}.get(piece, plain(piece)) for piece in re.split(r"([*#])", pattern))
    shape = re.compile("".join(pieces))
    return [name for name in names if shape.fullmatch(plain(name))]


def header_score(cells: Sequence[str], wanted: Collection[str]) -> tuple[int, int]:
    """Highest for the row that is likeliest to be the header: the most wanted names, else the most cells."""
    names = {cell if cell.isdecimal() else plain(cell[:_LONGEST_NAME]) for cell in cells if cell} - {""}
    found = len(names.intersection(wanted))
    return found, 0 if found else len(names)
