"""What `pdps` and `pdes` share: a vector for each disease, compared with a patient's events."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from attrs import evolve, frozen

from ehrflow_core import Context, Curve, EventVectors, Features, Floats, Form, Ints, Labels, Matrix, option
from ehrflow_core.metrics import mean_auc
from ehrflow_plugins.predictors.decay import Decay, Decaying, event_weights, judging_rows, vectors_of
from ehrflow_plugins.predictors.labels import class_totals, of_diseases, weights_of
from ehrflow_plugins.representers.event2vec.vectors import unit_rows

_LENGTH_SHARES = (0.0, 0.25, 0.5, 1.0)  # the spread of the term for length, as a share of the similarity's
_INNER_FOLDS = 3


@frozen(eq=False)
class FittedSimilarity(ABC):
    disease_vectors: Floats  # (diseases, size); zeros for a disease with no vector
    decay: Decay
    length_weight: float = 0.0

    @abstractmethod
    def similarity(self, weights: Matrix, events: Floats, diseases: Floats) -> Floats:
        """From the cases' weights for each event, the events' vectors and the diseases' vectors, to scores."""

    @property
    def curves(self) -> tuple[Curve, ...]:
        return self.decay.curves

    def predict(self, features: Features) -> Floats:
        scores = np.empty((len(features), len(self.disease_vectors)), np.float32)
        for rate, diseases in self.decay.groups():
            weights = event_weights(features, self.decay.by, rate)
            scores[:, diseases] = self.similarity(weights, vectors_of(features).vectors, self.disease_vectors[diseases])
        scores += self.length_weight * _log_lengths(features)
        return scores


@frozen(kw_only=True)
class SimilarityPredictor(Decaying, ABC):
    needs: ClassVar[Form] = Form.EVENT_VECTORS

    length_weight: float | None = option(
        None,
        "Add this times the logarithm of the number of events; the paper has 0. "
        "By default it is chosen on the training patients.",
        minimum=0,
    )

    @abstractmethod
    def fit(self, features: Features, labels: Labels, context: Context) -> FittedSimilarity: ...

    def fit_held_out(self, features: Features, labels: Labels, context: Context) -> tuple[FittedSimilarity, Floats]:
        """Only vectors that were learned from the labels need inner folds. The others would come out the same."""
        fitted = self.fit(features, labels, context)
        scores, uncoded = fitted.predict(features), _lacking(coded_vectors(vectors_of(features), labels))
        folds, part = labels.inner_folds(_INNER_FOLDS, context.rng("similarity")), of_diseases(labels, uncoded)
        decay = Decay(fitted.decay.by, fitted.decay.rates[uncoded])
        for fold in range(_INNER_FOLDS) if len(uncoded) else ():
            inside, outside = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            inner = evolve(
                fitted, disease_vectors=_learned_vectors(features.take(inside), part.take(inside)), decay=decay
            )
            scores[np.ix_(outside, uncoded)] = inner.predict(features.take(outside))
        return fitted, scores

    def learn[Fitted: FittedSimilarity](
        self, kind: type[Fitted], features: Features, labels: Labels, context: Context, **fields: bool
    ) -> Fitted:
        vectors = coded_vectors(vectors_of(features), labels)
        if len(uncoded := _lacking(vectors)):
            context.progress.notice(
                "An outcome that is not a code, or whose codes are too rare for event2vec, takes its vector from "
                "the training patients who went on to have it.",
                about="model",
            )
            vectors[uncoded] = _learned_vectors(features, of_diseases(labels, uncoded))
        rows = judging_rows(labels, context)
        features, labels = features.take(rows), labels.take(rows)

        def score(rate: float) -> Floats:
            return kind(vectors, self.fixed_decay(rate, labels), **fields).predict(features)

        fitted = kind(vectors, self.choose_decay(score, labels, context), **fields)
        if self.length_weight is not None:
            return evolve(fitted, length_weight=self.length_weight)
        return evolve(fitted, length_weight=_best_length_weight(fitted.predict(features), features, labels))


def coded_vectors(events: EventVectors, labels: Labels) -> Floats:
    """For each disease, the frequency-weighted mean of its codes' vectors, at unit length; zeros if it has none."""
    # A lab's token says that the test was done, and not that its result passed the outcome's threshold.
    places = {key: place for place, key in enumerate(events.keys) if not key.startswith("lab:")}
    sums = np.zeros((len(labels.diseases), events.vectors.shape[1]), np.float32)
    for disease, keys in enumerate(labels.codes):
        rows = [places[key] for key in keys if key in places]
        sums[disease] = events.frequencies[rows] @ events.vectors[rows]
    return unit_rows(sums)


def _lacking(vectors: Floats) -> Ints:
    return np.flatnonzero(~vectors.any(axis=1))


def _learned_vectors(features: Features, labels: Labels) -> Floats:
    """Rocchio's rule: the direction from the negatives' mean profile to the positives'. Zeros without both."""
    profiles = unit_rows(event_weights(features, "position", 0) @ vectors_of(features).vectors)
    positives, negatives = class_totals(labels)
    contrasts = weights_of(labels) * np.where(labels.values, negatives, -positives)
    return unit_rows(contrasts.T @ profiles).astype(np.float32)


def _log_lengths(features: Features) -> Floats:
    assert features.sequences is not None, "Vectors come with sequences."
    return np.log1p(np.diff(features.sequences.offsets), dtype=np.float32)[:, None]


def _best_length_weight(similarities: Floats, features: Features, labels: Labels) -> float:
    """A cosine says what a history is about, and not how much of it there is. Often the latter foretells as much."""
    lengths = _log_lengths(features)
    if not len(lengths) or not np.ptp(lengths):
        return 0.0
    weights = np.array(_LENGTH_SHARES) * similarities.std(axis=0).mean() / lengths.std()
    aucs = [mean_auc(similarities + weight * lengths, labels.values, weights_of(labels)) for weight in weights]
    return float(weights[np.nan_to_num(aucs).argmax()])
