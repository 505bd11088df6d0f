"""Units and coded answers, which make several series of one code."""

import numpy as np
import polars as pl

from ehrflow_core import Floats, Ints
from ehrflow_core.assemble.codes import TABLE_OF_KIND, _factorize, _renumber
from ehrflow_core.assemble.times import column
from ehrflow_core.qualifiers import qualify_codes
from ehrflow_core.tables import Tallies

_GIVEN = ("unit", "answer", "answer_name")
QUALIFYING = frozenset(_GIVEN)
_NO_UNIT = "no unit"
# Applied in order, to lower case without spaces. Only spellings of one unit meet here: nothing is converted.
_SAME_UNITS = {
    r"[\[\]{}()\u00b0]": "",
    r"\u03bc|mc(?:ro)?([gl])|micro": "u${1}",
    r"(\d)(\*\*?|e)(\d)": "${1}^${3}",
    r"^[x*]10": "10",
    r"10([369]|12)/": "10^${1}/",
    r"/(mm\^?3|cumm|cmm)$": "/ul",
    r"^(k|thou|10\^3)/ul$": "10^9/l",
    r"^(m|mil|10\^6)/ul$": "10^12/l",
    r"^([mu]?)(iu|units?)\b": "${1}u",
    r"^uu/ml$": "mu/l",
    r"^ng/ml$": "ug/l",
    r"^pg/ml$": "ng/l",
    r"^ug/ml$": "mg/l",
    r"^(sec|secs|seconds?)$": "s",
    r"^(percent|pct)$": "%",
    r"^(bpm|(beats|breaths|1)/min)$": "/min",
    r"^(cel|degc|celsius)$": "c",
    r"^(degf|fahrenheit)$": "f",
    r"^(lbs|lb_av|pounds?)$": "lb",
    r"^(in_i|inch|inches)$": "in",
    r"m\^2": "m2",
    r"^(n/?a|none|null|unknown|nomatchingconcept|-+)$": "",
}


def standard_unit(unit: pl.Expr) -> pl.Expr:
    """One spelling for `MG/DL` and `mg/dL`, or for `K/uL` and `10*9/L`. Null where it says nothing."""
    unit = unit.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s", "")
    for pattern, replacement in _SAME_UNITS.items():
        unit = unit.str.replace_all(pattern, replacement)
    return unit.replace("", None)


def _places(cells: pl.Series) -> tuple[Ints, pl.Series]:
    """Each cell's position among some distinct values. An Enum brings both."""
    if not isinstance(cells.dtype, pl.Enum):
        return _factorize(cells)
    values = cells.dtype.categories
    return cells.to_physical().cast(pl.Int64).fill_null(len(values)).to_numpy(), values.extend_constant(None, 1)


class SeriesBook:
    """Numbers each combination of a code's number, a unit and an answer when it is first met."""

    def __init__(self) -> None:
        # A mark is the number of a unit, an answer and its name.
        self._marks: dict[tuple[str | None, ...], int] = {(None,) * len(_GIVEN): 0}
        self._numbers: dict[tuple[int, int], int] = {}  # by code and mark
        # Most codes only ever have one mark, so by the code's number this holds a mark and their number together.
        self._usual: Ints = np.empty((2, 0), dtype=np.int32)
        self._events = self._values = np.empty(0, dtype=np.int64)

    @property
    def codes(self) -> Ints:
        """The code of each number."""
        return np.array([code for code, _ in self._numbers], dtype=np.int32)

    def number(self, codes: Ints, batch: pl.DataFrame) -> Ints:
        marks = self._mark(batch)
        if (more := int(codes.max()) + 1 - self._usual.shape[1]) > 0:
            self._usual = np.pad(self._usual, ((0, 0), (0, more)), constant_values=-1)
        numbers: Ints = self._usual[1].take(codes)
        if len(odd := np.flatnonzero(self._usual[0].take(codes) != marks)):
            places, pairs = _renumber(codes.take(odd).astype(np.int64) * len(self._marks) + marks.take(odd))
            own_codes, own_marks = np.divmod(pairs, len(self._marks))
            keys = zip(own_codes.tolist(), own_marks.tolist(), strict=True)
            found = np.array([self._numbers.setdefault(key, len(self._numbers)) for key in keys])
            numbers[odd] = found.take(places)
            self._usual[:, own_codes] = own_marks, found
        return numbers

    def _mark(self, batch: pl.DataFrame) -> Ints:
        places: Ints | None = None
        distinct: dict[str, pl.Series] = {}
        for name in (name for name in _GIVEN if name in batch.columns and batch[name].count()):
            numbers, values = _places(batch[name])
            if places is not None:
                numbers, pairs = _renumber(places * len(values) + numbers)
                earlier, own = np.divmod(pairs, len(values))
                distinct, values = {other: known.gather(earlier) for other, known in distinct.items()}, values[own]
            places, distinct[name] = numbers, values
        if places is None:
            return np.zeros(len(batch), dtype=np.int32)
        given = pl.DataFrame(distinct)
        marks = given.select(column(given, name, pl.String) for name in _GIVEN)
        return np.array([self._marks.setdefault(mark, len(self._marks)) for mark in marks.rows()], np.int32).take(
            places
        )

    def count(self, numbers: Ints, values: Floats) -> None:
        """Count the events that are kept."""
        both = np.bincount(numbers * 2 + ~np.isnan(values), minlength=2 * len(self._numbers))
        grown = (0, len(self._numbers) - len(self._events))
        self._events = np.pad(self._events, grown) + both[::2] + both[1::2]
        self._values = np.pad(self._values, grown) + both[1::2]

    def uses(self, codes: int) -> Ints:
        """The number of events, by the code's number."""
        return np.bincount(self.codes[: len(self._events)], self._events, codes).astype(np.int64)

    def settle(
        self, codes: pl.DataFrame, code_rows: Ints, tallies: Tallies
    ) -> tuple[pl.DataFrame, pl.DataFrame | None, Ints]:
        """`Records.codes` and `Records.qualifiers`, and each number's row in them."""
        rows = code_rows.take(self.codes)
        if len(self._marks) == 1:
            return codes, None, rows
        answer = pl.col("answer").str.strip_chars().replace("", None)
        marks = pl.DataFrame(list(self._marks), dict.fromkeys(_GIVEN, pl.String), orient="row")
        series = marks[[mark for _, mark in self._numbers]].with_row_index("number")
        series = series.head(len(self._events)).with_columns(events=self._events, values=self._values)
        series = series.filter(pl.col("events") > 0).with_columns(
            answer,
            unit=pl.when(pl.col("values") > 0).then(standard_unit(pl.col("unit"))),
            answer_name=pl.when(answer.is_not_null()).then(pl.col("answer_name").fill_null(answer)),
        )
        if series["unit"].is_null().all() and series["answer"].is_null().all():
            return codes, None, rows
        numbers = series["number"].to_numpy()
        series = series.hstack(codes[rows.take(numbers)])
        # Among several units, a value that names none may be in any of them.
        several = pl.col("unit").drop_nulls().n_unique().over("kind", "system", "code") > 1
        unsure = several & pl.col("unit").is_null() & (pl.col("values") > 0)
        series = series.with_columns(unit=pl.when(unsure).then(pl.lit(_NO_UNIT)).otherwise("unit"), apart=unsure)
        codes, qualifiers, merged = qualify_codes(series.drop("number", "values"), {})
        rows[numbers] = merged.to_numpy()
        apart = qualifiers.with_columns(codes["kind"]).filter("apart").group_by("kind").agg(pl.sum("events"))
        for kind, events in apart.iter_rows():
            tallies.add(TABLE_OF_KIND[kind], "adjusted", "not in its code's usual unit: made a code of its own", events)
        return codes, qualifiers, rows
