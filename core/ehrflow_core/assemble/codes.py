"""A number for each code."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from ehrflow_core import CODES, KINDS, DataError, Ints
from ehrflow_core.assemble.spellings import refuse_ranges, standard_codes
from ehrflow_core.tables import Tallies

TABLE_OF_KIND = {kind: "diagnoses" if kind == "diagnosis" else f"{kind}s" for kind in KINDS}
BILLED = ("diagnosis", "procedure")
IDENTITY = ["kind", "system", "code"]


class CodeBook:
    """Numbers each spelling when it is first met. Work is by distinct code, not by event."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str | None, ...], int] = {}
        self._standard = pl.DataFrame(schema=dict.fromkeys(IDENTITY, pl.String))
        self.kinds: Ints = np.empty(0, dtype=np.int8)  # positions in KINDS, by number
        self.billed = self.empty = np.empty(0, dtype=bool)

    def number(self, batch: pl.DataFrame) -> Ints:
        places, distinct = _distinct_rows([batch[name] if name in batch.columns else None for name in IDENTITY])
        known = len(self._numbers)
        numbers = np.array([self._numbers.setdefault(row, len(self._numbers)) for row in distinct.rows()], np.int32)
        if len(self._numbers) > known:
            self._learn(distinct.filter(numbers >= known))
        return np.asarray(numbers.take(places))

    def _learn(self, new: pl.DataFrame) -> None:
        if strange := set(new["kind"]) - set(KINDS):
            raise DataError(f"An event is of kind {strange.pop()!r}; a source must give one of {', '.join(KINDS)}.")
        refuse_ranges(new)
        standard = standard_codes(new)
        self._standard = pl.concat([self._standard, standard])
        self.kinds = np.append(self.kinds, standard["kind"].cast(pl.Enum(KINDS)).to_physical().to_numpy())
        self.billed = np.append(self.billed, standard["kind"].is_in(BILLED).to_numpy())
        self.empty = np.append(self.empty, standard["code"].is_null().to_numpy())

    def settle(self, uses: Ints, names: Iterable[pl.DataFrame], tallies: Tallies) -> tuple[pl.DataFrame, Ints]:
        """The table of the codes in use, and each number's row in it."""
        spellings = self._standard.with_columns(uses=uses)
        codes = spellings.filter(pl.col("uses") > 0).group_by(IDENTITY).agg(pl.col("uses").sum()).sort(IDENTITY)
        rows = spellings.join(codes.with_row_index("row"), on=IDENTITY, how="left", maintain_order="left")["row"]

        tables = [standard_codes(table).select(*IDENTITY, pl.col("name").cast(pl.String)) for table in names]
        dictionary = pl.concat([CODES.to_frame(), *tables]).drop_nulls()
        useful = dictionary.join(codes, on=IDENTITY, how="semi").group_by(IDENTITY).agg(pl.col("name").min())
        codes = codes.join(useful, on=IDENTITY, how="left", maintain_order="left")
        missing = codes.filter(pl.col("name").is_null()).join(dictionary, on=["kind", "system"], how="semi")
        for kind, events in missing.group_by("kind").agg(pl.col("uses").sum()).iter_rows():
            tallies.add(TABLE_OF_KIND[kind], "kept", "code is not in the dictionary", events)
        codes = codes.select(*IDENTITY, pl.col("name").fill_null(pl.col("code")))
        return codes.rechunk(), rows.cast(pl.Int32).fill_null(0).to_numpy()


def _distinct_rows(columns: list[pl.Series | None]) -> tuple[Ints, pl.DataFrame]:
    """The distinct combinations as text, and each row's position among them."""
    length = max(len(column) for column in columns if column is not None)
    places: Ints | None = None
    distinct: dict[str, pl.Series] = {}
    constants = {}
    for name, column in zip(IDENTITY, columns, strict=True):
        if column is None or not column.ne_missing(column.head(1)).any():
            constants[name] = None if column is None else column.head(1).cast(pl.String).item()
        elif places is None:
            places, distinct[name] = _factorize(column)
        else:
            numbers, values = _factorize(column)
            places, pairs = _renumber(places.astype(np.int64) * len(values) + numbers)
            earlier, own = np.divmod(pairs, len(values))
            distinct = {other: known.gather(earlier) for other, known in distinct.items()} | {name: values.gather(own)}
    table = pl.select(
        *(values.alias(name) for name, values in distinct.items()),
        *(pl.lit(value, pl.String).alias(name) for name, value in constants.items()),
    )
    return np.zeros(length, dtype=np.intp) if places is None else places, table.select(IDENTITY)


def _factorize(column: pl.Series) -> tuple[Ints, pl.Series]:
    if not isinstance(column.dtype, pl.Categorical | pl.Enum) and not column.dtype.is_integer():
        column = column.cast(pl.String).cast(pl.Categorical(pl.Categories.random()))
    physical = column.to_physical().cast(pl.Int64)
    null = int(physical.min()) - 1  # type: ignore[arg-type]
    places, used = _renumber(physical.fill_null(null).to_numpy())
    values = pl.Series(used).replace(null, None).cast(column.to_physical().dtype)
    if not column.dtype.is_integer():
        values = values.cat.to(column.dtype)
    return places, values.cast(pl.String)


def _renumber(numbers: Ints) -> tuple[Ints, Ints]:
    """Like `np.unique(return_inverse=True)`, without the sort."""
    low, high = int(numbers.min()), int(numbers.max())
    if high - low > 16 * len(numbers):
        series = pl.Series(numbers)
        used = series.unique()
        return series.replace_strict(used, pl.Series(np.arange(len(used)))).to_numpy(), used.to_numpy()
    shifted = numbers - low
    present = np.zeros(high - low + 1, dtype=bool)
    present[shifted] = True
    offsets = np.flatnonzero(present)
    ranks = np.empty(len(present), dtype=np.intp)
    ranks[offsets] = np.arange(len(offsets))
    return ranks.take(shifted), offsets + low
