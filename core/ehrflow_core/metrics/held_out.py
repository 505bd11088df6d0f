"""One outcome's held-out cases in order of risk, from which thresholds, calibration and curves are all read."""

from functools import cached_property
from math import ceil

import numpy as np
from attrs import astuple, frozen

from ehrflow_core import Bools, Floats, Interval, Ints
from ehrflow_core.metrics.intervals import Share, auc_interval

EVERYONE = slice(None)


@frozen(eq=False)
class HeldOut:
    """The cases at risk of one outcome at one horizon, from the highest risk down.

    A censored case has weight 0. It is still flagged or not, as it would have been on the day.
    """

    risks: Floats
    labels: Bools
    weights: Floats
    patients: Ints
    folds: Ints
    rows: Ints  # where each case stood in the arrays given to `of`

    @classmethod
    def of(
        cls,
        risks: Floats,
        labels: Bools,
        weights: Floats | None = None,
        patients: Ints | None = None,
        folds: Ints | None = None,
    ) -> HeldOut:
        """By default every case weighs 1, is a patient of its own, and is in one fold."""
        rows = np.argsort(-risks)
        weights = np.ones(len(rows)) if weights is None else weights[rows].astype(np.float64)
        return cls(
            risks=risks[rows].astype(np.float64),
            labels=labels[rows] & (weights > 0),
            weights=weights,
            patients=rows if patients is None else patients[rows],
            folds=np.zeros_like(rows) if folds is None else folds[rows],
            rows=rows,
        )

    def __len__(self) -> int:
        return len(self.risks)

    def part(self, chosen: Bools) -> HeldOut:
        rows = np.flatnonzero(chosen)
        return HeldOut(*(column[rows] for column in astuple(self, recurse=False)))

    def flagged(self, threshold: float) -> int:
        """How many cases have at least this risk. They are the first ones."""
        return len(self) - int(np.searchsorted(self.risks[::-1], threshold))

    def threshold_for(self, share: float) -> float:
        """The risk that flags this share of the cases, and any that tie with the last."""
        return float(self.risks[max(ceil(round(share * len(self), 6)), 1) - 1])

    def counts(self, cases: slice = EVERYONE) -> tuple[int, int]:
        """How many are known to have had the outcome, and known not to."""
        positives = int(np.count_nonzero(self.labels[cases]))
        return positives, int(np.count_nonzero(self.weights[cases])) - positives

    def expected(self, cases: slice = EVERYONE) -> float:
        return float(self.risks[cases].mean())

    def observed(self, cases: slice = EVERYONE) -> Share | None:
        return self.share(self.labels[cases], cases)

    def share(self, hits: Bools, cases: slice | Bools = EVERYONE) -> Share | None:
        """The weighted share of these cases that are `hits`, or None if none has any weight."""
        weights = self.weights[cases]
        if not (total := float(weights.sum())):
            return None
        value = float(weights[hits].sum() / total)
        if hits[weights > 0].all() or not value:
            return Share(round(value), total**2 / self.variance(weights, cases))
        variance = self.variance(weights * (hits - value), cases) / total**2
        return Share(value, min(value * (1 - value) / max(variance, 1e-300), len(weights)))

    def variance(self, contributions: Floats, cases: slice | Bools = EVERYONE) -> float:
        """Of a sum over these cases, whose mean is taken out. A patient's cases come and go together."""
        totals = np.bincount(self.patients[cases], contributions) if self._has_repeats else contributions
        return float(np.square(totals).sum())

    @cached_property
    def _has_repeats(self) -> bool:
        return bool(np.bincount(self.patients).max(initial=0) > 1)

    def patients_with(self, cases: Bools) -> int:
        return int(np.count_nonzero(np.bincount(self.patients[cases])))

    def auc(self) -> tuple[float, Interval] | None:
        """With DeLong's variance. As everywhere, a positive is compared only with the negatives of its own fold."""
        right, rivals = np.zeros((2, len(self)))
        for fold in np.unique(self.folds):
            rows = np.flatnonzero(self.folds == fold)
            labels, weights = self.labels[rows], self.weights[rows]
            tie = np.cumsum(np.diff(self.risks[rows], prepend=np.inf) < 0) - 1
            ill, well = np.bincount(tie, weights * labels), np.bincount(tie, weights * ~labels)
            ill_above, well_below = ill.cumsum() - ill / 2, well.sum() - well.cumsum() + well / 2
            right[rows] = weights * np.where(labels, well_below[tie], ill_above[tie])
            rivals[rows] = weights * np.where(labels, well.sum(), ill.sum())
        if not (pairs := rivals[self.labels].sum()):
            return None
        auc = min(float(right[self.labels].sum() / pairs), 1.0)
        sizes = self.patients_with(self.labels), self.patients_with(~self.labels & (self.weights > 0))
        return auc, auc_interval(auc, self.variance((right - auc * rivals) / pairs), *sizes)
