"""Telling a cell that really spans lines from rows that lie between two stray quotes."""

import re

import polars as pl


def swallowing_row(cells: pl.DataFrame, delimiter: str) -> int | None:
    """The first row that, without its quotes, would be several complete rows of one pattern."""
    width, found = cells.width, []
    for column in cells:
        lines = column.str.count_matches("\n", literal=True)
        separators = column.str.count_matches(delimiter, literal=True)
        suspects = ((lines > 0) & (separators == lines * (width - 1))).arg_true()
        found += [
            row for row in suspects if _reads_as_rows(cells.row(row), cells.columns.index(column.name), delimiter)
        ]
    return min(found, default=None)


def _reads_as_rows(row: tuple[str | None, ...], quoted: int, delimiter: str) -> bool:
    """Prose may have the right number of commas by chance, but not an identifier and a date between them."""
    others = (cell or "" if at == quoted else (cell or "").replace(delimiter, " ") for at, cell in enumerate(row))
    lines = [line.split(delimiter) for line in delimiter.join(others).split("\n")]
    if any(len(line) != len(row) for line in lines):
        return False
    alike = [len({_shape(line[at]) for line in lines}) == 1 for at in range(len(row)) if at != quoted]
    numbered = any(_shape(lines[0][at]) == _shape(lines[-1][at]) == "9" for at in range(len(row)) if at != quoted)
    return numbered and 2 * sum(alike) >= len(alike)


def _shape(cell: str) -> str:
    """9 for a number, date or identifier; x for words; or empty."""
    cell = cell.strip()
    return "9" if re.fullmatch(r"\S*\d\S*( \d[\d:.]+( ?[AP]M)?)?", cell) else "x" if cell else ""
