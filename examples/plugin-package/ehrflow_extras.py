"""Two plugins for ehrflow. Heavy libraries are imported late, so that `ehrflow --help` stays quick."""

import tomllib
from importlib import import_module
from threading import Lock
from typing import Any, ClassVar

import numpy as np
import polars as pl
from attrs import frozen

import ehrflow as ef

# A saved model may name what skops trusts and these parts of scikit-learn's classifiers. Any other class is refused.
TRUSTED = """tree._tree.Tree ensemble._hist_gradient_boosting.predictor.TreePredictor neighbors._kd_tree.KDTree
    metrics._dist_metrics.EuclideanDistance64 calibration._CalibratedClassifier calibration._SigmoidCalibration
    neural_network._stochastic_optimizers.AdamOptimizer gaussian_process._gpc._BinaryGaussianProcessClassifierLaplace
    gaussian_process.kernels.ConstantKernel gaussian_process.kernels.Product gaussian_process.kernels.RBF"""
SEARCHING = Lock()  # Folds run in threads, and scikit-learn's search for its classes must not.


@frozen(kw_only=True)
class Recency:
    """How lately each common code was recorded: 1 at the cutoff, fading towards 0."""

    gives: ClassVar[ef.Form] = ef.Form.MATRIX | ef.Form.NON_NEGATIVE
    codes: int = ef.option(200, "How many of the commonest codes to follow.", minimum=1)
    half_life: float = ef.option(180.0, "Days in which a record's weight halves.", minimum=1)

    def fit(self, inputs: ef.Histories, context: ef.Context) -> "FittedRecency":
        table = inputs.codes.with_columns(patients=(inputs.code_counts() > 0).sum(axis=0))
        # A rare code could single a patient out.
        common = table.filter(pl.col("patients") >= 5).sort(-pl.col("patients"), "key").head(self.codes)
        return FittedRecency(tuple(common["key"]), tuple(common["name"]), self.half_life)


@frozen
class FittedRecency:
    keys: tuple[str, ...]  # Codes are remembered by key: their row numbers differ between data sets.
    names: tuple[str, ...]
    half_life: float

    def transform(self, inputs: ef.Histories) -> ef.Features:
        events = inputs.events("case", "code", "time")
        days = (inputs.cases["cutoff"].gather(events["case"]) - events["time"]).dt.total_days().clip(0).to_numpy()
        places = events["case"].to_numpy(), inputs.positions(self.keys)[events["code"].to_numpy()]
        matrix = np.zeros((len(inputs), len(self.keys) + 1), np.float32)  # Other codes, at -1, go in the last column.
        np.maximum.at(matrix, places, 0.5 ** (days / self.half_life))
        return ef.Features(matrix, tuple(f"recent {name}" for name in (*self.names, "other code")))


@frozen(kw_only=True)
class Sklearn:
    """Any scikit-learn classifier, one for each disease. It is given a dense matrix."""

    classifier: str = ef.option("ExtraTreesClassifier", "The name of a scikit-learn class.")
    settings: str = ef.option("", 'Its parameters, such as: max_depth=4, criterion="entropy".')
    card_note: ClassVar[str] = "Some classifiers, such as SVC and nearest neighbours, keep training cases' features."

    def fit(self, features: ef.Features, labels: ef.Labels, context: ef.Context) -> "FittedSklearn":
        with SEARCHING:
            matrix, kinds = ef.dense(features.matrix), dict(import_module("sklearn.utils").all_estimators("classifier"))
        if self.classifier not in kinds:
            raise ef.OptionError(f"--sklearn.classifier {self.classifier} is unknown. Choose from: {', '.join(kinds)}.")

        def fit_disease(column: int) -> Any:
            rows, model = labels.eligible[:, column], kinds[self.classifier]()
            seed = {"random_state": context.draw_seed("sklearn", column)} if hasattr(model, "random_state") else {}
            model.set_params(**seed | tomllib.loads(f"given = {{{self.settings}}}")["given"])
            return model.fit(matrix[rows], got) if len(set(got := labels.values[rows, column])) == 2 else None

        try:
            return FittedSklearn(context.map("Fitting classifiers", fit_disease, range(len(labels.diseases))))
        except (TypeError, ValueError) as error:
            raise ef.OptionError(f"{self.classifier} failed: {error}. Change --sklearn.settings.") from error


@frozen
class FittedSklearn:
    models: list[Any]  # None for a disease with only one outcome in training

    def predict(self, features: ef.Features) -> ef.Floats:
        matrix, scores = ef.dense(features.matrix), np.zeros((len(features), len(self.models)))
        for column, model in enumerate(self.models):
            if model is not None and len(features):
                margin = getattr(model, "decision_function", None)
                scores[:, column] = margin(matrix) if margin else model.predict_proba(matrix)[:, 1]
        return scores

    def state(self) -> dict[str, Any]:
        return {"models": import_module("skops.io").dumps(self.models)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "FittedSklearn":
        return cls(import_module("skops.io").loads(state["models"], [f"sklearn.{name}" for name in TRUSTED.split()]))


ehrflow_representers = ef.hookimpl(lambda: {"recency": Recency})
ehrflow_predictors = ef.hookimpl(lambda: {"sklearn": Sklearn})
