"""Diseases by the names that people type."""

import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import polars as pl

from ehrflow_core import ICD9, ICD10, Grouping
from ehrflow_core.codes import icd
from ehrflow_core.codes.grouping import BY_AHRQ, codes_of_identifiers, group_codes

_FILLERS = frozenset(["of", "the", "and", "or", "in"])
# Applied in order, to what is typed and to the names alike.
_SPELLINGS = (
    (r"['`\u2019]s\b", "s"),
    (r"[ao]e(?=[a-z])", "e"),
    (r"our\b", "or"),
    (r"ies\b", "y"),
    (r"(?<=[a-z]{3})s\b", ""),
)
_ASIDE = r"\((except|excluding|not|other than) .*"
_MOST_CODES, _MOST_TITLES = 150, 8


def words_of(text: str) -> frozenset[str]:
    """Its words in any order, whatever their case, number, or side of the Atlantic."""
    text = re.sub(_ASIDE, "", text.casefold())
    for pattern, replacement in _SPELLINGS:
        text = re.sub(pattern, replacement, text)
    return frozenset(re.findall(r"[^\W_]+", text)) - _FILLERS


@cache
def _common_names() -> pl.DataFrame:
    """A row for each name and typical code."""
    lines = files(__package__).joinpath("data", "common-names.txt").read_text(encoding="utf-8").splitlines()
    rows = [
        (name, "diagnosis", ICD9 if code[0].isdigit() else ICD10, code)
        for names, codes in (line.split(" = ") for line in lines if not line.startswith("#"))
        for name in names.split(" | ")
        for code in codes.split()
    ]
    return pl.DataFrame(rows, ["called", "kind", "system", "code"], orient="row")


def diseases_called(text: str, diseases: pl.DataFrame, grouping: Grouping) -> list[str]:
    """Those of `diseases` (disease, name) that the text may mean, by the first rule that knows it.

    The rules are: a disease's whole name, a common name, words of its name, and words of an ICD title within it.
    """
    typed, known = words_of(text), set(diseases["disease"])
    if not typed:
        return []
    names = {disease: words_of(name) for disease, name in diseases.select("disease", "name").rows()}
    if whole := [disease for disease, words in names.items() if words == typed]:
        return whole
    common = _common_names()
    common = common.filter(pl.Series([words_of(name) == typed for name in common["called"]]))
    if len(common) and (grouping != "exact" or not any(typed <= words for words in names.values())):
        return sorted(known & set(group_codes(common, grouping)["disease"]))
    if partly := [disease for disease, words in names.items() if typed <= words]:
        return partly
    return sorted(known & _with_title(typed, grouping))


def _with_title(typed: frozenset[str], grouping: Grouping) -> set[str]:
    """The diseases of the ICD titles that have these words and the fewest others."""
    stem = max(typed, key=len)[-5:-1] or next(iter(typed))
    tables = (icd.code_table(system).select("code", "title", system=pl.lit(system)) for system in (ICD9, ICD10))
    likely = pl.concat(tables).filter(pl.col("title").str.to_lowercase().str.contains(stem, literal=True))
    titles = [words_of(title) - {"unspecified"} for title in likely["title"]]
    others = pl.Series([len(words - typed) if typed <= words else None for words in titles], dtype=pl.Int32)
    closest = likely.filter(others.is_not_null() & others.eq_missing(others.min()))
    return set(group_codes(closest.with_columns(kind=pl.lit("diagnosis")), grouping)["disease"].drop_nulls())


def search_terms(diseases: Sequence[str], grouping: Grouping) -> list[str]:
    """For each identifier, what somebody might type to find it, in lower case: common names, ICD titles and codes.

    It comes from the tables alone, so it says nothing of any patient. An unknown identifier gets an empty text.
    """
    members = _members(pl.Series(diseases, dtype=pl.String).unique(), grouping)
    called = _common_names().join(members, on=["system", "code"], maintain_order="left")
    code, system = pl.col("code"), pl.col("system")
    chosen = members.sort(["use", "code"], descending=[True, False]).with_columns(
        rank=pl.int_range(pl.len()).over("disease")
    )
    chosen = chosen.filter((pl.col("rank") < _MOST_CODES) | (code.str.len_bytes() <= 4))
    terms = pl.concat(
        [
            called.select("disease", term="called"),
            chosen.filter(pl.col("rank") < _MOST_TITLES).select("disease", term="title"),
            chosen.select("disease", term=icd.dotted(code, system)),
            chosen.select("disease", term=code),
        ]
    ).drop_nulls()
    texts = dict(terms.group_by("disease").agg(pl.col("term").unique(maintain_order=True).str.join(" ")).rows())
    return [texts.get(disease, "").lower() for disease in diseases]


def _members(diseases: pl.Series, grouping: Grouping) -> pl.DataFrame:
    """disease, system, code, title and use of the codes in each."""
    tables = pl.concat(icd.code_table(system).with_columns(system=pl.lit(system)) for system in (ICD9, ICD10))
    if grouping in BY_AHRQ:
        members = tables.with_columns(disease=grouping).filter(pl.col("disease").is_in(diseases.implode()))
    else:
        named = codes_of_identifiers(diseases).select("system", named="code", disease=diseases)
        own = icd.category_of(pl.col("code"), pl.col("system")) if grouping == "category" else pl.col("code")
        members = tables.with_columns(named=own).join(named, on=["system", "named"])
    return members.select("disease", "system", "code", "title", "use")
