"""Units and coded answers as part of a code, so that no two meanings are pooled.

An answer always ends its code: `SMOKING=current`. A code's usual unit goes unsaid, and any other ends it:
`2345-7 [mmol/l]`.
"""

import hashlib
import re
from collections.abc import Mapping

import polars as pl

QUALIFIERS = pl.Schema(
    {
        "unit": pl.String(),
        "apart": pl.Boolean(),  # whether the unit is not the usual one
        "answer": pl.String(),
        "answer_name": pl.String(),
        "events": pl.Int64(),
    }
)
_IDENTITY = ["kind", "system", "code"]
_UNIT = pl.when("apart").then(" [" + pl.col("unit") + "]").fill_null("")
_ENDINGS = {
    "code": ("=" + pl.col("answer")).fill_null("") + _UNIT,
    "name": (": " + pl.col("answer_name")).fill_null("") + _UNIT,
}
_STANDARD_UNIT = re.compile(r"(?:[munpfkdc]?(?:mol|osm|eq|iu|[glums])|hg|min|h|bpm|cel|[^a-z])+")


def unit_label(unit: str) -> str:
    """How a model remembers a unit. An odd one may be a single patient's free text, so only its digest is kept."""
    standard = len(unit) <= 12 and not re.search(r"\d{3}", unit) and _STANDARD_UNIT.fullmatch(unit)
    return unit if standard else "#" + hashlib.blake2b(unit.encode(), digest_size=4).hexdigest()


def merge_codes(codes: pl.DataFrame, *more: pl.Expr) -> tuple[pl.DataFrame, pl.Series]:
    """The distinct codes, sorted, and each given row's place among them. `more` says how to merge other columns."""
    merging = [pl.col("name").min(), *more]
    rest = pl.exclude(*_IDENTITY, *(column.meta.output_name() for column in merging)).first()
    merged = codes.group_by(_IDENTITY).agg(*merging, rest).sort(_IDENTITY)
    numbered = merged.select(_IDENTITY).with_row_index("row")
    rows = codes.select(_IDENTITY).join(numbered, on=_IDENTITY, how="left", maintain_order="left")["row"]
    return merged, rows.cast(pl.Int32)


def plain_codes(codes: pl.DataFrame, qualifiers: pl.DataFrame) -> pl.DataFrame:
    plain = (pl.col(name).str.strip_suffix(ending) for name, ending in _ENDINGS.items())
    return codes.hstack(qualifiers).with_columns(plain).drop(qualifiers.columns)


def qualify_codes(plain: pl.DataFrame, units: Mapping[str, str]) -> tuple[pl.DataFrame, pl.DataFrame, pl.Series]:
    """From plain codes beside their qualifiers: the merged codes, their qualifiers, and each given row's place.

    A code's usual unit is the one that `units` gives for its key, or else its commonest.
    """
    plain = plain.with_columns(key=pl.concat_str(_IDENTITY, separator=":"))
    counts = plain.remove("apart").drop_nulls("unit").group_by("key", "unit").agg(pl.sum("events"))
    commonest = dict(counts.sort("events", "unit").select("key", "unit").rows())
    by_label = {unit_label(unit): unit for unit in plain["unit"].drop_nulls().unique()}
    given = {key: by_label.get(unit, unit) for key, unit in units.items()}
    usual = pl.col("key").replace_strict(commonest | given, default=None, return_dtype=pl.String)
    spelt = plain.with_columns(apart=pl.col("unit").is_not_null() & pl.col("unit").ne_missing(usual)).drop("key")
    spelt = spelt.with_columns(pl.col("answer_name").min().over(*_IDENTITY, "answer"))
    spelt = spelt.with_columns(pl.col(name) + ending for name, ending in _ENDINGS.items())
    merged, rows = merge_codes(spelt, pl.max("unit"), pl.sum("events"))
    return merged.drop(QUALIFIERS.names()), merged.select(QUALIFIERS.names()), rows
