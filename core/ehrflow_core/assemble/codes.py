"""One spelling for each code, and a number for it."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from ehrflow_core import CODES, ICD9, ICD10, KINDS, DataError, Ints
from ehrflow_core.tables import Tallies

LOCAL = "LOCAL"
ICD10_PROCEDURES = "ICD10PCS"
TABLE_OF_KIND = {kind: "diagnoses" if kind == "diagnosis" else f"{kind}s" for kind in KINDS}
BILLED = ("diagnosis", "procedure")
IDENTITY = ["kind", "system", "code"]

_SYSTEMS = {
    **dict.fromkeys(["9", "09", "I9", "ICD9", "ICD09", "ICD9CM", "ICD9DX", "ICD9PROC", "ICD9PCS"], ICD9),
    **dict.fromkeys(["10", "I10", "ICD10", "ICD10CM", "ICD10DX"], ICD10),
    **dict.fromkeys(["SNOMED", "SNOMEDCT", "SCT"], "SNOMED"),
    "ICD10PCS": ICD10_PROCEDURES,
    "LOINC": "LOINC",
    "RXNORM": "RxNorm",
    "NDC": "NDC",
}


def standard_system(system: pl.Expr) -> pl.Expr:
    """`ICD9CM` for `icd-9-cm` and the like. Other names stay, without the colon that separates a key's parts."""
    system = system.cast(pl.String).str.strip_chars()
    bare = system.str.to_uppercase().str.replace(r"\.0$", "").str.replace_all("[^A-Z0-9]", "")
    return bare.replace_strict(_SYSTEMS, default=system.str.replace_all(":", "_"), return_dtype=pl.String)


def standard_codes(codes: pl.DataFrame) -> pl.DataFrame:
    """Respell the columns `system` and `code` as `Records` holds them. A code that says nothing becomes null."""
    kind, system, code = (pl.col(name) for name in IDENTITY)
    codes = codes.with_columns(
        kind.cast(pl.String),
        standard_system(system).replace("", None).fill_null(LOCAL),
        code.cast(pl.String).str.strip_chars().str.normalize("NFC"),
    )
    procedure = kind == "procedure"
    # The dot shows how many leading zeros are missing: 38.9 can only be 038.9.
    padded = code.str.replace(r"^(\d)([.,]|$)", "0${1}${2}")
    padded = pl.when(procedure).then(padded).otherwise(padded.str.replace(r"^(\d\d)([.,]|$)", "0${1}${2}"))
    icd = pl.when(system == ICD9).then(padded).otherwise(code).str.to_uppercase().str.replace_all("[^A-Z0-9]", "")
    icd = pl.when(procedure | icd.str.contains(r"\d")).then(icd)
    return codes.with_columns(
        code=pl.when(system.is_in([ICD9, ICD10, ICD10_PROCEDURES])).then(icd).otherwise(code).replace("", None),
        system=pl.when(procedure & (system == ICD10)).then(pl.lit(ICD10_PROCEDURES)).otherwise(system),
    )


class CodeBook:
    """Numbers each spelling when it is first met. Work is by distinct code, not by event."""

    def __init__(self) -> None:
        self._spellings = pl.DataFrame(schema={**dict.fromkeys(IDENTITY, pl.String), "number": pl.Int32})
        self._standard = self._spellings.select(IDENTITY)
        self.kinds: Ints = np.empty(0, dtype=np.int8)  # positions in KINDS, by number
        self.billed = self.empty = np.empty(0, dtype=bool)

    def number(self, batch: pl.DataFrame) -> Ints:
        places, distinct = _distinct_rows([batch[name] if name in batch.columns else None for name in IDENTITY])
        found = distinct.join(self._spellings, on=IDENTITY, how="left", nulls_equal=True, maintain_order="left")
        numbers = found["number"].fill_null(-1).to_numpy(writable=True)
        if (new := numbers < 0).any():
            numbers[new] = np.arange(new.sum()) + len(self._spellings)
            self._learn(distinct.filter(new).with_columns(number=numbers[new]))
        return numbers.take(places)

    def _learn(self, new: pl.DataFrame) -> None:
        if strange := set(new["kind"]) - set(KINDS):
            raise DataError(f"An event is of kind {strange.pop()!r}; a source must give one of {', '.join(KINDS)}.")
        standard = standard_codes(new.select(IDENTITY))
        self._spellings = pl.concat([self._spellings, new], rechunk=True)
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
