"""Words that people type in several ways: North, NORTH and "north." are one site."""

from collections.abc import Sequence

import polars as pl

_MOST_CATEGORIES = 10_000


def loosely(text: pl.Expr) -> pl.Expr:
    """What such spellings have in common."""
    return text.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_suffix(".")


def one_spelling(cells: pl.Series) -> pl.Series:
    """Each word under the commonest of its spellings."""
    if cells.approx_n_unique() > _MOST_CATEGORIES:  # type: ignore[operator]
        return cells
    written = cells.drop_nulls().alias("text").value_counts().sort("count", "text")
    written = written.with_columns(usual=pl.last("text").over(loosely(pl.col("text"))))
    written = written.filter(pl.col("text") != pl.col("usual"))
    return cells.replace(written["text"], written["usual"]) if len(written) else cells


def spelt_as(text: pl.Expr, known: Sequence[str] | pl.Series) -> pl.Expr:
    """The known spelling of each word, or null."""
    words = pl.DataFrame({"word": known}, {"word": pl.String})
    usual = words.with_columns(loose=loosely(pl.col("word"))).unique("loose", keep="first")
    nearest = loosely(text).replace_strict(usual["loose"], usual["word"], default=None, return_dtype=pl.String)
    return pl.when(text.is_in(words["word"].implode())).then(text).otherwise(nearest)
