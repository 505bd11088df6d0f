"""The default lexicon: everyday clinical words, and the ICD titles that read like something a person would write."""

from functools import cache
from importlib.resources import files

import polars as pl

from ehrflow_core import ICD9, ICD10
from ehrflow_core.codes import billable_titles
from ehrflow_plugins.notes.lexicon import Lexicon, spelling

# Injuries, external causes and reasons for a visit have titles that name no disease.
_NOT_DISEASES = {ICD9: r"^[EV89]", ICD10: r"^[S-TV-Z]"}
_FILLER = r"\(.*?\)|\[.*?\]|,? not elsewhere classified|, .*|\b(?:other|unspecified|specified|nos)\b"
_NOT_A_NAME = r"\b(?:with|without|and|or|in|due|not|no|type|site|part|parts)\b|\b(?:of|to)$|^(?:of|to)\b"
# One word is a name only if it sounds medical: "Shock" is listed by hand, "Orf" and "Pinta" are better missed.
_MEDICAL_WORD = r"(?:itis|osis|iasis|ia|oma|pathy|ism|plasty|rrhea|cele|lysis|pox|psy|trophy|asis|spasm|megaly)$"
_PLURALS = ((r"([^aeiou])y$", "${1}ies"), (r"(ss|sh|ch|x)$", "${1}es"), (r"([^s])$", "${1}s"))
_BRITISH = (
    ("emi([ac])", "aemi$1"),
    (r"\bhem(at|o)", "haem$1"),
    (r"\b(edema|esophag)", "o$1"),
    ("(rrh|pn)ea", "${1}oea"),
)


@cache
def builtin_lexicon() -> Lexicon:
    common = _with_variants(_common_terms())
    titles = _with_variants(_icd_names().join(common, on="term", how="anti")).join(common, on="term", how="anti")
    # "Gallstone" and "Gallstones" are one concept, whichever the titles use.
    return Lexicon.of(pl.concat([common, titles.sort("concept").unique("term", keep="first")]))


def _common_terms() -> pl.DataFrame:
    lines = files(__package__).joinpath("common_terms.txt").read_text(encoding="utf-8").splitlines()
    entries = [line.split(" | ") for line in lines if line and not line.startswith("#")]
    table = pl.DataFrame([(terms[0], term) for terms in entries for term in terms], ["concept", "term"], orient="row")
    return table.with_columns(term=spelling(pl.col("term")))


def _icd_names() -> pl.DataFrame:
    # Saved models tag notes with this lexicon, so it keeps to the titles that it began with.
    titles = pl.concat(
        billable_titles(system, "diagnosis", edition=1).filter(~pl.col("code").str.contains(skipped)).select("title")
        for system, skipped in _NOT_DISEASES.items()
    )
    name = (
        pl.col("title").str.to_lowercase().str.replace_all(_FILLER, "").str.replace_all(r"\s+", " ").str.strip_chars()
    )
    words = pl.col("concept").str.count_matches(" ") + 1
    return (
        titles.select(concept=name)
        .unique()
        .filter(
            ~pl.col("concept").str.contains(_NOT_A_NAME),
            words.is_between(2, 6) | pl.col("concept").str.contains(_MEDICAL_WORD),
        )
        .with_columns(term=spelling(pl.col("concept")))
    )


def _with_variants(table: pl.DataFrame) -> pl.DataFrame:
    """Add British spellings and plurals."""
    british = plural = pl.col("term")
    for pattern, replacement in _BRITISH:
        british = british.str.replace_all(pattern, replacement)
    for pattern, replacement in _PLURALS:
        plural = plural.str.replace(pattern, replacement)
    table = pl.concat([table, table.with_columns(british)]).unique()
    plurals = table.filter(pl.col("term").str.len_bytes() > 2).with_columns(plural)
    return pl.concat([table, plurals.join(table, on="term", how="anti")])
