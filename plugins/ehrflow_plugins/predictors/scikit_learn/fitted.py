"""Fitted scikit-learn classifiers, and how they are saved without pickle."""

from typing import Any, Self

import numpy as np
from attrs import asdict, frozen

from ehrflow_core import Features, Floats, Matrix, ModelError, dense
from ehrflow_plugins.representers.row_batches import row_batches

_DOUBT = 1e-3  # A forest's vote of 0 is no certainty.
# A saved model may name the estimators that skops trusts and these parts of them. Any other class is refused.
_TRUSTED = [
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.gaussian_process._gpc._BinaryGaussianProcessClassifierLaplace",
    "sklearn.gaussian_process.kernels.ConstantKernel",
    "sklearn.gaussian_process.kernels.Product",
    "sklearn.gaussian_process.kernels.RBF",
    "sklearn.metrics._dist_metrics.EuclideanDistance64",
    "sklearn.metrics._ranking.average_precision_score",
    "sklearn.metrics._ranking.roc_auc_score",
    "sklearn.metrics._classification.brier_score_loss",
    "sklearn.metrics._classification.log_loss",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.model_selection._split.KFold",
    "sklearn.model_selection._split.StratifiedKFold",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
    "sklearn.utils._bunch.Bunch",
    "numpy.dtype",
]


@frozen(eq=False)
class FittedSklearn:
    models: list[Any]  # None for a disease that could not be learned
    constants: Floats | None = None  # the scores of such diseases; 0 if there are none
    log_odds: bool = False  # whether probabilities become log-odds, the scale on which they calibrate well
    sparse: bool = False

    def predict(self, features: Features) -> Floats:
        scores = np.zeros((len(features), len(self.models)))
        if self.constants is not None:
            scores[:] = self.constants
        for rows in row_batches(features.matrix):
            batch = in_form(features.matrix[rows], sparse=self.sparse)
            for column, model in enumerate(self.models):
                if model is not None:
                    scores[rows, column] = self._score(model, batch.copy())  # An estimator may work in place.
        return scores

    def _score(self, model: Any, matrix: Matrix) -> Any:
        if hasattr(model, "decision_function"):
            return model.decision_function(matrix)
        chances = model.predict_proba(matrix)[:, 1].astype(np.float64)
        return np.log((chances + _DOUBT) / (1 - chances + _DOUBT)) if self.log_odds else chances

    def state(self) -> dict[str, Any]:
        return asdict(self, recurse=False) | {"models": stored(self.models)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        import skops.io

        return cls(**state | {"models": skops.io.loads(state["models"], _TRUSTED)})


def in_form(matrix: Matrix, *, sparse: bool) -> Matrix:
    """Dense, unless the classifier takes a sparse matrix; and then of the class that other libraries know too."""
    from scipy.sparse import csr_matrix, issparse

    return csr_matrix(matrix) if sparse and issparse(matrix) else dense(matrix)


def stored(models: list[Any]) -> bytes:
    """The models in skops' format, if they can be opened from it."""
    import skops.io

    try:
        data: bytes = skops.io.dumps(models)
    except (TypeError, ValueError) as error:
        raise unsaveable(str(error)) from None
    if others := sorted(set(skops.io.get_untrusted_types(data=data)) - set(_TRUSTED)):
        raise unsaveable(f"it holds {', '.join(others)}")
    return data


def unsaveable(cause: str) -> ModelError:
    return ModelError(
        f"This classifier cannot be saved, as a model must open without running code: {cause}. "
        "Use scikit-learn's own classes with plain parameters, or leave out `out` and keep the model in memory."
    )
