"""The verdicts that the report and the screen open with, in plain words."""

from collections.abc import Iterator

import numpy as np

from ehrflow.report.face_value import trust_in_all
from ehrflow.report.fairness import served_worse
from ehrflow.report.pipelines import beats_chance, folds_agree, gaps_of, strength, why_untelling
from ehrflow.report.privacy import safe_decisions
from ehrflow.report.reading import Outcome, Reading
from ehrflow.report.wording import Finding, figure, listed, percent, span
from ehrflow_core import Decision


def findings(reading: Reading) -> list[Finding]:
    found = [_accuracy(reading), *_rivals(reading)]
    if reading.leader.means.auc is not None:
        found += [*_acting(reading), trust_in_all(reading), *served_worse(reading)]
    return found


def _accuracy(reading: Reading) -> Finding:
    name, means, outcomes = reading.leader.name, reading.leader.means, reading.outcomes
    if means.auc is None:
        detail = f"There is no AUC, because {means.reason or 'it is undefined'}."
        return Finding(
            "Accuracy cannot be stated.", detail, "The study needs more patients or commoner outcomes.", True
        )
    rivals = sum(not entry.run.floor for entry in reading.entries)
    won = f"did best of {rivals} models" if rivals > 1 else "beats chance"
    headline = {
        "chance": f"{name} is not clearly better than chance.",
        "reversed": f"{name} is no better than chance.",
    }.get(word := strength(means), f"{name} {won}, with {word} accuracy.")
    detail = f"{'Mean AUC' if len(outcomes) > 1 else 'AUC'} {figure(means.auc)}"
    detail += f" (95% interval {span(means.auc_interval)})" if means.auc_interval else ""
    if len(reading.distinct) == 1 < len(outcomes):
        detail += ": " + listed([f"{figure(o.figures.auc)} {o.within}" for o in outcomes if not o.thin])
    lesson = (
        f"Of two patients, one who went on to have {'the' if len(reading.distinct) == 1 else 'a given'} {reading.noun} "
        f"and one who did not, it gave the first the higher risk {round(means.auc * 100)} times in 100. "
        "A coin manages 50."
    )
    return Finding(headline, detail.removesuffix(": ") + ".", lesson, not beats_chance(means))


def _rivals(reading: Reading) -> Iterator[Finding]:
    words = {"better": "clearly better than", "worse": "worse than", "unclear": "not clearly different from"}
    for gap in gaps_of(reading.entries):
        other = "age and sex alone" if gap.other.run.floor else f"the next best, {gap.other.name}"
        detail = f"The difference in AUC is {figure(gap.auc, 3, '+')}"
        detail += f" ({span(gap.interval, 3, '+')})." if gap.interval else "."
        detail += " That is too small to matter in most uses." if gap.verdict == "better" and gap.auc < 0.01 else ""
        yield Finding(
            f"It is {words[gap.verdict]} {other}.", detail, warning=gap.other.run.floor and gap.verdict != "better"
        )


def _highest_tenth(outcome: Outcome) -> Decision | None:
    shown = safe_decisions(outcome.decisions, outcome.figures)
    tenth = next((decision for decision in shown if decision.share == 0.1), None)
    # Where many risks tie, far more than a tenth are flagged.
    return tenth if tenth and outcome.trust and tenth.flagged < 0.11 * outcome.trust.everyone.cases else None


def acting_on(outcome: Outcome) -> Finding | None:
    tenth = _highest_tenth(outcome)
    if not (tenth and tenth.sensitivity and tenth.ppv and outcome.trust) or why_untelling(outcome.figures):
        return None
    events, rate = f"all events {outcome.within}".strip(), outcome.trust.everyone.observed
    return Finding(
        f"Flagging the 10% at highest risk finds {percent(tenth.sensitivity)} of {events}.",
        f"Of those flagged, {percent(tenth.ppv)} had the outcome, against {percent(rate)} of all.",
    )


def _acting(reading: Reading) -> Iterator[Finding]:
    if len(reading.distinct) == 1:
        yield from filter(None, [acting_on(reading.distinct[0])])
    elif beats_chance(reading.leader.means) and folds_agree(reading.leader.run.results.macro):
        tenths = [each for outcome in reading.distinct for each in outcome.decisions if each.share == 0.1]
        cases = sum(outcome.trust.everyone.cases for outcome in reading.distinct if outcome.decisions and outcome.trust)
        found, positives = sum(each.true_alarms for each in tenths), sum(o.figures.positives for o in reading.distinct)
        if tenths and sum(each.flagged for each in tenths) < 0.11 * cases and min(found, positives - found) >= 20:
            mean = float(np.mean([each.sensitivity for each in tenths]))
            yield Finding(f"Flagging the 10% at highest risk finds {percent(mean)} of the events, on average.")
