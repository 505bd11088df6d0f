"""What `pdps` and `pdes` share: a vector for each disease, compared with a patient's events."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, TypeAlias, cast

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import Context, Curve, EventVectors, Features, Floats, Form, Grouping, Labels, Matrix, split_keys
from ehrflow_plugins.predictors.decay import Decay, Decaying, event_weights, judging_rows, vectors_of
from ehrflow_plugins.representers.event2vec.vectors import unit_rows

# From the cases' weights for each event, the events' vectors and the diseases' vectors, to scores.
Formula: TypeAlias = Callable[[Matrix, Floats, Floats], Floats]


@frozen(eq=False)
class FittedSimilarity:
    formula: ClassVar[Formula]

    disease_vectors: Floats  # (diseases, size); zeros for a disease with no vector
    decay: Decay

    @property
    def curves(self) -> tuple[Curve, ...]:
        return self.decay.curves

    def predict(self, features: Features) -> Floats:
        scores = np.empty((len(features), len(self.disease_vectors)), np.float32)
        for rate, diseases in self.decay.groups():
            weights = event_weights(features, self.decay.by, rate)
            scores[:, diseases] = type(self).formula(
                weights, vectors_of(features).vectors, self.disease_vectors[diseases]
            )
        return scores


@frozen(kw_only=True)
class SimilarityPredictor(Decaying, ABC):
    needs: ClassVar[Form] = Form.EVENT_VECTORS

    @abstractmethod
    def fit(self, features: Features, labels: Labels, context: Context) -> FittedSimilarity: ...

    def fit_held_out(self, features: Features, labels: Labels, context: Context) -> tuple[FittedSimilarity, Floats]:
        """The labels decide nothing but the decay, so inner folds would give the training rows' own scores again."""
        fitted = self.fit(features, labels, context)
        return fitted, fitted.predict(features)

    def learn(self, formula: Formula, features: Features, labels: Labels, context: Context) -> tuple[Floats, Decay]:
        """The fields of a `FittedSimilarity`."""
        events = vectors_of(features)
        diseases = disease_vectors(events, labels)
        if not diseases.any(axis=1).all():
            context.progress.notice(
                "Some diseases have no event vector in a fold, so every patient there scores 0 for them. "
                "Their codes are rarer than --event2vec.min-patients or --event2vec.min-share allow."
            )
        rows = judging_rows(labels, context)
        judged = features.take(rows)

        def score(rate: float) -> Floats:
            return formula(event_weights(judged, self.decay_by, rate), events.vectors, diseases)

        return diseases, self.choose_decay(score, labels.take(rows), context)


def disease_vectors(events: EventVectors, labels: Labels) -> Floats:
    """For each disease, the frequency-weighted mean of its codes' vectors, at unit length; zeros if it has none."""
    from ehrflow_core.codes import group_codes

    codes = split_keys(pl.Series(events.keys, dtype=pl.String))
    groups = group_codes(codes, cast(Grouping, labels.grouping))["disease"]
    rows = groups.replace_strict(labels.diseases, range(len(labels.diseases)), default=-1).fill_null(-1).to_numpy()
    sums, coded = np.zeros((len(labels.diseases), events.vectors.shape[1])), rows >= 0
    np.add.at(sums, rows[coded], events.frequencies[coded, None] * events.vectors[coded])
    return unit_rows(sums).astype(np.float32)
