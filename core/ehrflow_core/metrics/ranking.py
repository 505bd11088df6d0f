"""AUC and average precision, exact under ties, for many bootstrap resamples at once."""

from collections.abc import Callable
from typing import Any

import numpy as np
from attrs import frozen

from ehrflow_core import Bools, Context, Floats, Ints, Matrix

# Which pairs of a case and an outcome count, or how much each does under censoring.
type Counted = Bools | Floats
# Resamples are drawn and scored this many at a time: enough to fill vector registers, few enough to stay in cache.
_RESAMPLES_A_BLOCK = 50


@frozen(eq=False)
class Ranking:
    """One disease's cases, sorted into bins by its distinct positive scores.

    Both metrics depend only on the weight in each bin, so a resample costs one sparse product and no sort.
    With m such scores, rows 0 to 2m hold negatives (even: between scores; odd: tied with one), then m hold positives.
    """

    bins: Matrix  # (3m + 1, cases)

    @classmethod
    def of(cls, scores: Floats, labels: Bools, counted: Counted) -> Ranking:
        from scipy import sparse

        eligible = counted > 0
        scores, labels = scores[eligible], labels[eligible]
        levels = np.unique(scores[labels])
        below = np.searchsorted(levels, scores)
        tied = np.r_[levels, np.inf][below] == scores
        rows = np.where(labels, 2 * len(levels) + 1 + below, 2 * below + tied).astype(np.int32)
        columns = np.concatenate([[0], np.cumsum(eligible)]).astype(np.int32)
        shape = (3 * len(levels) + 1, len(eligible))
        return cls(sparse.csc_array((counted[eligible].astype(np.float32), rows, columns), shape=shape))

    def _binned(self, weights: Floats | None) -> tuple[Floats, Floats, Floats, Floats]:
        """At each positive score: the positives, and the negatives below and tied. Then all negatives."""
        if weights is None:
            weights = np.ones((self.bins.shape[1], 1), np.float32)
        negatives, positives = np.split((self.bins @ weights).astype(np.float64), [2 * (self.bins.shape[0] // 3) + 1])
        running = np.cumsum(negatives, axis=0)
        return positives, running[:-1:2], negatives[1::2], running[-1]

    def pairs(self, weights: Floats | None = None) -> Floats:
        """(2, columns of weights): the pairs of a positive and a negative in the right order, and all such pairs."""
        positives, lower, tied, negatives = self._binned(weights)
        return np.stack([(positives * (lower + tied / 2)).sum(axis=0), positives.sum(axis=0) * negatives])

    def measure(self, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """AUC and average precision for each column of case weights; NaN without both classes."""
        positives, lower, tied, negatives = self._binned(weights)
        found = np.cumsum(positives[::-1], axis=0)[::-1]
        pairs = positives.sum(axis=0) * negatives
        precision = found / np.maximum(found + negatives - lower, 1e-12)
        right = (positives * (lower + tied / 2)).sum(axis=0)
        return ratio(right, pairs), ratio((positives * precision).sum(axis=0) * negatives, pairs)


def ratio(numerators: Any, denominators: Any) -> Floats:
    """NaN where the denominator is 0."""
    return np.asarray(numerators / np.where(denominators > 0, denominators, np.nan))


def rankings(scores: Floats, labels: Bools, counted: Counted) -> list[Ranking]:
    """One for each column."""
    columns = (np.ascontiguousarray(matrix.T) for matrix in (scores, labels, counted))
    return [Ranking.of(*disease) for disease in zip(*columns, strict=True)]


def measure_all(ranked: list[Ranking], weights: Floats | None = None) -> Floats:
    """(2, diseases, columns of weights): AUC, then average precision."""
    return np.stack([np.stack(ranking.measure(weights)) for ranking in ranked], axis=1)


def mean_defined(values: Floats) -> Floats:
    """The mean over the first axis of what is not NaN; NaN if all are."""
    return ratio(np.nansum(values, axis=0), np.isfinite(values).sum(axis=0))


def mean_auc(scores: Floats, labels: Bools, counted: Counted) -> float:
    """The mean AUC over the diseases (columns) that have both classes, or NaN if none has."""
    return float(mean_defined(measure_all(rankings(scores, labels, counted))[0])[0])


@frozen(eq=False)
class CrossValidated:
    """Every disease's ranking, over all folds and within each.

    AUC compares a positive only with the negatives of its own fold. A fold with more than its share of positives was
    trained on fewer, so across folds the risks run against the labels, and on small data a coin would score 0.2.
    """

    pooled: list[Ranking]
    folds: list[tuple[Ints, list[Ranking]]]  # each one's rows and rankings; empty if there is only one fold

    @classmethod
    def of(cls, scores: Floats, labels: Bools, counted: Counted, folds: Ints) -> CrossValidated:
        parts: list[Ints] = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
        within = [(rows, rankings(scores[rows], labels[rows], counted[rows])) for rows in parts if len(parts) > 1]
        return cls(rankings(scores, labels, counted), within)

    def auc(self, weights: Floats | None = None) -> Floats:
        """(diseases, columns of weights)."""
        parts = [(None if weights is None else weights[rows], ranked) for rows, ranked in self.folds]
        pairs = [[ranking.pairs(part) for ranking in ranked] for part, ranked in parts or [(weights, self.pooled)]]
        return ratio(*np.sum(pairs, axis=0).swapaxes(0, 1))

    def measure(self, weights: Floats | None = None) -> Floats:
        """(2, diseases, columns of weights): AUC, then average precision, which pools the folds."""
        found = measure_all(self.pooled, weights)
        if self.folds:
            found[0] = self.auc(weights)
        return found


@frozen(eq=False)
class Bootstrap:
    """Resamples of patients, the same for every pipeline of a study. A patient's cases are drawn together."""

    patients: Ints  # of each case
    resamples: int
    context: Context

    def weights(self, block: int) -> Floats:
        """How often each case is drawn in each resample of a block, as (cases, resamples)."""
        distinct, rows = np.unique(self.patients, return_inverse=True)
        rng, count = self.context.rng("bootstrap", block), len(distinct)
        size = min(_RESAMPLES_A_BLOCK, self.resamples - block * _RESAMPLES_A_BLOCK)
        draws = [np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(size)]
        return np.ascontiguousarray(np.array(draws, dtype=np.float32).T[rows])

    @property
    def blocks(self) -> range:
        return range(-(-self.resamples // _RESAMPLES_A_BLOCK))

    def measure(self, metric: Callable[[Floats], Floats]) -> Floats:
        """The metric of each resample's case weights, along the last axis."""
        return np.concatenate(self.context.threads(lambda block: metric(self.weights(block)), self.blocks), axis=-1)


def interval(resampled: Floats) -> tuple[float, float] | None:
    """The central 95% of the resamples in which a metric is defined."""
    defined = resampled[np.isfinite(resampled)]
    if not len(defined):
        return None
    low, high = np.percentile(defined, [2.5, 97.5])
    return float(low), float(high)


def defined(value: float | np.floating | Floats) -> float | None:
    return float(value) if np.isfinite(value) else None
