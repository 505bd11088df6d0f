"""Whether risks can be taken at face value: on average, and at the high risks, where people act."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Literal, TypeAlias

import numpy as np
from attrs import frozen

from ehrflow_core import Interval
from ehrflow_core.metrics.held_out import HeldOut
from ehrflow_core.metrics.intervals import Share

Verdict: TypeAlias = Literal["sound", "unclear", "too high", "too low", "high risks too high", "high risks too low"]

# Predicted over observed risk may be off by these factors, either way, before it matters.
_TOLERANCE, _TOLERANCE_AT_HIGH_RISKS = 1.1, 1.25
_WIDEST_DOUBT = 1.5  # Risks are called sound only if an error by this factor is ruled out.
_HIGH_SHARES = (0.1, 0.01)
_EVENTS_EXPECTED_AT_THE_TOP = 20
_BANDS = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.15, 0.1, 0.05, 0.02, 0.01, 0.005, 0)


@frozen(kw_only=True)
class RiskGroup:
    """Cases whose risks lie together: what was predicted for them, and what happened."""

    cases: int
    positives: int
    negatives: int  # the rest are censored
    effective_cases: float  # independent, uncensored cases that would tell as much
    least_risk: float
    mean_risk: float
    observed: float
    observed_interval: Interval


@frozen(kw_only=True)
class Trust:
    verdict: Verdict
    everyone: RiskGroup
    highest: RiskGroup  # the highest tenth, or a smaller group of high risks that came further from true

    @property
    def wrong(self) -> bool:
        return self.verdict not in ("sound", "unclear")


def risk_group(cases: HeldOut, start: int, stop: int) -> RiskGroup | None:
    """Of the cases between these ranks; None if there are none but censored ones."""
    if not (observed := cases.observed(rows := slice(start, stop))):
        return None
    return _group(stop - start, *cases.counts(rows), float(cases.risks[stop - 1]), cases.expected(rows), observed)


def joined(groups: Sequence[RiskGroup]) -> RiskGroup:
    sizes = [group.cases for group in groups]
    return _group(
        sum(sizes),
        sum(group.positives for group in groups),
        sum(group.negatives for group in groups),
        min(group.least_risk for group in groups),
        float(np.average([group.mean_risk for group in groups], weights=sizes)),
        Share.pooled([Share(group.observed, group.effective_cases) for group in groups], sizes),
    )


def _group(cases: int, positives: int, negatives: int, least: float, mean: float, observed: Share) -> RiskGroup:
    return RiskGroup(
        cases=cases,
        positives=positives,
        negatives=negatives,
        effective_cases=observed.size,
        least_risk=least,
        mean_risk=mean,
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
    wrong = [group for group in high if _error(group, _TOLERANCE_AT_HIGH_RISKS, doubt)]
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
        verdict = "sound" if sure and not suspect and not _error(everyone, _TOLERANCE, 0.05) else "unclear"
    return Trust(verdict=verdict, everyone=everyone, highest=highest)


def _error(group: RiskGroup, tolerance: float, doubt: float) -> int:
    """1 if the mean risk is too high, beyond both chance and the tolerance; -1 if too low; otherwise 0."""
    low, high = Share(group.observed, group.effective_cases).interval(doubt)
    too_high = group.mean_risk > max(high, group.observed * tolerance)
    return too_high - (group.mean_risk < min(low, group.observed / tolerance))
