"""ROC, precision-recall, net benefit, calibration and incidence, in steps that give no small count away.

Cases are only ever ranked within an outcome. Pooling outcomes would credit a model for knowing which are common.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from attrs import frozen

from ehrflow.report.privacy import safe_steps
from ehrflow_core import Bools, Floats, Ints, RiskGroup
from ehrflow_core.metrics import SHARES_FLAGGED, HeldOut, cumulative_incidence, joined, net_benefit, risk_group

_FALSE_ALARMS = np.concatenate([[0, 0.005, 0.01], np.linspace(0.02, 0.2, 10), np.linspace(0.25, 1, 16)])
_RECALLS = np.linspace(0.025, 1, 40)
_SHARES_BY_RISK = (0.0002, 0.0005, 0.001, 0.002, 0.005, *SHARES_FLAGGED, 0.3, 0.4, 0.5, 0.6, 0.8, 1)
_EVENTS_EXPECTED_A_POINT = 10


@frozen(eq=False)
class Points:
    x: Floats
    y: Floats
    intervals: Floats | None = None  # (points, 2), for y

    @classmethod
    def between(cls, start: tuple[float, float], end: tuple[float, float]) -> Points:
        return cls(*np.array([start, end], dtype=float).T)


@frozen(eq=False)
class Exact:
    """One outcome's curve at every point of a grid, which is not yet safe to show."""

    x: Floats
    y: Floats
    passed: Floats | Ints  # (kinds, points + 1): the cases of each kind that each point has passed, then all of them


def mean(curves: Sequence[Exact]) -> Points:
    kept = safe_steps(*np.sum([curve.passed for curve in curves], axis=0))
    kept = kept[kept < len(curves[0].x)]
    return Points(curves[0].x[kept], np.mean([curve.y for curve in curves], axis=0)[kept])


def _running(cases: HeldOut, weights: Floats | Bools) -> Floats:
    """(2, cases + 1): the sums over positives and over negatives, on flagging each number of cases."""
    return np.pad(np.cumsum([weights * cases.labels, weights * ~cases.labels], axis=1, dtype=float), ((0, 0), (1, 0)))


def _passed(cases: HeldOut, flagged: Sequence[int]) -> Floats:
    return _running(cases, cases.weights > 0)[:, [*flagged, len(cases)]]


def roc(cases: HeldOut) -> Exact:
    """Like the AUC, which is the area under it, this compares cases within their fold."""
    found, pairs = np.zeros(len(_FALSE_ALARMS)), 0.0
    for fold in np.unique(cases.folds):
        part = cases.part(cases.folds == fold)
        hits, misses = _running(part, part.weights)[:, np.flatnonzero(np.diff(part.risks, prepend=2, append=-1))]
        found += misses[-1] * np.interp(_FALSE_ALARMS * misses[-1], misses, hits)
        pairs += hits[-1] * misses[-1]
    found = np.r_[0, found / (pairs or 1)]
    return Exact(np.r_[0, _FALSE_ALARMS], found, np.r_[found, 1][None] * cases.counts()[0])


def precision_recall(cases: HeldOut) -> Exact:
    hits, misses = _running(cases, cases.weights)
    last = np.searchsorted(hits, _RECALLS * hits[-1] * (1 - 1e-9)) - 1
    flagged = [cases.flagged(risk) for risk in cases.risks[last]]
    return Exact(_RECALLS, hits[flagged] / (hits + misses)[flagged], _passed(cases, flagged))


def benefit(cases: HeldOut, thresholds: Floats) -> Exact:
    """On acting at or above each of the thresholds, which fall."""
    flagged = [cases.flagged(threshold) for threshold in thresholds]
    hits, misses = _running(cases, cases.weights)[:, flagged] / cases.weights.sum()
    return Exact(thresholds, net_benefit(hits, misses, thresholds), _passed(cases, flagged))


def benefit_of_flagging_all(rate: float, thresholds: Floats) -> Floats:
    return net_benefit(np.array(rate), np.array(1 - rate), thresholds)


def calibration_groups(cases: HeldOut) -> list[RiskGroup]:
    """From the highest risks down, in groups that are smallest at the top."""
    ranks = [0, *(cases.flagged(cases.threshold_for(share)) for share in _SHARES_BY_RISK)]
    return steady([group for ends in pairwise(ranks) if (group := risk_group(cases, *ends))])


def steady(groups: Sequence[RiskGroup]) -> list[RiskGroup]:
    """Neighbours joined until each group expects enough events to be checked, and holds no small count."""
    expected = np.cumsum([group.cases * group.mean_risk for group in groups])
    ends, last, start = [], 0.0, 0
    for place, so_far in enumerate(expected[:-1]):
        enough = min(so_far - last, expected[-1] - so_far) >= _EVENTS_EXPECTED_A_POINT
        if enough and joined(groups[start : place + 1]).checkable:
            ends.append(place)
            last, start = so_far, place + 1
    ends.append(len(groups) - 1)
    counts = np.cumsum([(g.positives, g.negatives, g.cases) for g in groups], axis=0)[ends]
    return [joined(groups[start:stop]) for start, stop in pairwise([0, *(ends[k] + 1 for k in safe_steps(*counts.T))])]


def calibration(groups: Sequence[RiskGroup], *, intervals: bool) -> Points:
    x, y = np.array([(group.mean_risk, group.observed) for group in groups]).reshape(-1, 2).T
    return Points(x, y, np.array([group.observed_interval for group in groups]).reshape(-1, 2) if intervals else None)


def incidence(days: Floats, happened: Bools, died: Bools, horizon: float) -> Points:
    times = np.linspace(0, horizon, 31)
    kept = safe_steps(np.searchsorted(np.sort(days[happened]), times, "right"))
    return Points(times[kept], cumulative_incidence(days, happened, died, times)[kept])
