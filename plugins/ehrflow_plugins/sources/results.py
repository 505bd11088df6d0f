"""Results that a standard keeps as text: a number, an answer such as "positive", or a comment."""

import polars as pl

# Longer text is a comment, which no two patients share.
LONGEST_ANSWER = 50
_ANSWER = rf"^(\p{{L}}[^\r\n]{{0,{LONGEST_ANSWER - 1}}}|\d\+|\++)$"


def number_in(text: pl.Expr) -> pl.Expr:
    """8 for ">8". Null where a comma leaves it in doubt."""
    return text.str.strip_chars("<>=~\u2264\u2265% ").cast(pl.Float64, strict=False)


def answer_in(text: pl.Expr) -> pl.Expr:
    words = text.str.strip_chars().str.to_lowercase().str.replace_all(r"[ \t]+", " ")
    return pl.when(words.str.contains(_ANSWER), ~words.is_in(["na", "n/a", "nan", "null"])).then(words)
