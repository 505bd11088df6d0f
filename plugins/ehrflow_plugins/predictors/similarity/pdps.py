"""Patient-diagnosis projection similarity (Farhan and others, 2016)."""

import numpy as np
from attrs import frozen

from ehrflow_core import Context, Features, Floats, Labels, Matrix, hookimpl, option
from ehrflow_plugins.predictors.similarity.base import FittedSimilarity, SimilarityPredictor
from ehrflow_plugins.representers.event2vec.vectors import unit_rows


@frozen(eq=False)
class FittedPdps(FittedSimilarity):
    clip: bool = True  # as in models that do not say

    def similarity(self, weights: Matrix, events: Floats, diseases: Floats) -> Floats:
        cosines: Floats = unit_rows(weights @ events) @ diseases.T
        return np.maximum(cosines, 0) if self.clip else cosines


@frozen(kw_only=True)
class Pdps(SimilarityPredictor):
    """The cosine between a disease's vector and the decayed sum of the patient's event vectors."""

    clip: bool = option(False, "Count a negative cosine as 0, as the paper does. That ties many patients.")

    def fit(self, features: Features, labels: Labels, context: Context) -> FittedPdps:
        return self.learn(FittedPdps, features, labels, context, clip=self.clip)


@hookimpl
def ehrflow_predictors() -> dict[str, type]:
    return {"pdps": Pdps}
