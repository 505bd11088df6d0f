"""Patient-diagnosis projection similarity (Farhan and others, 2016)."""

from typing import ClassVar

import numpy as np
from attrs import frozen

from ehrflow_core import Context, Features, Floats, Labels, Matrix, hookimpl
from ehrflow_plugins.predictors.similarity.base import FittedSimilarity, Formula, SimilarityPredictor
from ehrflow_plugins.representers.event2vec.vectors import unit_rows


def _projection_similarity(weights: Matrix, events: Floats, diseases: Floats) -> Floats:
    return np.maximum(unit_rows(weights @ events) @ diseases.T, 0)


@frozen(eq=False)
class FittedPdps(FittedSimilarity):
    formula: ClassVar[Formula] = _projection_similarity


@frozen(kw_only=True)
class Pdps(SimilarityPredictor):
    """The cosine between a disease's vector and the decayed sum of the patient's event vectors.

    A negative cosine, an empty history and a disease with no vector all score 0.
    """

    def fit(self, features: Features, labels: Labels, context: Context) -> FittedPdps:
        return FittedPdps(*self.learn(_projection_similarity, features, labels, context))


@hookimpl
def ehrflow_predictors() -> dict[str, type]:
    return {"pdps": Pdps}
