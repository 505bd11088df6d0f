"""A question in plain words."""

from collections.abc import Sequence

from ehrflow_core import Occurrences, Question
from ehrflow_core.questions.occurrences import outcomes_of
from ehrflow_core.questions.rules import read_outcomes

_MOST_NAMED = 4


def span_in_words(days: float) -> str:
    size, unit = (
        (days / 365, "year")
        if days % 365 == 0
        else (days, "day")
        if days % 1 == 0 and days > 3
        else (days * 24, "hour")
    )
    return f"{size:.0f} {unit}{'s' * (round(size) != 1)}"


def within(horizons: Sequence[float]) -> str:
    return f"within {_joined([span_in_words(days) for days in horizons])}"


def sentence(question: Question, occurrences: Occurrences, moment: str, window: str) -> str:
    """`moment` is like "at each discharge", and `window` like "within 30 days"."""
    rules, table = read_outcomes(question.outcomes, question.kinds), outcomes_of(occurrences)
    named = [
        name if name == rules[name].text else f"{name} ({rules[name].text})"
        for name in table["disease"]
        if name in rules
    ]
    others = [name for disease, name in table.select("disease", "name").rows() if disease not in rules]
    if len(others) > _MOST_NAMED:
        kinds = _joined([name for name in rules if name not in table["disease"]]) or "outcomes"
        others = [f"each of {len(others)} {'' if question.include_repeats else 'new '}{kinds}"]
    who = f"patients with {_joined(question.cohort)}" if question.cohort else "all patients"
    repeats = ", also for those who have had it before" * question.include_repeats
    return f"For {who}, {moment}: what is the risk of {_joined([*named, *others])} {window}{repeats}?"


def _joined(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
