"""Patient-diagnosis event similarity (Farhan and others, 2016)."""

from typing import ClassVar

import numpy as np
from attrs import frozen

from ehrflow_core import Context, Features, Floats, Labels, Matrix, hookimpl
from ehrflow_plugins.predictors.similarity.base import FittedSimilarity, Formula, SimilarityPredictor


def _event_similarity(weights: Matrix, events: Floats, diseases: Floats) -> Floats:
    # The latest event weighs 1, so only an empty history has a smaller total.
    means: Floats = weights @ np.maximum(events @ diseases.T, 0) / np.maximum(weights.sum(axis=1), 1)[:, None]
    return means


@frozen(eq=False)
class FittedPdes(FittedSimilarity):
    formula: ClassVar[Formula] = _event_similarity


@frozen(kw_only=True)
class Pdes(SimilarityPredictor):
    """The decayed mean, over the patient's events, of each one's cosine with the disease.

    A negative cosine counts as 0. An empty history and a disease with no vector score 0.
    """

    def fit(self, features: Features, labels: Labels, context: Context) -> FittedPdes:
        return FittedPdes(*self.learn(_event_similarity, features, labels, context))


@hookimpl
def ehrflow_predictors() -> dict[str, type]:
    return {"pdes": Pdes}
