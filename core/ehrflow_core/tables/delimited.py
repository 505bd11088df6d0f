"""CSV and its relatives. Arrow parses them, one block at a time."""

import codecs
import copy
import csv
import io
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import islice
from typing import Any

import numpy as np
import polars as pl
from attrs import Factory, frozen

from ehrflow_core import DataError
from ehrflow_core.tables.ahead import map_ahead
from ehrflow_core.tables.parts import DICTIONARY, HEADER_SEARCH_ROWS, RawBatches, header_score
from ehrflow_core.tables.stored import Stored
from ehrflow_core.tables.stray_quotes import swallowing_row

MAX_ROW_BYTES = 32 * 2**20
_BLOCK_BYTES = 16 * 2**20
_HEAD_BYTES = 100_000
_DELIMITERS = ",;\t|"
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
type _Lines = list[bytes | memoryview]
type _Parsed = tuple[pl.DataFrame, bytes]


@frozen
class _Layout:
    delimiter: str
    header: list[str]
    rows_before_data: int
    bytes_before_data: int


@frozen
class Delimited:
    file: Stored
    bare_quotes: bool = False
    hints: Mapping[int, str] = Factory(dict)  # by position, an Arrow type to try before falling back to text
    threads: int = 1
    layouts: dict[frozenset[str], _Layout] = Factory(dict)  # as found, by the names that were wanted

    @property
    def label(self) -> str:
        return self.file.label

    def header(self, wanted: Collection[str]) -> list[str]:
        return self._layout(wanted).header

    def batches(self, wanted: Collection[str], positions: Sequence[int], rows: int) -> RawBatches:
        layout = self._layout(wanted)
        quoted = not (self.bare_quotes and layout.delimiter == "\t")
        parser = _Parser(self.label, layout, quoted, positions, self.hints)
        row, rest, guessing = layout.rows_before_data + 1, b"", self.threads > 1

        def guessed(lines: _Lines) -> tuple[_Lines, _Parsed | None]:
            """Blocks are parsed side by side, on the guess that none starts inside quotes."""
            return lines, parser.guess(lines) if guessing else None

        with (
            closing(self._whole_lines(layout.bytes_before_data)) as blocks,
            closing(map_ahead(guessed, blocks, self.threads)) as guesses,
        ):
            for lines, guess in guesses:
                cells, rest = guess if guess and not rest else parser.parse([rest, *lines], row)
                guessing &= not rest  # In a file of notes, most guesses would be wrong.
                yield row, cells
                row += len(cells)
                if len(rest) > MAX_ROW_BYTES:
                    raise DataError(
                        f"{self.label}, row {row:,}: the row is longer than the limit of {MAX_ROW_BYTES >> 20} MB, "
                        "or a quote in it is never closed. Close the quote, or split the row."
                    )
        if rest:
            raise DataError(
                f"{self.label}, row {row:,}: a quote is never closed. Close it; or, if the file was cut off, "
                "export it again."
            )

    def _whole_lines(self, skip: int) -> Generator[_Lines]:
        rest = b""
        with closing(self._blocks(_BLOCK_BYTES)) as blocks:
            for block in blocks:
                start, skip = min(skip, len(block)), max(skip - len(block), 0)
                end = max((block.rfind(b"\n") + 1) or (block.rfind(b"\r", 0, -1) + 1), start)
                if end > start:
                    yield [rest, memoryview(block)[start:end]]
                    rest = b""
                rest += block[end:]
                if len(rest) > MAX_ROW_BYTES:
                    yield [rest]  # The parser hands it back as unfinished, and it is refused with its row's number.
                    return

    def _blocks(self, size: int) -> Generator[bytes]:
        """The text as UTF-8, ending with a line end."""
        with self.file.open() as stream:
            decoder, text = None, b"\n"
            while block := stream.read(size):
                if decoder is None and (b"\0" in block or not block.isascii()):  # ASCII needs no decoding.
                    block += stream.read(4)  # so that the first telling character is whole
                    decoder = self._decoder(block)
                yield (text := decoder.decode(block).encode() if decoder else block)
        if not text.endswith(b"\n"):
            yield b"\n"

    def _decoder(self, block: bytes) -> codecs.IncrementalDecoder:
        import chardet

        if not (encoding := chardet.detect(block, max_bytes=len(block), include_encodings=_ENCODINGS)["encoding"]):
            raise DataError(f"{self.label} is not a text file. Save the table as CSV, Parquet or .xlsx.")
        return codecs.getincrementaldecoder(encoding)()

    def _layout(self, wanted: Collection[str]) -> _Layout:
        if (key := frozenset(wanted)) not in self.layouts:
            self.layouts[key] = self._find_layout(wanted)
        return self.layouts[key]

    def _find_layout(self, wanted: Collection[str]) -> _Layout:
        with closing(self._blocks(_HEAD_BYTES)) as blocks:
            head = next(blocks, b"").decode()
        if not head.strip():
            raise DataError(f"{self.label} is empty: it lacks even a header row. Export it again, or remove it.")
        candidates = []
        for delimiter in [mark for mark in _DELIMITERS if mark in head] or ",":
            lines = io.StringIO(head, newline="")
            for number, cells in enumerate(islice(csv.reader(lines, delimiter=delimiter), HEADER_SEARCH_ROWS), 1):
                candidates.append((header_score(cells, wanted), -number, len(cells), delimiter, cells, lines.tell()))
        _, number, _, delimiter, header, end = max(candidates, key=lambda candidate: candidate[:3])
        return _Layout(delimiter, header, -number, len(head[:end].encode()))


def _as_frame(table: Any) -> pl.DataFrame:
    """Left to itself, polars would hash every cell of a dictionary again."""
    columns = []
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        if not hasattr(chunks.type, "index_type"):
            columns.append(pl.Series(name, chunks))
            continue
        cells = chunks.combine_chunks()
        places, values = pl.Series(name, cells.indices), pl.Series(name, cells.dictionary, dtype=pl.String)
        if 4 * len(values) > len(places):  # Hardly any repeats.
            columns.append(values.gather(places))
        else:
            distinct = pl.Enum(values)
            columns.append(places.cast(pl.Series(dtype=distinct).to_physical().dtype).cat.to(distinct))
    return pl.DataFrame(columns)


class _Parser:
    """Parses whole lines, and returns the start of a quoted row that runs on past them.

    Such a row cannot be found by counting quotes, since an unquoted cell may hold one (5" needle). So a trailer is
    added that gives the last row too many cells, inside quotes or not, and Arrow reports that row's text.
    """

    def __init__(
        self, label: str, layout: _Layout, quoted: bool, positions: Sequence[int], hints: Mapping[int, str]
    ) -> None:
        self._label, self._layout, self._quoted, self._positions, self._hints = label, layout, quoted, positions, hints
        self._trailer = '\x1e"' + layout.delimiter * len(layout.header)
        self._rest = ""
        self._blank: list[int] = []
        self._ragged: Any = None

    def guess(self, lines: _Lines) -> _Parsed | None:
        """For any thread. A fault is left for `parse`, which knows where the lines really start."""
        twin = copy.copy(self)
        with suppress(DataError, ValueError):
            parsed = twin.parse(lines, 0)
            return parsed if twin._hints is self._hints else None
        return None

    def parse(self, lines: _Lines, first_row: int) -> _Parsed:
        import pyarrow as pa

        self._rest, self._blank = "", []
        data = b"".join([*lines, self._trailer.encode()])
        try:
            cells = _as_frame(self._read(data, {at: self._hints.get(at, "string") for at in self._positions}))
        except pa.ArrowInvalid:
            if self._ragged is not None:
                raise DataError(
                    f"{self._label}, row {first_row + self._ragged.number - 1:,}: the header has "
                    f"{len(self._layout.header)} cells, but this row has {self._ragged.actual_columns}. Put quotes "
                    f"around any value that contains {self._layout.delimiter!r}, and complete or remove the row."
                ) from None
            if not self._hints:
                raise
            self._hints = {}
            return self.parse(lines, first_row)
        if self._quoted and data.find(b'"', 0, -len(self._trailer)) >= 0:
            self._check_quotes(data, len(cells), first_row)
        if self._blank:  # Put them back, to keep the row numbers.
            blank = pl.int_range(len(cells) + len(self._blank), eager=True).is_in(self._blank)
            cells = cells.select(pl.all().gather(pl.when(~blank).then((~blank).cum_sum().cast(pl.Int64) - 1)))
        return cells, self._rest.encode()

    def _check_quotes(self, data: bytes, rows: int, first_row: int) -> None:
        if np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")) <= rows + len(self._blank):
            return
        self._blank = []
        cells = pl.DataFrame(self._read(data, dict.fromkeys(range(len(self._layout.header)), "string")))
        if (row := swallowing_row(cells, self._layout.delimiter)) is not None:
            raise DataError(
                f"{self._label}, row {first_row + row:,}: a stray quote opens a cell that swallows the next rows. "
                'Remove it; or put the cell in quotes, with its own written twice: """large"" mass".'
            )

    def _read(self, data: bytes, wanted: Mapping[int, str]) -> Any:
        from pyarrow import BufferReader, dictionary
        from pyarrow import csv as arrow

        names = [str(position) for position in range(len(self._layout.header))]
        types = {
            names[at]: dictionary("int32", "string") if kind == DICTIONARY else kind for at, kind in wanted.items()
        }
        return arrow.read_csv(
            BufferReader(data),
            arrow.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            arrow.ParseOptions(
                delimiter=self._layout.delimiter,
                quote_char='"' if self._quoted else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=self._on_ragged,
            ),
            arrow.ConvertOptions(
                include_columns=list(types),
                column_types=types,
                check_utf8=False,
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=len(names) > 1,
            ),
        )

    def _on_ragged(self, row: Any) -> str:
        if row.text.endswith(self._trailer):
            self._rest = row.text.removesuffix(self._trailer)
        elif not row.text.strip(f' \t\x1a"{self._layout.delimiter}'):
            self._blank.append(row.number - 1)
        else:
            self._ragged = row
            return "error"
        return "skip"
