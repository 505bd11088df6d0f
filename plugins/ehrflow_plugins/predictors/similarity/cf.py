"""Collaborative filtering on event vectors (Farhan and others, 2016)."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from ehrflow_core import Bools, Context, Curve, Features, Floats, Form, Ints, Labels, hookimpl, option
from ehrflow_plugins.predictors.decay import Decay, Learning, event_weights, judging_rows, vectors_of
from ehrflow_plugins.predictors.labels import of_diseases, weights_of
from ehrflow_plugins.representers.event2vec.vectors import Measure, unit_rows

_CASES_A_BLOCK, _NEIGHBOURS_A_BLOCK = 256, 2048  # A block of cosines stays in cache.
_JUDGED_FOR_DECAY = 5000
_INNER_FOLDS = 5
# The weight of an imagined average neighbour: it decides where no real one has any weight.
_PRIOR_WEIGHT = 1e-3


@frozen(eq=False)
class FittedCf:
    profiles: tuple[Floats, ...]  # the training cases' unit vectors, for each of `decay.groups()`
    values: Bools
    eligible: NDArray[Any]  # flags, or under censoring, the weights
    decay: Decay

    @property
    def curves(self) -> tuple[Curve, ...]:
        return self.decay.curves

    def predict(self, features: Features) -> Floats:
        scores = np.empty((len(features), len(self.decay.rates)), np.float32)
        for (rate, diseases), neighbours in zip(self.decay.groups(), self.profiles, strict=True):
            cases = _profiles(features, self.decay.by, rate)
            scores[:, diseases] = _vote(cases, neighbours, self.values[:, diseases], self.eligible[:, diseases])
        return scores


@frozen(kw_only=True)
class Cf(Learning):
    """The outcomes of similar training patients, weighted by how far their cosine exceeds the mean cosine.

    A patient like nobody, such as one with an empty history, scores the disease's share among them all.
    """

    # It gives no PROBABILITIES: averages over half of all patients are far flatter than risks.
    needs: ClassVar[Form] = Form.EVENT_VECTORS

    neighbours: int = option(50_000, "The most training cases to keep; more are sampled down to this.", minimum=1)

    @property
    def card_note(self) -> str:
        return (
            "`cf` keeps a vector and the outcomes of each training case. They carry no identifier, but they are "
            "patient-level data: protect this model as you do the records."
        )

    def fit(self, features: Features, labels: Labels, context: Context) -> FittedCf:
        return self._fit(features, labels, context, np.arange(0))[0]

    def fit_held_out(self, features: Features, labels: Labels, context: Context) -> tuple[FittedCf, Floats]:
        return self._fit(features, labels, context, judging_rows(labels, context))

    def _fit(self, features: Features, labels: Labels, context: Context, scored: Ints) -> tuple[FittedCf, Floats]:
        held_out = np.full(labels.values.shape, np.nan, np.float32)
        judged = judging_rows(labels, context, _JUDGED_FOR_DECAY)
        features, labels = self.balanced(features, labels, context)
        if len(labels) > self.neighbours:
            context.progress.notice(f"cf keeps a sample of {self.neighbours:,} training cases; see --cf.neighbours.")
        # Shuffled, so that a saved model's rows cannot be matched to a sorted list of patients.
        kept = context.rng("cf", "neighbours").permutation(len(labels))[: self.neighbours]
        pool, outcomes = features.take(kept), labels.take(kept)
        folds = labels.inner_folds(_INNER_FOLDS, context.rng("cf", "folds"))
        with context.progress.task("Comparing patients") as advance:

            def by_others(rows: Ints, rate: float, voters: Labels) -> Floats:
                cases, neighbours = (_profiles(part, self.decay_by, rate) for part in (features.take(rows), pool))
                return _vote_by_fold(cases, folds[rows], neighbours, folds[kept], voters, advance)

            decay = self.choose_decay(lambda rate: by_others(judged, rate, outcomes), labels.take(judged), context)
            for rate, diseases in decay.groups() if len(scored) else ():
                held_out[np.ix_(scored, diseases)] = by_others(scored, rate, of_diseases(outcomes, diseases))
        profiles = tuple(_profiles(pool, decay.by, rate) for rate, _ in decay.groups())
        return FittedCf(profiles, outcomes.values, weights_of(outcomes), decay), held_out


def _profiles(features: Features, by: Measure, rate: float) -> Floats:
    return unit_rows(event_weights(features, by, rate) @ vectors_of(features).vectors)


def _vote_by_fold(
    cases: Floats, folds: Ints, neighbours: Floats, their_folds: Ints, labels: Labels, advance: Callable[[int], None]
) -> Floats:
    """Score each fold's cases by the other folds, and bring all folds to one mean.

    Leaving out a positive lowers the share of positives among the rest by more than these flat scores often vary.
    So leaving out one patient at a time ranks positives last, and folds cannot be pooled as they come.
    """
    scores, level = np.empty((len(cases), len(labels.diseases)), np.float32), np.zeros(len(labels.diseases))
    for fold in np.unique(folds):
        rows, others = folds == fold, their_folds != fold
        votes = _vote(cases[rows], neighbours[others], labels.values[others], weights_of(labels)[others], advance)
        mean = votes.mean(axis=0, dtype=np.float64)
        scores[rows] = votes - mean
        level += mean * rows.mean()
    return scores + level.astype(np.float32)


def _vote(
    cases: Floats,
    neighbours: Floats,
    values: Bools,
    counted: Bools | Floats,
    advance: Callable[[int], None] = lambda steps: None,
) -> Floats:
    """The weighted share of positives among each case's eligible neighbours."""
    ballots = np.hstack([values * counted, counted]).astype(np.float32)
    # A product with a centred neighbour is its cosine less the case's mean cosine.
    neighbours = neighbours - (neighbours.sum(axis=0, dtype=np.float64) / max(len(neighbours), 1)).astype(np.float32)
    sums = np.zeros((len(cases), ballots.shape[1]), np.float32)
    for first in range(0, len(cases), _CASES_A_BLOCK):
        rows = slice(first, first + _CASES_A_BLOCK)
        for start in range(0, len(neighbours), _NEIGHBOURS_A_BLOCK):
            columns = slice(start, start + _NEIGHBOURS_A_BLOCK)
            weights = cases[rows] @ neighbours[columns].T
            sums[rows] += np.maximum(weights, 0, out=weights) @ ballots[columns]
        advance(0)
    counts = counted.sum(axis=0).clip(1)
    usual = (values * counted).sum(axis=0) / counts
    positive, total = np.hsplit(sums, 2)
    shares: Floats = (positive + _PRIOR_WEIGHT * usual) / (total + _PRIOR_WEIGHT)
    return shares


@hookimpl
def ehrflow_predictors() -> dict[str, type]:
    return {"cf": Cf}
