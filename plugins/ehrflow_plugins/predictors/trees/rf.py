"""Random forests for rare outcomes."""

from typing import ClassVar

import numpy as np
from attrs import frozen

from ehrflow_core import Bools, Context, Features, Floats, Form, Ints, Labels, Matrix, hookimpl, option
from ehrflow_plugins.predictors.labels import class_totals
from ehrflow_plugins.predictors.trees._grow_forest import Growth, grow_forest
from ehrflow_plugins.predictors.trees.forests import Forest, Forests, blocks_of
from ehrflow_plugins.predictors.trees.splits import Splits

_IN_BAG = 1 - np.exp(-1)  # the share of patients that a bootstrap holds
_SUREST_VOTE = 1 - 1e-4


@frozen(eq=False)
class FittedRandomForest:
    forests: Forests
    odds: Floats  # of each disease among its eligible training cases

    def predict(self, features: Features) -> Floats:
        # A disease with one class has no trees, and so gets its prevalence.
        return _risks(np.nan_to_num(self.forests.means(features.matrix), nan=0.5), self.odds)


@frozen(kw_only=True)
class RandomForest:
    """One random forest a disease, each tree grown on as many negatives as positives."""

    needs: ClassVar[Form] = Form.MATRIX
    gives: ClassVar[Form] = Form.PROBABILITIES

    trees: int = option(100, "Trees for each disease.", minimum=1, maximum=10_000)
    leaves: int | None = option(
        None, "Most leaves of a tree. By default it grows with the disease's cases.", minimum=2, maximum=4096
    )
    min_leaf: int = option(2, "Fewest cases in a leaf.", minimum=1)
    candidates: int | None = option(
        None,
        "Random pairs of feature and threshold weighed for a split. By default it grows with the features.",
        minimum=1,
        maximum=4096,
    )
    bins: int = option(16, "Ranges into which thresholds cut a feature.", minimum=2, maximum=1024)
    shrinkage: float = option(
        3.0, "Pull each node's vote towards its parent's, with this many cases' weight.", minimum=0
    )
    max_cases: int = option(2048, "Most cases of each class that a tree draws.", minimum=1)

    def fit(self, features: Features, labels: Labels, context: Context) -> FittedRandomForest:
        return self._fit(features.matrix, labels, self._bags(labels, context), context)[0]

    def fit_held_out(self, features: Features, labels: Labels, context: Context) -> tuple[FittedRandomForest, Floats]:
        """Each row is scored by the trees that saw no row of its patient."""
        bags = self._bags(labels, context)
        fitted, grown = self._fit(features.matrix, labels, bags, context)
        votes = np.empty(labels.values.shape, np.float32)
        with context.progress.task("Scoring out of bag", len(labels)) as advance:

            def score(block: slice) -> None:
                sides, unseen = fitted.forests.questions.goes_right(features.matrix[block]), ~bags[:, block]
                for disease, (forest, trees) in enumerate(zip(fitted.forests.forests, grown, strict=True)):
                    votes[block, disease] = forest.mean(sides, unseen.shape[1], unseen[trees])
                advance(unseen.shape[1])

            context.threads(score, blocks_of(len(labels)))
        return fitted, _risks(votes, fitted.odds)

    def _bags(self, labels: Labels, context: Context) -> Bools:
        """The rows that each tree may learn from, (trees, rows). A patient's rows are in or out together."""
        patients, rows = np.unique(labels.patients, return_inverse=True)
        rng = context.rng("rf", "bags")
        return np.stack([(rng.random(len(patients)) < _IN_BAG)[rows] for _ in range(self.trees)])

    def _fit(
        self, matrix: Matrix, labels: Labels, bags: Bools, context: Context
    ) -> tuple[FittedRandomForest, list[Ints]]:
        splits = Splits.at_quantiles(matrix, self.bins, context.rng("rf", "thresholds"))
        growth = Growth(
            candidates=self.candidates or max(8, round(3 * np.sqrt(matrix.shape[1]))),
            max_cases=self.max_cases,
            leaves=self.leaves,
            min_leaf=self.min_leaf,
            shrinkage=self.shrinkage,
        )
        diseases = [(column, context.draw_seed("rf", name)) for column, name in enumerate(labels.diseases)]
        grown = context.map("Growing forests", _grow, diseases, matrix, labels, splits, bags, growth)
        positives, negatives = class_totals(labels)
        odds = (positives + 0.5) / (negatives + 0.5)
        forests = Forests.compact(splits, [forest for forest, _ in grown])
        return FittedRandomForest(forests, odds), [trees for _, trees in grown]


def _grow(
    matrix: Matrix, labels: Labels, splits: Splits, bags: Bools, growth: Growth, disease: tuple[int, int]
) -> tuple[Forest, Ints]:
    column, seed = disease
    positive, eligible = labels.values[:, column], labels.eligible[:, column]
    classes = np.flatnonzero(eligible & positive), np.flatnonzero(eligible & ~positive)
    weights = None if labels.weights is None else labels.weights[:, column]
    return grow_forest(matrix, splits, classes, weights, bags, growth, np.random.default_rng(seed))


def _risks(votes: Floats, odds: Floats) -> Floats:
    """Votes from balanced samples take each disease for an even bet; this restores its real odds."""
    votes = votes.clip(1 - _SUREST_VOTE, _SUREST_VOTE)
    return (votes * odds / (votes * odds + 1 - votes)).astype(np.float32)


@hookimpl
def ehrflow_predictors() -> dict[str, type]:
    return {"rf": RandomForest}
