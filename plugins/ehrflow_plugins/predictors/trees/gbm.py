"""Gradient-boosted trees."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from attrs import frozen

from ehrflow_core import Context, Features, Floats, Form, Ints, Labels, Matrix, ModelError, hookimpl, option
from ehrflow_plugins.predictors.linear.solver import LOGISTIC
from ehrflow_plugins.predictors.sampling import commonest_columns, filled_rows, sample_rows
from ehrflow_plugins.predictors.trees.forests import Forests

_INNER_FOLDS = 3
_MOST_VALUES = 30_000_000


@frozen(eq=False)
class Boosters:
    """Each disease's boosters, in LightGBM's own text format."""

    columns: Ints
    models: tuple[tuple[str, ...], ...]

    @cached_property
    def _loaded(self) -> list[list[Any]]:
        import lightgbm

        try:
            return [[lightgbm.Booster(model_str=text) for text in texts] for texts in self.models]
        except lightgbm.basic.LightGBMError:
            raise ModelError("The model's trees are damaged. Fit it again.") from None

    def means(self, matrix: Matrix) -> Floats:
        from scipy import sparse

        chosen = (sparse.csr_matrix if sparse.issparse(matrix) else np.asarray)(matrix[:, self.columns])
        means = np.zeros((matrix.shape[0], len(self.models)), np.float32)
        for disease, boosters in enumerate(self._loaded if len(means) else ()):
            for booster in boosters:
                means[:, disease] += booster.predict(chosen, raw_score=True, num_threads=1) / len(boosters)
        return means


@frozen(eq=False)
class FittedGbm:
    forests: Boosters | Forests  # Format 1 holds the latter.
    intercepts: Floats  # the log-odds that the trees add to

    def predict(self, features: Features) -> Floats:
        from scipy.special import expit

        risks: Floats = expit(self.forests.means(features.matrix) + self.intercepts)
        return risks


@frozen(kw_only=True)
class Gbm:
    """LightGBM's boosted trees for each disease, stopped early on training patients held aside.

    Three boosters, each with a third of the patients held aside, are averaged.
    """

    needs: ClassVar[Form] = Form.MATRIX
    gives_probabilities: ClassVar[bool] = True
    learns_from_extras: ClassVar[bool] = True

    rounds: int = option(500, "Most trees of a booster.", minimum=1, maximum=10_000)
    learning_rate: float = option(0.08, "The share of each tree's correction that is taken.", minimum=1e-4, maximum=1)
    leaves: int = option(8, "Most leaves of a tree.", minimum=2, maximum=1024)
    min_leaf: int = option(20, "Fewest cases in a leaf.", minimum=1, maximum=1_000_000)
    l2: float = option(20.0, "The L2 penalty on the leaves' values.", minimum=0, maximum=1e9)
    feature_share: float = option(0.2, "The share of columns that each tree may use.", minimum=1e-3, maximum=1)
    max_columns: int = option(2000, "Use at most this many columns, those that are least often zero.", minimum=1)
    earlier_cutoffs: bool = option(True, "Also learn from the training patients' earlier cutoffs.")

    def fit(self, features: Features, labels: Labels, context: Context) -> FittedGbm:
        return self.fit_held_out(features, labels, context)[0]

    def fit_held_out(self, features: Features, labels: Labels, context: Context) -> tuple[FittedGbm, Floats]:
        """Each row is scored by the booster that saw no row of its patient."""
        from ehrflow_plugins.predictors.trees._boost import Bins, boost

        wanted = ~labels.extra | (labels.eligible.any(axis=1) & self.earlier_cutoffs)
        rows = sample_rows(features.matrix, labels, wanted, _MOST_VALUES, context)
        used = labels.take(rows)
        positives = used.values.sum(axis=0, dtype=np.float32)
        intercepts = LOGISTIC.constant(positives, used.eligible.sum(axis=0, dtype=np.float32) - positives)
        matrix = features.matrix[rows]
        # With no column at all LightGBM refuses to start.
        columns = commonest_columns(filled_rows(matrix) + 1, self.max_columns)
        bins = Bins(matrix[:, columns], self._parameters(context))
        folds = used.inner_folds(_INNER_FOLDS, context.rng("gbm"))
        diseases = [
            (place, float(intercepts[place]), context.draw_seed("gbm", name))
            for place, name in enumerate(labels.diseases)
        ]
        grown = context.map("Boosting trees", boost, diseases, bins, used, folds, self.rounds)
        scores = np.full(labels.values.shape, np.nan, np.float32)
        scores[rows] = np.stack([held_out for _, held_out in grown], axis=1)
        return FittedGbm(Boosters(columns, tuple(models for models, _ in grown)), intercepts), scores

    def _parameters(self, context: Context) -> dict[str, object]:
        return {
            "objective": "binary",
            "metric": "None",
            "learning_rate": self.learning_rate,
            "num_leaves": self.leaves,
            "min_data_in_leaf": self.min_leaf,
            "lambda_l2": self.l2,
            "feature_fraction": self.feature_share,
            "max_bin": 31,
            "use_missing": False,
            "force_row_wise": True,
            "deterministic": True,
            "seed": context.draw_seed("gbm"),
            "num_threads": 1,
            "verbosity": -1,
        }


@hookimpl
def ehrflow_predictors() -> dict[str, type]:
    return {"gbm": Gbm}
