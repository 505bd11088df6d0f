"""AUC and average precision, exact under ties, for many bootstrap resamples at once."""

import numpy as np
from attrs import frozen

from ehrflow_core.arrays import Bools, Floats, Ints, Matrix
from ehrflow_core.context import Context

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
    def of(cls, scores: Floats, labels: Bools, eligible: Bools) -> "Ranking":
        from scipy import sparse

        scores, labels = scores[eligible], labels[eligible]
        levels = np.unique(scores[labels])
        below = np.searchsorted(levels, scores)
        tied = np.append(levels, np.inf)[below] == scores
        rows = np.where(labels, 2 * len(levels) + 1 + below, 2 * below + tied).astype(np.int32)
        columns = np.concatenate([[0], np.cumsum(eligible)]).astype(np.int32)
        shape = (3 * len(levels) + 1, len(eligible))
        return cls(sparse.csc_array((np.ones(len(rows), np.float32), rows, columns), shape=shape))

    def measure(self, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """AUC and average precision for each column of case weights; NaN without both classes."""
        if weights is None:
            weights = np.ones((self.bins.shape[1], 1), np.float32)
        negatives, positives = np.split((self.bins @ weights).astype(np.float64), [2 * (self.bins.shape[0] // 3) + 1])
        running = np.cumsum(negatives, axis=0)
        lower, all_negatives, all_positives = running[:-1:2], running[-1], positives.sum(axis=0)
        found = np.cumsum(positives[::-1], axis=0)[::-1]
        pairs = np.where(all_positives * all_negatives > 0, all_positives * all_negatives, np.nan)
        auc = (positives * (lower + negatives[1::2] / 2)).sum(axis=0) / pairs
        precision = found / np.maximum(found + all_negatives - lower, 1e-12)
        return auc, (positives * precision).sum(axis=0) * all_negatives / pairs


def rankings(scores: Floats, labels: Bools, eligible: Bools) -> list[Ranking]:
    """One for each column."""
    columns = (np.ascontiguousarray(matrix.T) for matrix in (scores, labels, eligible))
    return [Ranking.of(*disease) for disease in zip(*columns, strict=True)]


def measure_all(ranked: list[Ranking], weights: Floats | None = None) -> Floats:
    """(2, diseases, columns of weights): AUC, then average precision."""
    return np.stack([np.stack(ranking.measure(weights)) for ranking in ranked], axis=1)


def mean_defined(values: Floats) -> Floats:
    """The mean over the first axis of what is not NaN; NaN if all are."""
    counts = np.isfinite(values).sum(axis=0)
    means: Floats = np.nansum(values, axis=0) / np.where(counts > 0, counts, np.nan)
    return means


def mean_auc(scores: Floats, labels: Bools, eligible: Bools) -> float:
    """The mean AUC over the diseases (columns) that have both classes, or NaN if none has."""
    return float(mean_defined(measure_all(rankings(scores, labels, eligible))[0])[0])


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

    def measure(self, ranked: list[Ranking]) -> Floats:
        """(2, diseases, resamples): AUC, then average precision."""
        parts = self.context.threads(lambda block: measure_all(ranked, self.weights(block)), self.blocks)
        return np.concatenate(parts, axis=2)


def interval(resampled: Floats) -> tuple[float, float] | None:
    """The central 95% of the resamples in which a metric is defined."""
    defined = resampled[np.isfinite(resampled)]
    if not len(defined):
        return None
    low, high = np.percentile(defined, [2.5, 97.5])
    return float(low), float(high)


def defined(value: float | np.floating | Floats) -> float | None:
    return float(value) if np.isfinite(value) else None
