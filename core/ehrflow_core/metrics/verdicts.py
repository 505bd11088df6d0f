"""Whether risks can be taken at face value: on average, and at the high risks, where people act."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np

from ehrflow_core import RiskGroup, Trust, Verdict
from ehrflow_core.metrics.held_out import HeldOut
from ehrflow_core.metrics.intervals import Share

# Predicted over observed risk may be off by these factors, either way, before it matters.
_TOLERANCE, _TOLERANCE_AT_HIGH_RISKS = 1.1, 1.25
_WIDEST_DOUBT = 1.5  # Risks are called sound only if an error by this factor is ruled out.
_HIGH_SHARES = (0.1, 0.01)
_EVENTS_EXPECTED_AT_THE_TOP = 20
_BANDS = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.15, 0.1, 0.05, 0.02, 0.01, 0.005, 0)


def risk_group(cases: HeldOut, start: int, stop: int) -> RiskGroup | None:
    """Of the cases between these ranks; None if there are none but censored ones."""
    if not (observed := cases.observed(rows := slice(start, stop))):
        return None
    (positives, negatives), weights = cases.counts(rows), cases.weights[rows]
    return RiskGroup(
        cases=stop - start,
        positives=positives,
        negatives=negatives,
        weight=float(weights.sum()),
        effective_cases=float(observed.size),
        least_risk=float(cases.risks[stop - 1]),
        mean_risk=cases.expected(rows),
        weighted_risk=float(np.average(cases.risks[rows], weights=weights)),
        observed=observed.value,
        observed_interval=observed.interval(),
    )


def joined(groups: Sequence[RiskGroup]) -> RiskGroup:
    sizes, weights = [group.cases for group in groups], [group.weight for group in groups]
    observed = Share.pooled([Share(group.observed, group.effective_cases) for group in groups], weights)
    return RiskGroup(
        cases=sum(sizes),
        positives=sum(group.positives for group in groups),
        negatives=sum(group.negatives for group in groups),
        weight=sum(weights),
        effective_cases=observed.size,
        least_risk=min(group.least_risk for group in groups),
        mean_risk=float(np.average([group.mean_risk for group in groups], weights=sizes)),
        weighted_risk=float(np.average([group.weighted_risk for group in groups], weights=weights)),
        observed=observed.value,
        observed_interval=observed.interval(),
    )


def risk_bands(cases: HeldOut) -> list[RiskGroup | None]:
    """Groups between fixed risks, from the highest down, so that those of several outcomes can be pooled."""
    return [risk_group(cases, *ranks) for ranks in pairwise([0, *map(cases.flagged, _BANDS)])]


def pooled_bands(outcomes: Iterable[Sequence[RiskGroup | None]]) -> list[RiskGroup]:
    return [joined(found) for band in zip(*outcomes, strict=True) if (found := [group for group in band if group])]


def trust(cases: HeldOut, outcomes: int = 1) -> Trust | None:
    """Risks are called wrong on evidence that chance would give about once in 20 studies of this many `outcomes`."""
    if not (everyone := risk_group(cases, 0, len(cases))):
        return None
    return _judged(
        everyone, [group for count in _high_counts(cases) if (group := risk_group(cases, 0, count))], outcomes
    )


def pooled_trust(bands: Sequence[RiskGroup]) -> Trust | None:
    """Errors that no one outcome has the events to show may be plain in all of them together."""
    if not bands:
        return None
    *tops, everyone = accumulate(bands, lambda above, band: joined([above, band]))
    high = [top for top in tops if top.cases <= everyone.cases * _HIGH_SHARES[0]]
    return _judged(everyone, [top for top in high[::-1] if top.cases * top.mean_risk >= _EVENTS_EXPECTED_AT_THE_TOP], 1)


def _high_counts(cases: HeldOut) -> Iterator[int]:
    """The highest tenth and hundredth, and the very top. Risks alone choose them, lest luck choose the worst."""
    top = int(np.searchsorted(np.cumsum(cases.risks), _EVENTS_EXPECTED_AT_THE_TOP))
    tenth, *fewer = (cases.flagged(cases.threshold_for(share)) for share in _HIGH_SHARES)
    yield tenth
    if top < tenth:
        least = cases.flagged(cases.risks[top])
        yield from sorted({count for count in (*fewer, least) if least <= count < tenth}, reverse=True)


def _judged(everyone: RiskGroup, high: Sequence[RiskGroup], outcomes: int) -> Trust:
    doubt = 0.05 / (outcomes * (1 + len(high)))
    high = [group for group in high if group.checkable]
    # Uneven follow-up biases what is observed in a group by about as much as it moves the mean.
    uneven, means = _uneven(everyone), (everyone.mean_risk, everyone.weighted_risk)
    tolerance = _TOLERANCE_AT_HIGH_RISKS * (max(means) / max(min(means), 1e-9) if uneven else 1)
    wrong = [group for group in high if _error(group, tolerance, doubt)]
    suspect = [group for group in high if _error(group, _TOLERANCE_AT_HIGH_RISKS, 0.05)]
    highest = max(wrong or suspect or high[:1] or [everyone], key=lambda group: abs(group.mean_risk - group.observed))
    sure = all(
        group.mean_risk / _WIDEST_DOUBT <= end <= group.mean_risk * _WIDEST_DOUBT
        for group in (everyone, *high[:1])
        for end in group.observed_interval
    )
    verdict: Verdict
    if error := _error(everyone, _TOLERANCE, doubt):
        verdict = "too high" if error > 0 else "too low"
    elif wrong:
        verdict = "high risks too high" if highest.mean_risk > highest.observed else "high risks too low"
    else:
        verdict = "sound" if sure and not (suspect or uneven or _error(everyone, _TOLERANCE, 0.05)) else "unclear"
    return Trust(verdict=verdict, everyone=everyone, highest=highest, uneven_follow_up=uneven)


def _uneven(group: RiskGroup) -> bool:
    """Chance moves the weighted mean less than it moves the observed risk, whose interval so bounds it."""
    low, high = group.observed_interval
    return abs(group.mean_risk - group.weighted_risk) > max((_TOLERANCE - 1) * group.mean_risk, (high - low) / 2)


def _error(group: RiskGroup, tolerance: float, doubt: float) -> int:
    """1 if the mean risk is too high, beyond both chance and the tolerance; -1 if too low; otherwise 0."""
    low, high = Share(group.observed, group.effective_cases).interval(doubt)
    # Where follow-up is uneven, the right comparison lies between the two means.
    least, most = sorted((group.mean_risk, group.weighted_risk))
    return (least > max(high, group.observed * tolerance)) - (most < min(low, group.observed / tolerance))
