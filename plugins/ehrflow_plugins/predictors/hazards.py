"""Time to event as weighted binary labels: a discrete-time model of Fine and Gray's subdistribution hazard.

The horizons cut time into intervals. A case is positive in the interval of its outcome, and negative in those that it
got through without. Censored within one, it is a negative of less weight. After a competing death it stays a negative,
weighted by its chance of having been followed. So the hazards compound to the cumulative incidence.
See Berger and others, Biostatistics 21(3), 2020.
"""

from typing import Self

import numpy as np
from attrs import evolve, frozen

from ehrflow_core import EVENT, Bools, Floats, Ints, Labels, Matrix
from ehrflow_plugins.predictors.labels import weights_of

_STEPS = 64  # in which the curves of incidence and censoring are drawn over an interval


@frozen(eq=False)
class Hazards:
    values: Bools  # (cases, outcomes, intervals)
    weights: Floats  # the same; 0 where a case says nothing

    @classmethod
    def of(cls, labels: Labels) -> Self:
        if (follow_up := labels.follow_up) is None:
            return cls(labels.values[:, :, None], weights_of(labels).astype(np.float32)[:, :, None])
        ends = np.array(follow_up.horizons, np.float64)
        # Outcome by outcome in memory, which with hundreds of them is several times faster.
        by_outcome = [np.ascontiguousarray(part.T) for part in (follow_up.days, follow_up.cause)]
        values = np.zeros((*by_outcome[0].shape, len(ends)), np.bool_)
        weights = np.zeros(values.shape, np.float32)
        for outcome, (days, cause) in enumerate(zip(*by_outcome, strict=True)):
            if len(rows := np.flatnonzero(~np.isnan(days))):
                values[outcome, rows], weights[outcome, rows] = _intervals(days[rows], cause[rows], ends)
        return cls(values.swapaxes(0, 1).copy(), weights.swapaxes(0, 1).copy())

    def take(self, rows: Ints) -> Self:
        return evolve(self, values=self.values[rows], weights=self.weights[rows])

    @property
    def labelled(self) -> Bools:
        return np.asarray(self.weights.any(axis=(1, 2)))

    def stacked(self) -> tuple[Bools, Floats]:
        """Values and weights, (intervals x cases, outcomes), for the rows of `stacked_rows`."""
        return np.concatenate(np.moveaxis(self.values, 2, 0)), np.concatenate(np.moveaxis(self.weights, 2, 0))

    def log_loss(self, margins: Floats) -> float:
        """Summed over all cases, outcomes and intervals."""
        margins = margins.reshape(self.values.shape)
        agreement = np.where(self.values, margins, -margins)
        losses = np.log(1 + np.exp(-np.minimum(np.abs(agreement), 30))) - np.minimum(agreement, 0)
        return float((losses * self.weights).sum(dtype=np.float64))

    def base_log_odds(self) -> Floats:
        """(outcomes, intervals); finite even where a class is missing."""
        positives, negatives = (self.weights.sum(axis=0, where=side) + 0.5 for side in (self.values, ~self.values))
        log_odds: Floats = np.log(positives / negatives)
        return log_odds


def stacked_rows(matrix: Matrix, intervals: int) -> Matrix:
    """The rows once for each interval, with a column for each later interval that says whether it has begun."""
    from scipy import sparse

    if intervals == 1:
        return matrix
    begun = np.repeat(np.tri(intervals, dtype=np.float32)[:, 1:], matrix.shape[0], axis=0)
    if isinstance(matrix, np.ndarray):
        return np.hstack([np.tile(matrix, (intervals, 1)), begun])
    return sparse.hstack([sparse.vstack([matrix] * intervals), sparse.csr_array(begun)], format="csr")


def unstacked(margins: Floats, intervals: int) -> Floats:
    """From (intervals x cases, outcomes) to (cases, outcomes, intervals)."""
    return np.stack(np.split(margins, intervals), axis=2)


def probabilities(margins: Floats) -> Floats:
    risks: Floats = 1 / (1 + np.exp(-np.clip(margins, -30, 15)))
    return risks


def cumulative_risks(margins: Floats, intervals: int) -> Floats:
    """From the hazards' log-odds, (cases, outcomes x intervals), to the risks by each horizon."""
    risks = probabilities(margins)
    for interval in range(1, intervals):
        later = risks[:, interval::intervals]
        later += risks[:, interval - 1 :: intervals] * (1 - later)
    return risks


def _intervals(days: Floats, cause: Ints, ends: Floats) -> tuple[Bools, Floats]:
    """One outcome's labels and weights, (cases, intervals)."""
    grid = np.interp(np.arange(len(ends) * _STEPS + 1) / _STEPS, np.arange(len(ends) + 1), [0, *ends])
    # Step s ends at grid[s + 1]. Within a step, events come before censoring.
    steps = (np.searchsorted(grid, days) - 1).clip(0, len(grid) - 2)
    censored, events, deaths = (np.bincount(steps[cause == one], minlength=len(grid) - 1) for one in range(3))
    at_risk = np.maximum(np.cumsum((censored + events + deaths)[::-1])[::-1], 1)
    free = np.cumprod(1 - (events + deaths) / at_risk)
    incidence = np.cumsum(np.r_[1, free[:-1]] * events / at_risk)  # Aalen and Johansen's
    followed = np.cumprod(1 - censored / np.maximum(at_risk - events - deaths, 1))
    still_followed = np.r_[1, followed[:-1]]

    values = (cause == EVENT)[:, None] & (steps[:, None] // _STEPS == np.arange(len(ends)))
    weights = np.empty(values.shape, np.float32)
    for interval in range(len(ends)):
        first, last = interval * _STEPS, (interval + 1) * _STEPS - 1
        # The weight that leaves the odds of the whole interval unbiased is the share of them accrued so far.
        before = incidence[first - 1] if first else 0
        odds = np.maximum(incidence - before, 0) / np.maximum(1 - incidence, 1e-9)
        accrued = np.minimum(odds / odds[last], 1) if odds[last] else np.arange(len(odds)) >= last
        later = np.cumsum(((still_followed - followed) * accrued)[::-1])[::-1] + followed[-1]
        begun = np.arange(len(odds)) >= first
        later /= still_followed.clip(1e-9)
        by_cause = np.stack([accrued, begun, later])
        weights[:, interval] = by_cause[cause, steps]
    return values, weights
