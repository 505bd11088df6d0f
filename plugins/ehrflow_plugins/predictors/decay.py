"""How much less an older event counts, and how that is chosen on the training patients."""

from collections.abc import Callable, Iterator

import numpy as np
from attrs import frozen

from ehrflow_core import (
    Context,
    Curve,
    EventVectors,
    Features,
    Floats,
    Ints,
    Labels,
    Matrix,
    OptionError,
    dense,
    option,
)
from ehrflow_core.metrics import measure_all, rankings
from ehrflow_plugins.predictors.labels import weights_of
from ehrflow_plugins.representers.event2vec.balancing import balanced_rows
from ehrflow_plugins.representers.event2vec.vectors import Measure, decayed_counts

_CANDIDATES = {"position": (0.0, 1.0, 2.0, 4.0, 8.0, 16.0), "time": (0.0, 0.25, 1.0, 3.0, 10.0, 30.0)}
_MOST_JUDGED = 20_000
_CHECKED_ROWS = 500


@frozen(eq=False)
class Decay:
    """The rate of each disease, and the mean AUC of each rate tried, if it was chosen."""

    by: Measure
    rates: Floats
    curves: tuple[Curve, ...] = ()

    def groups(self) -> Iterator[tuple[float, Ints]]:
        """Each distinct rate, in rising order, with its diseases."""
        for rate in np.unique(self.rates):
            yield float(rate), np.flatnonzero(self.rates == rate)


@frozen(kw_only=True)
class Decaying:
    """The options of a predictor that weighs the events of `event2vec` by age."""

    decay: float | None = option(
        None, "How fast older events of event2vec fade. By default it is chosen on the training patients.", minimum=0
    )
    decay_by: Measure = option(
        "position", "Measure an event's age by the share of the history that came later, or in years."
    )
    decay_per_disease: bool = option(False, "Choose a decay for each disease instead of one for all.")

    def fixed_decay(self, rate: float, labels: Labels) -> Decay:
        return Decay(self.decay_by, np.full(len(labels.diseases), rate, np.float64))

    def choose_decay(self, score: Callable[[float], Floats], labels: Labels, context: Context) -> Decay:
        """The decay that was set, or the one for which `score(rate)` ranks the rows of `labels` best."""
        if self.decay is not None:
            return self.fixed_decay(self.decay, labels)
        rates = _CANDIDATES[self.decay_by]
        positives = labels.values.sum(axis=0)
        judged = np.flatnonzero((positives > 0) & (positives < labels.eligible.sum(axis=0)))
        if not len(judged):
            return self.fixed_decay(0, labels)

        def judge(rate: float) -> Floats:
            aucs: Floats = measure_all(rankings(score(rate), labels.values, weights_of(labels)))[0, judged, 0]
            return aucs

        aucs = np.array(context.threads(judge, rates), dtype=np.float64)
        means = aucs.mean(axis=1)
        best = np.full(len(positives), means.argmax())
        if self.decay_per_disease:
            best[judged] = aucs.argmax(axis=0)
        label = f"Decay by {self.decay_by}"
        curve = Curve("AUC against decay", label, "Mean AUC on training patients", rates, tuple(means.tolist()))
        return Decay(self.decay_by, np.array(rates)[best], (curve,))


@frozen(kw_only=True)
class Learning(Decaying):
    """The further option of such a predictor that learns from the labels."""

    balance: float = option(
        0.0, "Repeat training cases until each disease is in this share of them, such as 0.08.", minimum=0, maximum=0.5
    )

    def balanced(self, features: Features, labels: Labels, context: Context) -> tuple[Features, Labels]:
        """The rows given, followed by any repeats."""
        if not self.balance:
            return features, labels
        rows = balanced_rows(labels.values, self.balance, context)
        return features.take(rows), labels.take(rows)


def judging_rows(labels: Labels, context: Context, most: int = _MOST_JUDGED) -> Ints:
    """All the rows, or a sample large enough to choose a decay by."""
    return np.sort(context.rng("judging rows").permutation(len(labels))[:most])


def vectors_of(features: Features) -> EventVectors:
    if features.vectors is None:
        raise OptionError("This predictor needs event vectors. Use it with --rep event2vec.")
    return features.vectors


def event_weights(features: Features, by: Measure, rate: float) -> Matrix:
    """The decayed count of each token for each case."""
    tokens = len(vectors_of(features).keys)
    assert features.sequences is not None, "Vectors come with sequences."
    return decayed_counts(features.sequences, tokens, by, rate)


def inputs(features: Features, by: Measure, rate: float, *, with_matrix: bool | None = None) -> Matrix:
    """What a general classifier learns from: the matrix, after the decayed counts where there are sequences.

    By default a matrix that only sums up the sequences is left out. A fitted model says which it needs.
    """
    from scipy import sparse

    if features.sequences is None:
        return features.matrix
    counts = event_weights(features, by, rate)
    if not (_adds_to_sequences(features) if with_matrix is None else with_matrix):
        return counts
    return sparse.hstack([counts, sparse.csr_array(features.matrix)], format="csr")


def _adds_to_sequences(features: Features) -> bool:
    """Whether the matrix is anything but the mean of each case's event vectors."""
    vectors = vectors_of(features).vectors
    if features.matrix.shape[1] != vectors.shape[1]:
        return True
    some = features.take(np.arange(0, len(features), 1 + len(features) // _CHECKED_ROWS))
    counts = event_weights(some, "position", 0)
    means = counts @ vectors / np.maximum(counts.sum(axis=1), 1)[:, None]
    return not np.allclose(dense(some.matrix), means, atol=1e-4)
