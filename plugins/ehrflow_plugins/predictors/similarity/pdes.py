"""Patient-diagnosis event similarity (Farhan and others, 2016)."""

import numpy as np
from attrs import frozen

from ehrflow_core import Context, Features, Floats, Labels, Matrix, hookimpl
from ehrflow_plugins.predictors.similarity.base import FittedSimilarity, SimilarityPredictor


@frozen(eq=False)
class FittedPdes(FittedSimilarity):
    def similarity(self, weights: Matrix, events: Floats, diseases: Floats) -> Floats:
        # The latest event weighs 1, so only an empty history has a smaller total.
        means: Floats = weights @ np.maximum(events @ diseases.T, 0) / np.maximum(weights.sum(axis=1), 1)[:, None]
        return means


@frozen(kw_only=True)
class Pdes(SimilarityPredictor):
    """The decayed mean, over the patient's events, of each one's cosine with the disease.

    A negative cosine counts as 0.
    """

    def fit(self, features: Features, labels: Labels, context: Context) -> FittedPdes:
        return self.learn(FittedPdes, features, labels, context)


@hookimpl
def ehrflow_predictors() -> dict[str, type]:
    return {"pdes": Pdes}
