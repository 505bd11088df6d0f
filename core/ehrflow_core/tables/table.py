"""A table, read as typed batches of the wanted columns."""

import re
from collections import Counter
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress

import polars as pl
from attrs import evolve, frozen

from ehrflow_core import Context, DataError
from ehrflow_core.tables.ahead import ahead
from ehrflow_core.tables.columns import AnyText, Column, any_text
from ehrflow_core.tables.conventions import BadCell, Reading, Settings
from ehrflow_core.tables.databases import DatabaseTable
from ehrflow_core.tables.delimited import Delimited
from ehrflow_core.tables.ledger import Ledger
from ehrflow_core.tables.parts import Part, column_name, plain
from ehrflow_core.tables.typed import Frame, Parquet, Sheet

_BATCH_ROWS, _LARGE_BATCH_ROWS = 500_000, 10_000
_MOST_PARSERS = 4  # More would outrun the one thread that uses the batches.
_TESTED = "\0tested "
_WRITTEN = "\0written"  # a column that marks the lines that are not blank


@frozen(eq=False)
class Table:
    """Holds nothing open, and can be read any number of times."""

    name: str
    parts: Sequence[Part]
    settings: Settings
    context: Context
    tallies: Ledger
    advice: str = ""  # added to the message about a missing column
    condition: pl.Expr | None = None

    @property
    def label(self) -> str:
        return self.parts[0].label

    def has(self, *names: str) -> bool:
        """Whether there is a column with any of these names."""
        wanted = {plain(name) for name in names}
        return any(plain(name) in wanted for name in self.parts[0].header(wanted))

    def holds_numbers(self, *names: str) -> bool:
        """Whether a column is stored as numbers, which have no leading zeros. A sheet has no type for a column."""
        for part in self.parts:
            if isinstance(part, DatabaseTable):
                types = [declared for name, declared in part.columns if plain(name) in map(plain, names)]
                if any(re.search(r"(?i)int|real|floa|doub|num|dec", declared) for declared in types):
                    return True
            elif isinstance(part, Parquet | Frame):
                positions = [at for at, name in enumerate(part.header(())) if plain(name) in map(plain, names)]
                with closing(part.batches((), positions, 1_000)) as batches:
                    first = next(batches, None) if positions else None
                if first is not None and any(dtype.is_numeric() for dtype in first[1].dtypes):
                    return True
        return False

    def where(self, condition: pl.Expr) -> Table:
        """Only the rows that meet a condition on columns of text. The cells of the others are never parsed."""
        return evolve(self, condition=condition)

    def uncounted(self) -> Table:
        """With tallies of its own, for a pass that only looks."""
        return evolve(self, tallies=Ledger())

    def named(self, name: str) -> Table:
        """Under this name in progress bars and tallies."""
        return evolve(self, name=name)

    def with_bare_quotes(self) -> Table:
        """Read quotes as ordinary characters if the file is tab-separated, as Athena's vocabularies are."""
        parts = [evolve(part, bare_quotes=True) if isinstance(part, Delimited) else part for part in self.parts]
        return evolve(self, parts=parts)

    def foresee(self, columns: Mapping[str, Column]) -> None:
        """Account now for columns that will be read later, or never. A fault shows only when they are read."""
        with suppress(DataError):
            for part in self.parts:
                self._locate(columns, part)

    def header(self, columns: Mapping[str, Column]) -> list[str]:
        """The names of all its columns. Those of `columns` tell the header row from a title."""
        return list(dict.fromkeys(name.strip() for part in self.parts for name in part.header(_names(columns))))

    def read(self, columns: Mapping[str, Column], *, others: bool | Collection[str] = False) -> pl.DataFrame:
        """The whole table. `others` adds a struct of that name, with these columns as text, or with all the rest."""
        rest = self._others(columns, others) if others else {}
        columns = {**columns, **rest}
        empty = pl.DataFrame(schema={name: column.dtype for name, column in columns.items()})
        whole = pl.concat([empty, *self.batches(columns)], rechunk=True)
        fields = [pl.col(key).alias(column_name(column.names[0])) for key, column in rest.items()]
        return whole.with_columns(others=pl.struct(fields)).drop(*rest) if rest else whole

    def _others(self, columns: Mapping[str, Column], chosen: bool | Collection[str]) -> dict[str, Column]:
        header = self.parts[0].header(wanted := _names(columns))
        counts = Counter(map(plain, header))
        if isinstance(chosen, bool):
            taken = {self._position(column, header, self.parts[0], wanted) for column in columns.values()}
            chosen = [name for position, name in enumerate(header) if position not in taken]
        return {
            f"\0{name}": AnyText(name, optional=True) for name in chosen if plain(name) and counts[plain(name)] == 1
        }

    def batches(self, columns: Mapping[str, Column], *, keep_gaps: bool = False) -> Generator[pl.DataFrame]:
        """The columns, under their keys. Rows in which they are all empty are passed over.

        With `keep_gaps` only blank lines are, so that the caller can number the rows.
        """

        def cells_of(kind: type) -> Iterator[pl.Series]:
            for _, _, raw in self._raw(columns, as_text=True):
                yield from (
                    cells for cells in raw if isinstance(columns.get(cells.name), kind) and cells.dtype == pl.String
                )

        reading = Reading(self.name, self.settings, self.tallies, cells_of)
        raw_batches = self._raw(columns, as_text=self.settings.decimal == "comma", mark_written=keep_gaps)
        with (
            closing(ahead(raw_batches) if self.context.jobs > 1 else raw_batches) as source,
            self.context.progress.task(f"Reading {self.name}") as advance,
        ):
            for part, first_row, raw in source:
                batch = pl.DataFrame([_parse(raw, *item, reading, part, first_row) for item in columns.items()])
                if keep_gaps:
                    batch = batch.filter(raw[_WRITTEN])
                elif all(batch[name].has_nulls() for name, column in columns.items() if not column.large):
                    blank = [(pl.col(name).str.strip_chars() == "") for name in columns if columns[name].large]
                    empty = [pl.col(name).is_null() for name in columns if not columns[name].large]
                    batch = batch.remove(*empty, *(condition.fill_null(True) for condition in blank))
                advance(len(raw))
                if len(batch):
                    yield batch

    def _raw(
        self, columns: Mapping[str, Column], *, as_text: bool, mark_written: bool = False
    ) -> Generator[tuple[Part, int, pl.DataFrame]]:
        tested = [] if self.condition is None else self.condition.meta.root_names()
        columns = {**columns, **{_TESTED + name: AnyText(name) for name in tested}}
        wanted = _names(columns)
        rows = _LARGE_BATCH_ROWS if any(column.large for column in columns.values()) else _BATCH_ROWS
        for part in self.parts:
            header, found = self._locate(columns, part)
            positions = sorted({position for position in found.values() if position is not None})
            if mark_written:
                positions = list(range(len(header)))
            if isinstance(part, Delimited):
                sole = [(at, key) for key, at in found.items() if list(found.values()).count(at) == 1]
                hints = {at: columns[key].hint for at, key in sole if at is not None and not as_text}
                part = evolve(part, hints=hints, threads=min(self.context.jobs, _MOST_PARSERS))
            with closing(part.batches(wanted, positions or [0], rows)) as batches:
                for first_row, cells in batches:
                    raw = {key: cells.to_series(positions.index(at)) for key, at in found.items() if at is not None}
                    if mark_written:
                        raw[_WRITTEN] = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
                    batch = pl.DataFrame(raw)
                    if self.condition is not None:  # Emptied, not removed, so that the rows keep their numbers.
                        met = pl.DataFrame({name: any_text(raw[_TESTED + name]) for name in tested})
                        batch = batch.select(pl.when(met.select(self.condition).to_series()).then(pl.all()))
                    yield part, first_row, batch

    def _locate(self, columns: Mapping[str, Column], part: Part) -> tuple[list[str], dict[str, int | None]]:
        header = part.header(wanted := _names(columns))
        found = {key: self._position(column, header, part, wanted) for key, column in columns.items()}
        self.tallies.asked(part.label, self.name, header, [at for at in found.values() if at is not None])
        if isinstance(part, Sheet):
            self.tallies.unread(self.name, "sheets", part.other_sheets(wanted))
        return header, found

    def _position(self, column: Column, header: list[str], part: Part, known: set[str]) -> int | None:
        for name in column.names:
            positions = [position for position, cell in enumerate(header) if plain(cell) == plain(name)]
            if len(positions) > 1:
                raise DataError(f"{part.label} has {len(positions)} columns named {name!r}. Keep one of them.")
            if positions:
                return positions[0]
        if column.optional:
            return None
        if not any(plain(cell) in known for cell in header):  # This may be a patient's row, so it is not shown.
            raise DataError(
                f"{part.label} has no column {column.names[0]!r}, nor any other that was expected. "
                f"Check that it has a header row. {self.advice}".strip()
            )
        shown = ", ".join(cell.strip()[:30] for cell in header[:25] if plain(cell)[:1].isalpha())
        raise DataError(
            f"{part.label} has no column {column.names[0]!r}. Its header has: {shown}. "
            + (self.advice or "Add the column, or correct its name.")
        )


def _names(columns: Mapping[str, Column]) -> set[str]:
    return {plain(name) for column in columns.values() for name in column.names}


def _parse(raw: pl.DataFrame, key: str, column: Column, reading: Reading, part: Part, first_row: int) -> pl.Series:
    if key not in raw.columns:
        return pl.repeat(None, len(raw), dtype=column.dtype, eager=True).alias(key)
    try:
        return column.parse(raw[key], reading).alias(key)
    except BadCell as error:
        row = first_row + error.position
        raise DataError(f"{part.label}, row {row:,}, column {column.names[0]}: {error}") from None
    except pl.exceptions.PolarsError:
        raise DataError(
            f"{part.label}: column {column.names[0]} holds {raw[key].dtype}, which cannot be read. Store it as text."
        ) from None
