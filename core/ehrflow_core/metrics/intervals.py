"""Intervals that keep their coverage with a handful of events, where a bootstrap's percentiles fall short."""

from collections.abc import Callable, Sequence

import numpy as np
from attrs import frozen

from ehrflow_core import Floats, Interval

Z_95 = 1.959964
_USUAL_SPREAD_IN_EVENTS = 20  # How many events it takes for the spread seen to count as much as the usual one.
_UNSEEN_SPREAD = 12  # Chosen by simulation, for 95% coverage from 3 positives to 100.


@frozen
class Share:
    """A weighted share of cases, and the number of independent, unweighted cases that would be as sure of it."""

    value: float
    size: float

    def interval(self, doubt: float = 0.05) -> Interval:
        """Jeffreys's interval, which misses the truth with about the chance `doubt`."""
        from scipy.special import betaincinv

        hits, misses = self.value * self.size, (1 - self.value) * self.size
        low, high = betaincinv(hits + 0.5, misses + 0.5, [doubt / 2, 1 - doubt / 2])
        return min(float(low), self.value), max(float(high), self.value)

    @classmethod
    def pooled(cls, shares: Sequence[Share], weights: Sequence[float]) -> Share:
        """Of separate groups of cases, each with its total weight."""
        parts = np.array(weights) / sum(weights)
        value = min(float(parts @ [share.value for share in shares]), 1.0)
        return cls(value, float(1 / (parts**2 / [share.size for share in shares]).sum()))


def auc_interval(auc: float, variance: float, positives: float, negatives: float) -> Interval:
    """Newcombe's score interval, scaled by how far the `variance` seen departs from the usual one.

    A few positives say little about their own spread, so the usual variance then prevails. With many, the interval
    is the estimate within 1.96 standard errors. The counts are of patients.
    """
    from scipy.optimize import brentq

    def usual(area: float) -> float:
        pairs_shared = ((positives + negatives) / 2 - 1) * ((1 - area) / (2 - area) + area / (1 + area))
        return area * (1 - area) * (1 + pairs_shared) / (positives * negatives)

    events = min(positives, negatives)
    seen = variance / usual(auc) if 1e-9 < auc < 1 - 1e-9 else 1
    scale = (events * seen + _USUAL_SPREAD_IN_EVENTS) / (events - 1 + _USUAL_SPREAD_IN_EVENTS)

    def beyond(area: float) -> float:
        return float((area - auc) ** 2 - Z_95**2 * scale * usual(area))

    inside = min(max(auc, 1e-12), 1 - 1e-12)
    return (brentq(beyond, 0, inside) if auc > 1e-9 else 0.0), (brentq(beyond, inside, 1) if auc < 1 - 1e-9 else 1.0)


def auc_intervals_of(
    aucs: Floats, resampled: Floats, sizes: Sequence[tuple[int, int]]
) -> tuple[list[Interval | None], Interval | None]:
    """For each outcome and for their mean, from its row of resamples and its patients with and without the outcome."""
    return _each_and_mean(aucs, resampled, lambda d, seen: auc_interval(aucs[d], float(seen.var()), *sizes[d]))


def ap_intervals_of(
    aps: Floats, resampled: Floats, sizes: Sequence[tuple[int, int]]
) -> tuple[list[Interval | None], Interval | None]:
    return _each_and_mean(aps, resampled, lambda d, seen: _ap_interval(aps[d], seen, sizes[d][0]))


def _each_and_mean(
    values: Floats, resampled: Floats, interval: Callable[[int, Floats], Interval]
) -> tuple[list[Interval | None], Interval | None]:
    defined = np.flatnonzero(np.isfinite(values))
    found = {d: interval(d, np.append(values[d], resampled[d, np.isfinite(resampled[d])])) for d in defined.tolist()}
    mean = _mean_interval(values[defined], list(found.values()), resampled[defined]) if found else None
    return [found.get(d) for d in range(len(values))], mean


def _ap_interval(ap: float, resampled: Floats, positives: int) -> Interval:
    """Symmetric on the logit scale. Resamples of a few positives understate the spread, so some is added."""
    from scipy.special import expit, logit

    centre, others = (logit(np.clip(values, 1e-9, 0.999)) for values in (ap, resampled))
    margin = Z_95 * np.sqrt(others.var() + _UNSEEN_SPREAD / positives**2)
    return float(expit(centre - margin)), float(max(expit(centre + margin), ap))


def _mean_interval(values: Floats, intervals: Sequence[Interval], resampled: Floats) -> Interval:
    """For the mean of estimates, from each one's own interval. Their `resampled` rows tell how they move together."""
    distances = np.array(intervals) - values[:, None]
    low, high = np.linalg.norm(distances, axis=0)
    departures = np.nan_to_num(resampled - values[:, None])
    apart = departures.var(axis=1).sum()
    widening = np.sqrt(departures.sum(axis=0).var() / apart) if apart > 0 else 1
    mean, scale = values.mean(), widening / len(values)
    return max(float(mean - low * scale), 0.0), min(float(mean + high * scale), 1.0)
