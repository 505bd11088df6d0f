"""What the words in an extract's flags, results and encounter types mean."""

import polars as pl

from ehrflow_core.tables import Tallies

_ABNORMAL = (
    r"^(a|aa|h|hh|l|ll|hu|lu|ch|cl|c|hi|lo|1|1 0|t|true|y|yes|[*!<>+]+)$"
    r"|\b(abn|abnl|abnormal(ly)?|high|low|crit|critical(ly)?|panic|elevated|raised|decreased|pos|positive)\b"
    r"|^(above|below|out of|outside) (the )?(normal|range|reference|upper|lower)"
)
_DENIED = r"\b(not?|non|never|without)\b"
_NORMAL = r"^(n|0|0 0|f|false|none|ok|na|n a|nan|)$|\b(norm|normal|neg|negative|wnl|within)\b"
# "High normal" is normal, and "above high normal", as HL7 words it, is not.
_BORDERLINE = r"^(high|low) normal$"
_PLAIN_RESULTS = ["norm", "normal", "wnl"]

_INPATIENT = (
    r"^(i|ip|imp|acute|nonac|h|hosp|hospital|icu|erip|9201|262)$"
    r"|\b(in ?patients?|inpt|inp|admission|admitted|hospitali[sz]ation|hospital stay|intensive care)\b"
)
_OTHER_TYPES = (
    r"^(o|op|e|ed|er|a e|amb|av|emer|obs|obsenc|ss|hh|vr|gp|snf|9202|9203)$"
    r"|\b(out ?patients?|outpt|ambulatory|office|clinic|emergency|urgent ?care|observation|wellness|home|virtual"
    r"|tele\w*|phone|video|day|primary care|consult\w*|appointment|pre ?admission|lab|pharmacy|nursing|hospice)\b"
)
_NOT_ADMITTED = rf"{_DENIED}|\b(pre ?admission|out ?patients?|day)\b"


def _words(text: pl.Series) -> pl.Series:
    """Lower case, with single spaces for punctuation; a flag made of marks alone keeps them."""
    words = text.str.replace_all(r"([a-z])([A-Z])", "$1 $2").str.to_lowercase().str.replace_all(r"[\W_]+", " ")
    words = words.str.strip_chars()
    return words.zip_with((words != "") | ~text.str.contains(r"^[*!<>+]+$"), text)


def abnormal(flags: pl.Series, table: str, tallies: Tallies) -> pl.Series:
    """Flags match by whole words, and a denial such as "not abnormal" undoes the match."""
    distinct = flags.unique().drop_nulls()
    words = _words(distinct)
    denied, normal = words.str.contains(_DENIED), words.str.contains(_NORMAL)
    flagged = words.str.contains(_ABNORMAL) & ~words.str.contains(_BORDERLINE)
    strange = flags.is_in(distinct.filter(~flagged & ~normal & ~denied).implode())
    tallies.add(table, "kept", "flag is not recognised: read as normal", int(strange.sum()))
    not_normal = words.str.contains(r"^not (normal|within)\b")
    return flags.is_in(distinct.filter(flagged & ~denied | not_normal).implode())


def telling_answer(answer: pl.Expr) -> pl.Expr:
    """A lab with no flag counts as normal, so that result adds nothing to its code."""
    return pl.when(~answer.is_in(_PLAIN_RESULTS)).then(answer)


def inpatient(types: pl.Series, tallies: Tallies) -> pl.Series:
    """Null for a type that is missing or unknown."""
    distinct = types.unique().drop_nulls()
    words = _words(distinct)
    admitted = words.str.contains(_INPATIENT) & ~words.str.contains(_NOT_ADMITTED)
    known = admitted | words.str.contains(_OTHER_TYPES)
    found = types.replace_strict(distinct.filter(known), admitted.filter(known), default=None, return_dtype=pl.Boolean)
    unknown = found.null_count() - types.null_count()
    tallies.add("encounters", "kept", "type is not recognised: neither inpatient nor outpatient", unknown)
    return found
