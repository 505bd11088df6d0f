"""Gradient-boosted trees."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from attrs import frozen

from ehrflow_core import Context, Features, Floats, Form, Ints, Labels, Matrix, ModelError, hookimpl, option
from ehrflow_plugins.predictors.hazards import Hazards, cumulative_risks, stacked_rows, unstacked
from ehrflow_plugins.predictors.sampling import commonest_columns, filled_rows, sample_rows
from ehrflow_plugins.predictors.trees.forests import Forests

_INNER_FOLDS = 3
_MOST_VALUES = 30_000_000
_COLUMN_WISE_FROM = 0.08  # the share of non-zeros


@frozen(eq=False)
class Boosters:
    """Each outcome's boosters, in LightGBM's own text format."""

    columns: Ints
    intervals: int
    models: tuple[tuple[str, ...], ...]

    @cached_property
    def _loaded(self) -> list[list[Any]]:
        import lightgbm

        try:
            return [[lightgbm.Booster(model_str=text) for text in texts] for texts in self.models]
        except lightgbm.basic.LightGBMError:
            raise ModelError("The model's trees are damaged. Fit it again.") from None

    def means(self, matrix: Matrix) -> Floats:
        """(cases, outcomes x intervals)."""
        from scipy import sparse

        rows = stacked_rows(matrix[:, self.columns], self.intervals)
        rows = sparse.csr_matrix(rows) if sparse.issparse(rows) else rows
        means = np.zeros((rows.shape[0], len(self.models)), np.float32)
        for outcome, boosters in enumerate(self._loaded if len(means) else ()):
            for booster in boosters:
                means[:, outcome] += booster.predict(rows, raw_score=True, num_threads=1) / len(boosters)
        return unstacked(means, self.intervals).reshape(matrix.shape[0], len(self.models) * self.intervals)


@frozen(eq=False)
class FittedGbm:
    forests: Boosters | Forests  # Format 1 holds the latter.
    intercepts: Floats  # the log-odds that the trees add to
    intervals: int = 1

    def margins(self, matrix: Matrix) -> Floats:
        margins: Floats = self.forests.means(matrix) + self.intercepts
        return margins

    def predict(self, features: Features) -> Floats:
        return cumulative_risks(self.margins(features.matrix), self.intervals)


@frozen(kw_only=True)
class Gbm:
    """LightGBM's boosted trees for each disease, stopped early on training patients held aside.

    Three boosters, each with a third of the patients held aside, are averaged.
    """

    needs: ClassVar[Form] = Form.MATRIX | Form.EXTRA_ROWS
    gives: ClassVar[Form] = Form.PROBABILITIES

    rounds: int = option(500, "Most trees of a booster.", minimum=1, maximum=10_000)
    learning_rate: float = option(0.08, "The share of each tree's correction that is taken.", minimum=1e-4, maximum=1)
    leaves: int = option(8, "Most leaves of a tree.", minimum=2, maximum=1024)
    min_leaf: int = option(20, "Fewest cases in a leaf.", minimum=1, maximum=1_000_000)
    l2: float = option(20.0, "The L2 penalty on the leaves' values.", minimum=0, maximum=1e9)
    feature_share: float = option(0.2, "The share of columns that each tree may use.", minimum=1e-3, maximum=1)
    max_columns: int = option(2000, "Use at most this many columns, the fullest of each kind of event.", minimum=1)
    random_thresholds: bool = option(False, "Try one random threshold a column, which gives smoother risks.")
    earlier_cutoffs: bool = option(True, "Also learn from the training patients' earlier cutoffs.")

    def fit(self, features: Features, labels: Labels, context: Context) -> FittedGbm:
        return self.fit_held_out(features, labels, context)[0]

    def fit_held_out(self, features: Features, labels: Labels, context: Context) -> tuple[FittedGbm, Floats]:
        """Each row is scored by the booster that saw no row of its patient."""
        hazards = Hazards.of(labels)
        wanted = ~labels.extra | (hazards.labelled & self.earlier_cutoffs)
        rows = sample_rows(features.matrix, labels, wanted, _MOST_VALUES, context)
        folds = labels.take(rows).inner_folds(_INNER_FOLDS, context.rng("gbm"))
        fitted, held_out = self.boost(features.take(rows), hazards.take(rows), folds, context)
        scores = np.full(labels.values.shape, np.nan, np.float32)
        scores[rows] = cumulative_risks(held_out, fitted.intervals)
        return fitted, scores

    def boost(self, features: Features, hazards: Hazards, folds: Ints, context: Context) -> tuple[FittedGbm, Floats]:
        """The model, and each row's log-odds from the booster that held its fold aside."""
        from ehrflow_plugins.predictors.trees._boost import Bins, boost

        (_, outcomes, intervals), matrix = hazards.values.shape, features.matrix
        filled = filled_rows(matrix)
        # With no column at all LightGBM refuses to start.
        columns = commonest_columns(filled + 1, features.origins, self.max_columns)
        layout = "force_col_wise" if filled[columns].mean() > _COLUMN_WISE_FROM * len(folds) else "force_row_wise"
        bins = Bins(stacked_rows(matrix[:, columns], intervals), self._parameters(context) | {layout: True})
        each = Context(seed=context.seed, jobs=1 if outcomes >= 4 * context.jobs else context.jobs)
        grown = context.map("Boosting trees", boost, range(outcomes), bins, hazards, folds, self.rounds, each)
        intercepts = hazards.base_log_odds().ravel()
        held_out = unstacked(np.stack([added for _, added in grown], axis=1), intervals).reshape(len(folds), -1)
        boosters = Boosters(columns, intervals, tuple(models for models, _ in grown))
        return FittedGbm(boosters, intercepts, intervals), held_out + intercepts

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
            "extra_trees": self.random_thresholds,
            "deterministic": True,
            "seed": context.draw_seed("gbm"),
            "num_threads": 1,
            "verbosity": -1,
        }


@hookimpl
def ehrflow_predictors() -> dict[str, type]:
    return {"gbm": Gbm}
