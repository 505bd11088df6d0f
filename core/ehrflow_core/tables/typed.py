"""Parquet files, Excel sheets and frames in memory."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import polars as pl
from attrs import frozen

from ehrflow_core import DataError
from ehrflow_core.tables.parts import HEADER_SEARCH_ROWS, RawBatches, header_score
from ehrflow_core.tables.stored import Stored, damaged

_EXCEL_ROWS = 1_048_576


@frozen
class Parquet:
    file: Stored

    @property
    def label(self) -> str:
        return self.file.label

    def header(self, wanted: Collection[str]) -> list[str]:
        with self._scan() as scan:
            return scan.collect_schema().names()

    def batches(self, wanted: Collection[str], positions: Sequence[int], rows: int) -> RawBatches:
        with self._scan() as scan:
            first = 1
            for batch in scan.select(pl.nth(positions)).collect_batches(chunk_size=rows):
                yield first, batch
                first += len(batch)

    @contextmanager
    def _scan(self) -> Iterator[pl.LazyFrame]:
        try:
            yield pl.scan_parquet(self.file.source(), glob=False, hive_partitioning=False)
        except (pl.exceptions.PolarsError, OSError) as error:
            raise damaged(self.label, error) from None


@contextmanager
def _workbook(file: Stored) -> Iterator[Any]:
    import fastexcel

    try:
        yield fastexcel.read_excel(file.source())
    except fastexcel.FastExcelError as error:
        raise damaged(file.label, error) from None


def sheet_names(file: Stored) -> list[str]:
    with _workbook(file) as book:
        return list(book.sheet_names)


@frozen
class Sheet:
    """The named sheet; or else the one whose header fits best."""

    file: Stored
    name: str | None = None

    @property
    def label(self) -> str:
        return self.file.label if self.name is None else f"{self.file.label}, sheet {self.name}"

    def header(self, wanted: Collection[str]) -> list[str]:
        cells, row = self._locate(wanted)
        return [cell or "" for cell in cells.row(row)]

    def batches(self, wanted: Collection[str], positions: Sequence[int], rows: int) -> RawBatches:
        cells, row = self._locate(wanted)
        if len(cells) >= _EXCEL_ROWS:
            raise DataError(f"{self.label} fills Excel's {_EXCEL_ROWS:,} rows, so it was cut off. Export it as CSV.")
        for start in range(row + 1, len(cells), rows):
            yield start + 1, cells.slice(start, rows).select(pl.nth(positions))

    def other_sheets(self, wanted: Collection[str]) -> list[str]:
        """Those that hold something, and are passed over."""
        chosen, _ = self._locate(wanted)
        return [name for name, cells in self._sheets.items() if cells is not chosen and len(cells)]

    def _locate(self, wanted: Collection[str]) -> tuple[pl.DataFrame, int]:
        candidates = [
            (header_score([cell or "" for cell in values], wanted), cells, row)
            for cells in self._sheets.values()
            for row, values in enumerate(cells.head(HEADER_SEARCH_ROWS).iter_rows())
        ]
        if not candidates:
            raise DataError(f"{self.label} is empty: it lacks even a header row. Fill it in, or remove it.")
        score, cells, row = max(candidates, key=lambda candidate: candidate[0])
        if score[0] > 1 and any(other is not cells and rival == score for rival, other, _ in candidates):
            raise DataError(f"{self.label} has several sheets with this table's columns. Put its rows on one sheet.")
        return cells, row

    @cached_property
    def _sheets(self) -> dict[str, pl.DataFrame]:
        with _workbook(self.file) as book:
            names = book.sheet_names if self.name is None else [self.name]
            return {
                name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars() for name in names
            }


@frozen(eq=False)
class Frame:
    """A polars frame, lazy or not, or a pandas frame."""

    label: str
    frame: Any

    @classmethod
    def of(cls, name: str, frame: Any) -> Frame:
        if isinstance(frame, pl.DataFrame | pl.LazyFrame):
            return cls(f"The frame {name!r}", frame.lazy())
        if not hasattr(frame, "iloc") or not hasattr(frame, "columns"):
            raise DataError(f"The table {name!r} is a {type(frame).__name__}. Give a pandas or polars data frame.")
        levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
        return cls(f"The frame {name!r}", frame.reset_index(levels) if levels else frame)

    def header(self, wanted: Collection[str]) -> list[str]:
        names = self.frame.collect_schema() if isinstance(self.frame, pl.LazyFrame) else self.frame.columns
        return [str(name) for name in names]

    def batches(self, wanted: Collection[str], positions: Sequence[int], rows: int) -> RawBatches:
        if isinstance(self.frame, pl.LazyFrame):
            cells = self.frame.select(pl.nth(positions)).collect()
        else:
            cells = pl.DataFrame({str(at): _from_pandas(self.frame.iloc[:, at]) for at in positions})
        for start in range(0, len(cells), rows):
            yield start + 1, cells.slice(start, rows)


def _from_pandas(column: Any) -> pl.Series:
    # A column of objects may mix numbers, dates and text.
    return pl.Series(pl.from_pandas(column.astype("string") if column.dtype == object else column))
