"""A hospital's own codes, typed in several ways: `hdl`, `HDL` and `Hdl.` are one lab."""

import polars as pl

from ehrflow_core.assemble import LOCAL, loosely, spelt_as

_CODE = pl.col("code")
_IS_OWN = (pl.col("system") == LOCAL) & (pl.col("kind") != "medication")  # Drug names have rules of their own.
# Case tells cobalt from carbon monoxide, and one Read code from another.
_CASE_MATTERS = _CODE.str.contains(r"^[A-Za-z]{2}$|^[XU][A-Za-z0-9]{4}$") | (
    _CODE.str.contains(r"^[A-Za-z0-9][A-Za-z0-9.]{4}$") & _CODE.str.contains(r"^\d|^.\d|\.\.$")
)
_ALIKE = pl.col("kind"), pl.col("system"), loosely(_CODE)


def has_variants(codes: pl.DataFrame) -> pl.Series:
    """Whether each code is also spelt in another way."""
    return codes.select(_IS_OWN & (_CODE.n_unique().over(*_ALIKE) > 1)).to_series()


def with_usual_spellings(codes: pl.DataFrame, uses: pl.Series) -> pl.DataFrame:
    """The same rows, each in the spelling that has most of `uses`."""
    free = _IS_OWN & ~_CASE_MATTERS
    totals = codes.with_columns(uses=uses).with_columns(pl.col("uses").sum().over("kind", "system", "code"))
    usual = pl.when(free).then(_CODE.sort_by("uses", "code").last().over(*_ALIKE, free)).otherwise(_CODE)
    return totals.with_columns(usual, name=pl.when(pl.col("name") == _CODE).then(usual).otherwise("name")).drop("uses")


def in_known_spelling(known: pl.DataFrame) -> pl.Expr:
    """A code as `known` spells it, where that differs only loosely. Otherwise null."""
    own = known.filter(_IS_OWN, ~_CASE_MATTERS)
    key = pl.concat_str("kind", "code", separator=":")
    found = spelt_as(key, own.select(key).to_series()).str.splitn(":", 2).struct[1]
    return pl.when(_IS_OWN, ~_CASE_MATTERS).then(found)
