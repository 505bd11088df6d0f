"""The one small language of outcomes, cohorts and cutoffs: reading it, and nothing that needs data."""

import datetime as dt
import operator
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from ehrflow_core import OptionError
from ehrflow_core.codes.spans import with_lists
from ehrflow_core.tables import Text, open_file

STAY = "stay"
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    ">=": operator.ge,
    "<=": operator.le,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
    "=": operator.eq,
}
_HOURS = {"hour": 1, "day": 24, "week": 7 * 24, "month": 30 * 24, "year": 365 * 24}
_UNITS = {short: unit for unit in _HOURS for short in (unit, f"{unit}s", unit[0])} | {"mo": "month", "yr": "year"}
_LONGEST_YEARS = 100
_MOST_HORIZONS = 24
_EVENT = re.compile(r"([\w-]+)\s*(?::(.*))?", re.DOTALL)
_COMPARISON = re.compile(rf"([\w -]+?)\s*({'|'.join(COMPARISONS)})=?\s*(\S.*)")
_WITHIN = re.compile(r"(.*\S)\s+within\s+(.*)", re.IGNORECASE)
_LONG_LIST = re.compile(r"((?:[^,]+,){5})((?:[^, ]+,){4,}[^, ]+)")
_NOT = re.compile(r"^not\s+", re.IGNORECASE)


@frozen
class Term:
    """One alternative of a rule: an event, as in `dx:I50`; or, with a `comparison`, a fact, as in `age>=50`."""

    text: str
    word: str
    argument: str
    comparison: str = ""
    within: dt.timedelta | None = None


@frozen
class Rule:
    """`A or B`, or in a cohort `not A or B`, which means neither."""

    text: str
    terms: tuple[Term, ...]
    negated: bool = False


def duration(text: str, flag: str) -> dt.timedelta:
    """`48h`, `30d`, `6w`, `6m` (180 days) or `1y` (365 days), in whole hours."""
    found = re.fullmatch(r"(\d{1,6}(?:\.\d+)?)\s*([a-z]+)", text.strip().lower())
    if not found or found[2] not in _UNITS:
        raise OptionError(f"{flag}: '{text}' is not a span of time. Write it like 48h, 30d, 6w, 6m or 1y.")
    hours = float(found[1]) * _HOURS[_UNITS[found[2]]]
    if hours > _LONGEST_YEARS * _HOURS["year"]:
        raise OptionError(f"{flag}: {text} is over the limit of {_LONGEST_YEARS} years. Shorten it.")
    return dt.timedelta(hours=round(hours))


def read_horizons(texts: Iterable[str]) -> tuple[float, ...] | None:
    """Days, rising; None for `stay`."""
    texts = [text.strip().lower() for text in texts]
    if STAY in texts:
        if set(texts) != {STAY}:
            raise OptionError("--horizon stay cannot go with another horizon. Run a study for each.")
        return None
    days = sorted({duration(text, "--horizon") / dt.timedelta(days=1) for text in texts})
    if 0 in days or len(days) > _MOST_HORIZONS:
        raise OptionError(f"--horizon takes up to {_MOST_HORIZONS} spans, each of an hour or more, such as 30d,1y.")
    return tuple(days)


def read_rule(text: str, kinds: Collection[str], flag: str, *, cohort: bool = False) -> Rule:
    """`kinds` are the words that may begin an event. A `within` reaches back to the one before it."""
    text = " ".join(text.split())
    body = _NOT.sub("", text)
    terms, within = [], None
    for part in reversed(re.split(r"(?i) or ", body)):
        if timed := _WITHIN.fullmatch(part):
            part, within = timed[1], duration(timed[2], f"{flag} {text}")
        term = _read_term(part, kinds, f"{flag} {text}")
        if term.comparison and timed:
            raise OptionError(f"{flag} {text}: `within` applies to an event, such as dx:I50, and not to {part}.")
        terms.append(term if term.comparison else evolve(term, within=within))
    if not cohort and (body != text or any(term.comparison or term.within is not None for term in terms)):
        raise OptionError(f"{flag} {text}: `not`, `within` and facts such as age>=50 are for --cohort alone.")
    return Rule(_LONG_LIST.sub(_abridged, text), tuple(reversed(terms)), negated=body != text)


def _abridged(items: re.Match[str]) -> str:
    return f"{items[1]}... ({items[2].count(',') + 1} more)"


def _read_term(part: str, kinds: Collection[str], where: str) -> Term:
    joined = re.search(r"(?i) and (not )?([\w-]+)\s*([:<>=]|$)", part)
    if joined and (joined[3] or joined[2].lower() in kinds):
        raise OptionError(f"{where}: there is no `and`. Give --cohort once for each rule; all must hold.")
    if _NOT.match(part):
        raise OptionError(f"{where}: `not` goes first, and covers the whole rule.")
    if (event := _EVENT.fullmatch(part)) and event[1].lower() in kinds:
        return Term(part, event[1].lower(), (event[2] or "").strip())
    if fact := _COMPARISON.fullmatch(part):
        return Term(part, fact[1].lower(), fact[3], comparison=fact[2])
    raise OptionError(
        f"{where}: cannot read '{part}'. A rule begins with one of {', '.join(sorted(kinds))}, as in dx:I50,428, "
        "and `or` joins whole rules. A cohort also takes age>=50, sex=F, history>=1y and COLUMN=value."
    )


def read_outcomes(texts: Iterable[str], kinds: Collection[str]) -> dict[str, Rule]:
    """By name. A rule that is given none names itself."""
    rules: dict[str, Rule] = {}
    for text in texts:
        named = re.fullmatch(r"([^:=<>!]*)=(.*)", text, re.DOTALL)
        rule = read_rule(named[2] if named else text, kinds, "--outcome")
        if rules.setdefault(name := (named and named[1].strip()) or rule.text, rule) != rule:
            raise OptionError(f"--outcome names two rules {name}. Give each a name of its own.")
    return rules


def listed(argument: str, example: str) -> list[str]:
    """The items of a rule's comma-separated list."""
    if not (items := list(dict.fromkeys(filter(None, map(str.strip, argument.split(",")))))):
        raise OptionError(f"A rule lists nothing after its colon. Write it like {example}.")
    return items


def with_lists_read(text: str, folder: Path) -> str:
    """The rule with each `@FILE` replaced by the codes in it, so that a study file or a model holds the whole rule."""

    def codes(found: re.Match[str]) -> str:
        path = folder / Path(found[2].strip()).expanduser()
        if re.findall(r"([\w-]+)\s*:", text[: found.start(2)])[-1:] == ["dx"]:
            return found[1] + ",".join(with_lists([f"@{path}"]))
        items = open_file(path).read({"code": Text("code", "name")})["code"].drop_nulls()
        # A comma within a name would split it.
        return found[1] + ",".join(items.str.replace_all(",", "*"))

    return re.sub(r"(?i)([:,]\s*)@(.+?)(?=,| or | within |[<>]|$)", codes, text)
