"""Whether risks can be taken at face value, in plain words."""

from collections.abc import Sequence

from ehrflow.report.pipelines import beats_chance
from ehrflow.report.privacy import is_small
from ehrflow.report.reading import Outcome, Reading
from ehrflow.report.wording import MOST_NAMED, Finding, counted, listed, percent
from ehrflow_core import RiskGroup, Trust

_HEADLINES = {
    "sound": "Its risks can be taken at face value in these patients.",
    "unclear": "Whether its risks can be taken at face value is unclear.",
    "too high": "Its risks are too high.",
    "too low": "Its risks are too low.",
    "high risks too high": "Its highest risks are too high.",
    "high risks too low": "Its highest risks are too low.",
}
_NO_SIGNAL = Finding(
    "Do not take its risks at face value.",
    "This study gives no sign that a higher risk means a likelier outcome.",
    warning=True,
)


def _came_true(group: RiskGroup, everyone: RiskGroup) -> str:
    rest = everyone.positives - group.positives, everyone.negatives - group.negatives
    if is_small(group.positives, group.negatives, *rest):
        return f"came true {'less' if group.observed < group.mean_risk else 'more'} often"
    return f"came true in {percent(group.observed)}"


def _on_average(trust: Trust) -> str:
    everyone = trust.everyone
    if is_small(everyone.positives, everyone.negatives) or not everyone.positives:
        return f"risks averaged {percent(everyone.mean_risk)} and {_came_true(everyone, everyone)}"
    return f"it expected {100 * everyone.mean_risk / everyone.observed:,.0f} for every 100 that happened"


def _at_the_top(trust: Trust) -> str:
    return (
        f"the highest risks averaged {percent(trust.highest.mean_risk)} and {_came_true(trust.highest, trust.everyone)}"
    )


def _fault(trust: Trust) -> str:
    return _at_the_top(trust) if trust.verdict.startswith("high") else _on_average(trust)


def trust_in(outcome: Outcome) -> Finding:
    trust = outcome.trust
    if trust is None or (outcome.thin and not trust.wrong):
        return Finding("There are too few events to check its risks.", warning=True)
    if trust.verdict == "sound" and not beats_chance(outcome.figures):
        return _NO_SIGNAL
    detail = f"In all, {_on_average(trust)}" + (f"; {_at_the_top(trust)}." if trust.highest != trust.everyone else ".")
    detail += f" {_doubt([outcome])}" if trust.verdict == "unclear" or trust.uneven_follow_up else ""
    return Finding(_HEADLINES[trust.verdict], detail, warning=trust.wrong)


def _doubt(outcomes: Sequence[Outcome]) -> str:
    if uneven := [outcome for outcome in outcomes if outcome.trust and outcome.trust.uneven_follow_up]:
        within = listed(list(dict.fromkeys(outcome.within for outcome in uneven)))
        return f"How long patients were followed depends on their risk, which biases the risks observed {within}."
    return "More events would settle it."


def needs_recalibrating(reading: Reading) -> bool:
    return any(trust and trust.wrong for trust in (reading.pooled, *(outcome.trust for outcome in reading.outcomes)))


def trust_in_all(reading: Reading) -> Finding:
    outcomes, pooled = reading.outcomes, reading.pooled
    if needs_recalibrating(reading):
        found = trust_in(outcomes[0]) if len(outcomes) == 1 else _wrong_risks(reading)
        remedy = " `ehrflow recalibrate` fits them to this data." if reading.result.command == "validate" else ""
        return Finding(found.headline, found.detail + remedy, warning=True)
    if not beats_chance(reading.leader.means):
        return _NO_SIGNAL
    if len(outcomes) == 1:
        return trust_in(outcomes[0])
    sound = [o for o in outcomes if o.trust and o.trust.verdict == "sound" and beats_chance(o.figures) and not o.thin]
    overall = pooled or outcomes[-1].trust
    detail = f"In all, {_on_average(overall)}; {_at_the_top(overall)}." if overall else ""
    if len(sound) == len(outcomes):
        return Finding(_HEADLINES["sound"], detail)
    if not sound:
        return Finding(_HEADLINES["unclear"], f"{detail} {_doubt(outcomes)}")
    others = [outcome for outcome in outcomes if outcome not in sound]
    if len(outcomes) > MOST_NAMED:
        headline = f"Its risks can be taken at face value for {_some_of(reading, sound)}."
        return Finding(headline, f"{detail} For the others it is unclear. {_doubt(others)}")
    alone = len(reading.distinct) == 1
    yes, no = (listed([o.within if alone else f"for {o.title}" for o in some]) for some in (sound, others))
    return Finding(f"Its risks can be taken at face value {yes}; {no} that is unclear.", _doubt(others))


def _some_of(reading: Reading, some: Sequence[Outcome]) -> str:
    several_horizons = len(reading.distinct) < len(reading.outcomes)
    noun = "horizon" if len(reading.distinct) == 1 else "outcome-horizon pair" if several_horizons else reading.noun
    return f"{len(some)} of {counted(len(reading.outcomes), noun)}"


def _wrong_risks(reading: Reading) -> Finding:
    wrong = sorted((o for o in reading.outcomes if o.trust and o.trust.wrong), key=lambda o: -o.figures.positives)
    faults = [f"{outcome.title}: {_fault(outcome.trust)}." for outcome in wrong[:MOST_NAMED] if outcome.trust]
    faults += [f"The report's table marks {len(wrong) - MOST_NAMED} more."] * (len(wrong) > MOST_NAMED)
    if not ((pooled := reading.pooled) and pooled.wrong):
        verdict, *others = {outcome.trust.verdict for outcome in wrong if outcome.trust}
        headline = "Its risks are wrong" if others else _HEADLINES[verdict].removesuffix(".")
        return Finding(f"{headline} for {_some_of(reading, wrong)}.", " ".join(faults))
    detail = " ".join([f"Over all {reading.noun}s, {_fault(pooled)}.", *faults])
    if wrong and pooled.verdict.startswith("high"):
        return Finding(f"{_HEADLINES[pooled.verdict][:-1]}, and it is wrong for {_some_of(reading, wrong)}.", detail)
    return Finding(_HEADLINES[pooled.verdict], detail)
