"""A predictor: Bernoulli naive Bayes, for all diseases at once."""

from typing import ClassVar

import numpy as np
from attrs import frozen

from ehrflow import Context, Features, Floats, Form, Labels, Matrix, hookimpl, option


@frozen(eq=False)  # Arrays compare element by element.
class FittedNaiveBayes:
    threshold: float
    weights: Floats  # (features, diseases)
    intercepts: Floats  # (diseases,)

    def predict(self, features: Features) -> Floats:
        """Log-odds. They are overconfident, as features are not independent, and ehrflow calibrates them."""
        log_odds: Floats = _present(features, self.threshold) @ self.weights + self.intercepts
        return log_odds


@frozen(kw_only=True)
class NaiveBayes:
    """Add up the evidence of each feature's presence or absence, as if they were independent."""

    needs: ClassVar[Form] = Form.MATRIX | Form.NON_NEGATIVE

    threshold: float = option(0.0, "A feature is present where it exceeds this.", minimum=0)
    smoothing: float = option(5.0, "Imagined average cases that are added to each class.", minimum=0.01)

    def fit(self, features: Features, labels: Labels, context: Context) -> FittedNaiveBayes:
        present = _present(features, self.threshold)
        # A case is not eligible for a disease that it already has, and must not be learned from.
        # Under a horizon, weights let the cases who stayed stand for those who left. They are 0 where not eligible.
        counted = (labels.eligible if labels.weights is None else labels.weights).astype(np.float64)
        positive, negative = counted * labels.values, counted * ~labels.values

        usual = (present.T @ counted + 0.5) / (counted.sum(axis=0) + 1)
        ill, well = (self._chances(present, cases, usual) for cases in (positive, negative))
        absence = np.log((1 - ill) / (1 - well))
        prior = np.log((positive.sum(axis=0) + 0.5) / (negative.sum(axis=0) + 0.5))
        return FittedNaiveBayes(self.threshold, np.log(ill / well) - absence, prior + absence.sum(axis=0))

    def _chances(self, present: Matrix, cases: Floats, usual: Floats) -> Floats:
        """The chance of each feature among each disease's `cases`, drawn towards the usual one."""
        chances: Floats = (present.T @ cases + self.smoothing * usual) / (cases.sum(axis=0) + self.smoothing)
        return chances


def _present(features: Features, threshold: float) -> Matrix:
    """Sparse if the features are."""
    return (features.matrix > threshold).astype(np.float32)


@hookimpl
def ehrflow_predictors() -> dict[str, type]:
    return {"naive-bayes": NaiveBayes}
