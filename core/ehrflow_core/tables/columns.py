"""The types of column. Each takes a quick path for clean cells, and looks closer only at the rest."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress

import polars as pl

from ehrflow_core.tables.conventions import BadCell, Reading, refuse
from ehrflow_core.tables.parts import DICTIONARY

MAX_CELL_BYTES = 10_000
MAX_NOTE_CHARACTERS = 25_000_000
MISSING = ["", "NULL", "null", "Null", "\\N", "#N/A"]
# In a column of codes these may mean something: NA is sodium.
MISSING_VALUE = [*MISSING, "NA", "N/A", "n/a", "NaN", "nan", "NaT", "None", "<NA>", "-", ".", "?"]
_THOUSANDS = r"^[-+<>=]*[1-9]\d{{0,2}}{}\d{{3}}$"  # or decimals
_SLIPS = 20  # A mark this many times commoner than the other is the table's.
_AS_TEXT = "A spreadsheet probably took it for a number. Export the column again as text."


class Column:
    """A wanted column, found under the first of its names that the table has. If optional and absent, it is null."""

    dtype: pl.DataType = pl.String()
    hint = "string"  # the Arrow type to which a CSV parser may convert clean cells
    large = False  # whether its cells call for small batches

    def __init__(self, *names: str, optional: bool = False) -> None:
        self.names, self.optional = names, optional

    def parse(self, cells: pl.Series, reading: Reading) -> pl.Series:
        raise NotImplementedError


def trimmed(cells: pl.Series, missing: list[str]) -> pl.Series:
    return without(cells.cast(pl.String).str.strip_chars(), missing)


def without(cells: pl.Series, missing: list[str]) -> pl.Series:
    empty = cells.is_in(missing)
    return cells.set(empty, None) if empty.any() else cells


def mend(cells: pl.Series, quick: pl.Series, careful: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Fill the gaps in `quick` with the careful reading of each distinct cell that it failed on."""
    if quick.null_count() == cells.null_count():
        return quick
    hard = cells.filter(quick.is_null()).drop_nulls().unique()
    return quick.fill_null(cells.replace_strict(hard, careful(hard), default=None, return_dtype=quick.dtype))


def _whole_numbers_as_text(cells: pl.Series) -> pl.Series:
    return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")


class Text(Column):
    """A code or a name, without the spaces around it."""

    hint = DICTIONARY

    def parse(self, cells: pl.Series, reading: Reading) -> pl.Series:
        if isinstance(cells.dtype, pl.Enum):
            with suppress(BadCell):  # Only the whole column can say in which row.
                return self._spread(self._tidy(cells.dtype.categories), cells)
        return self._tidy(cells)

    def _spread(self, distinct: pl.Series, cells: pl.Series) -> pl.Series:
        return distinct.gather(cells.to_physical())

    def _tidy(self, cells: pl.Series) -> pl.Series:
        text = trimmed(_whole_numbers_as_text(cells) if cells.dtype.is_float() else cells, MISSING)
        if text.str.ends_with("\0").any():  # as fixed-width exports pad it
            text = trimmed(text.str.strip_chars_end("\0"), MISSING)
        sizes = text.str.len_bytes()
        refuse(text, sizes > MAX_CELL_BYTES, f"is longer than the limit of {MAX_CELL_BYTES:,} bytes. Check its quotes.")
        if sizes.sum() != text.str.len_chars().sum():
            return text.str.normalize("NFC").str.replace_all("\u00a0", " ", literal=True)
        return text


class Category(Text):
    """Text with few values, for `Table.batches`. It may come as an Enum, which `assemble` numbers at little cost."""

    def _spread(self, distinct: pl.Series, cells: pl.Series) -> pl.Series:
        tidy = pl.Enum(distinct.drop_nulls().unique(maintain_order=True))
        return cells if tidy == cells.dtype else distinct.cast(tidy).gather(cells.to_physical())


def any_text(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object, pl.Duration):
        return pl.repeat(None, len(cells), dtype=pl.String, eager=True)
    return trimmed(_whole_numbers_as_text(cells) if cells.dtype.is_float() else cells, MISSING)


class AnyText(Column):
    """A column that nobody may ever use, so nothing in it is refused."""

    def parse(self, cells: pl.Series, reading: Reading) -> pl.Series:
        return any_text(cells)


class Note(Column):
    """Free text, as written."""

    large = True

    def parse(self, cells: pl.Series, reading: Reading) -> pl.Series:
        text = cells.cast(pl.String)
        if (text.str.len_bytes() > MAX_NOTE_CHARACTERS).any():
            limit = f"is longer than the limit of {MAX_NOTE_CHARACTERS:,} characters. Split it, or check its quotes."
            refuse(text, text.str.len_chars() > MAX_NOTE_CHARACTERS, limit)
        return text


class Identifier(Column):
    """An identifier, as text, refused if it has been through a float and lost digits."""

    def parse(self, cells: pl.Series, reading: Reading) -> pl.Series:
        if cells.dtype.is_float():
            exact = 2**24 if cells.dtype == pl.Float32 else 2**53
            refuse(cells, cells.fill_nan(None).abs() >= exact, "has lost digits as a float. Store the column as text.")
            cells = _whole_numbers_as_text(cells)
        cells = cells.cast(pl.String)
        if cells.cast(pl.Int64, strict=False).null_count() == cells.null_count():
            return cells
        text = without(Text().parse(cells, reading), MISSING_VALUE)
        rounded = text.str.contains(r"^-?\d([.,]\d+[eE]\+?|[eE]\+)\d+$")
        refuse(text, rounded, f"is an identifier in scientific notation, which loses digits. {_AS_TEXT}")
        refuse(text, text.str.contains(r"[\r\n]"), "spans lines. Check the file for a stray quote.")
        # pandas writes whole numbers so once their column has a gap.
        pointed = text.str.contains(r"^-?\d+\.0$")
        refuse(text, pointed & (text.str.len_bytes() > 18), f"has lost digits as a float. {_AS_TEXT}")
        return text.str.strip_suffix(".0").zip_with(pointed.fill_null(False), text)


class Integer(Column):
    """A whole number of up to 64 bits, such as a numeric identifier."""

    dtype = pl.Int64()
    hint = "int64"

    def parse(self, cells: pl.Series, reading: Reading) -> pl.Series:
        if cells.dtype.is_integer() or cells.dtype == pl.String:
            numbers = cells.cast(pl.Int64, strict=False)
            if numbers.null_count() == cells.null_count():
                return numbers
        text = Identifier().parse(cells, reading)
        numbers = text.cast(pl.Int64, strict=False)
        refuse(text, numbers.is_null() & text.is_not_null(), "is not a whole number. Correct or remove the row.")
        return numbers


class Number(Column):
    """A number, with a decimal point or comma, and perhaps separated thousands."""

    dtype = pl.Float64()
    hint = "double"

    def parse(self, cells: pl.Series, reading: Reading) -> pl.Series:
        if cells.dtype.is_numeric():
            return cells.cast(pl.Float64)
        cells = cells.cast(pl.String)
        quick = cells.cast(pl.Float64, strict=False)
        if quick.null_count() == cells.null_count() and reading.settings.decimal != "comma":
            return quick
        cells = without(cells, MISSING_VALUE)
        distinct = cells.drop_nulls().unique()
        text = self._digits(distinct.str.normalize("NFKC").str.replace_all(r"[\s']", "").str.replace("\u2212", "-"))
        comma = text.str.contains(_only_with(",", r"\."))
        ambiguous = text.str.contains(_THOUSANDS.format("[.,]"))
        if ambiguous.any() and (text.str.contains(r"\d,\d").any() or reading.settings.decimal == "comma"):
            chosen = reading.settings.decimal
            mark = reading.survey(Number, _decimal_mark) if chosen == "auto" else chosen
            remedy = reading.remedy("decimal", ["point", "comma"], "Write numbers with a decimal point and no commas.")
            unsure = distinct.filter(ambiguous & (mark is None))
            refuse(cells, cells.is_in(unsure.implode()), f"may have decimals or thousands. {remedy}")
            comma |= ambiguous & (mark == "comma")
        pointed = text.str.replace_all(".", "", literal=True).str.replace(",", ".")
        grouped = text.str.contains(r"^[-+]?\d{1,3}(,\d{3})+(\.\d*)?$")
        text = pointed.zip_with(comma, text.str.replace_all(",", "").zip_with(grouped, text))
        values = text.cast(pl.Float64, strict=False)
        numbers = cells.replace_strict(distinct, values, default=None, return_dtype=pl.Float64)
        self._object(cells, numbers.is_null() & cells.is_not_null(), reading)
        return numbers

    def _digits(self, text: pl.Series) -> pl.Series:
        return text

    def _object(self, cells: pl.Series, unread: pl.Series, reading: Reading) -> None:
        refuse(cells, unread, "is not a number. Correct or empty the cell.")


class Measurement(Number):
    """A result such as 7.2, ">8" (read as 8) or "positive" (no value, and counted)."""

    def _digits(self, text: pl.Series) -> pl.Series:
        return text.str.strip_chars_start("<>=~\u2264\u2265").str.strip_suffix("%")

    def _object(self, cells: pl.Series, unread: pl.Series, reading: Reading) -> None:
        reading.tallies.add(reading.table, "kept", "value is not a number: read without it", int(unread.sum()))


class Result(Measurement):
    """A struct of `value`, as a `Measurement`, and `answer`: a short result in words, such as "current smoker"."""

    dtype = pl.Struct({"value": pl.Float64, "answer": pl.String})  # type: ignore[assignment]
    _ANSWER = r"^(\p{L}[^\r\n]{0,49}|\d\+|\++)$"

    def parse(self, cells: pl.Series, reading: Reading) -> pl.Series:
        values = super().parse(cells, reading)
        answers = pl.repeat(None, len(cells), dtype=pl.String, eager=True)
        if values.null_count() > cells.null_count():
            answers = self._answers(cells.set(values.is_not_null(), None))
        return pl.select(pl.when(cells.is_not_null()).then(pl.struct(value=values, answer=answers))).to_series()

    def _answers(self, cells: pl.Series) -> pl.Series:
        # "None" is an answer, to a question about allergies or alcohol.
        text = trimmed(cells, [word for word in MISSING_VALUE if word != "None"])
        text = text.str.to_lowercase().str.replace_all(r"[ \t]+", " ")
        return text.set(~text.str.contains(self._ANSWER).fill_null(False), None)

    def _object(self, cells: pl.Series, unread: pl.Series, reading: Reading) -> None:
        super()._object(cells, self._answers(cells.filter(unread)).is_null(), reading)


def _decimal_mark(columns: Iterator[pl.Series]) -> str | None:
    """The mark that a table shows, in more cells than it would multiply by a thousand: a slip must not do that."""
    shapes = {"point": _only_with(r"\.", ","), "comma": _only_with(",", r"\.")}
    shapes |= {"point multiplies": _THOUSANDS.format(","), "comma multiplies": _THOUSANDS.format(r"\.")}
    counts = Counter[str]()
    for cells in columns:
        text, rows = cells.drop_nulls().value_counts(name="\0rows")
        text = text.str.replace_all(r"[\s']", "")
        counts.update({name: int(rows.filter(text.str.contains(shape)).sum()) for name, shape in shapes.items()})
    for mark, other in (("point", "comma"), ("comma", "point")):
        if counts[mark] > max(counts[f"{mark} multiplies"], _SLIPS * counts[other]):
            return mark
    return None


def _only_with(mark: str, thousands: str) -> str:
    """A pattern for the numbers that make sense only if `mark` is the decimal mark."""
    plainly = rf"(\d*{mark}(\d{{1,2}}|\d{{4,}})|(0?|\d{{4,}}){mark}\d{{3}})([eE][-+]?\d+)?"
    grouped = rf"\d{{1,3}}({thousands}\d{{3}})+({mark}\d+|{thousands}\d{{3}})"
    return rf"^[-+<>=]*({plainly}|{grouped})$"
