"""One decision tree a disease."""

from typing import Any, ClassVar

import numpy as np
from attrs import evolve, frozen

from ehrflow_core import Context, Curve, Features, Floats, Form, Labels, Matrix, hookimpl, option
from ehrflow_plugins.predictors.decay import Decay, Learning, inputs
from ehrflow_plugins.predictors.labels import of_diseases
from ehrflow_plugins.predictors.linear.search import inner_splits
from ehrflow_plugins.predictors.trees.forests import Forests

_NEGATIVES_A_POSITIVE, _FEWEST_NEGATIVES = 4, 1000


@frozen(eq=False)
class FittedTree:
    trees: tuple[Forests, ...]  # for each of `decay.groups()`
    decay: Decay

    @property
    def curves(self) -> tuple[Curve, ...]:
        return self.decay.curves

    def predict(self, features: Features) -> Floats:
        scores = np.empty((len(features), len(self.decay.rates)), np.float32)
        for (rate, diseases), trees in zip(self.decay.groups(), self.trees, strict=True):
            tokens = 0 if features.vectors is None else len(features.vectors.keys)
            with_matrix = bool((trees.questions.columns >= tokens).any())
            scores[:, diseases] = trees.means(inputs(features, self.decay.by, rate, with_matrix=with_matrix))
        return scores


@frozen(kw_only=True)
class Tree(Learning):
    """One CART decision tree for each disease, grown with both classes weighing the same.

    After `event2vec` it learns from the decayed sum of the events' one-hot vectors.
    """

    needs: ClassVar[Form] = Form.MATRIX
    gives: ClassVar[Form] = Form.PROBABILITIES

    leaves: int = option(16, "Most leaves of a tree.", minimum=2, maximum=4096)
    min_leaf: int = option(20, "Fewest cases in a leaf; on small data, a tenth of the cases.", minimum=1)

    def fit(self, features: Features, labels: Labels, context: Context) -> FittedTree:
        return self._fit(*self.balanced(features, labels, context), context)

    def fit_held_out(self, features: Features, labels: Labels, context: Context) -> tuple[FittedTree, Floats]:
        given = len(labels)
        features, labels = self.balanced(features, labels, context)
        fitted, held_out = self._fit(features, labels, context), np.full(labels.values.shape, np.nan, np.float32)
        for rows, scored in inner_splits(labels, context):
            inner = self._grow(features.take(rows), labels.take(rows), fitted.decay, context)
            held_out[scored] = inner.predict(features.take(scored))
        return fitted, held_out[:given]

    def _fit(self, features: Features, labels: Labels, context: Context) -> FittedTree:
        if features.sequences is None:
            return self._grow(features, labels, self.fixed_decay(0, labels), context)
        rows, scored = inner_splits(labels, context)[0]

        def score(rate: float) -> Floats:
            decay = self.fixed_decay(rate, labels)
            inner = self._grow(features.take(rows), labels.take(rows), decay, evolve(context, jobs=1))
            return inner.predict(features.take(scored))

        return self._grow(features, labels, self.choose_decay(score, labels.take(scored), context), context)

    def _grow(self, features: Features, labels: Labels, decay: Decay, context: Context) -> FittedTree:
        trees = []
        for rate, diseases in decay.groups():
            matrix, part = inputs(features, decay.by, rate), of_diseases(labels, diseases)
            seeds = [(column, context.draw_seed("tree", name)) for column, name in enumerate(part.diseases)]
            trees.append(Forests.of_single_trees(context.map("Growing trees", _grow_one, seeds, self, matrix, part)))
        return FittedTree(tuple(trees), decay)


def _grow_one(options: Tree, matrix: Matrix, labels: Labels, disease: tuple[int, int]) -> tuple[Any, Floats]:
    """A scikit-learn `tree_`, or None, and each node's risk."""
    from sklearn.tree import DecisionTreeClassifier

    column, seed = disease
    values = labels.values[:, column]
    positives, negatives = np.flatnonzero(values), np.flatnonzero(labels.eligible[:, column] & ~values)
    if not (len(positives) and len(negatives) and matrix.shape[1]):
        return None, np.array([(len(positives) + 0.5) / (len(positives) + len(negatives) + 1)])
    # Further negatives would cost time and tell little: the positives limit what can be learned.
    most = max(_NEGATIVES_A_POSITIVE * len(positives), _FEWEST_NEGATIVES)
    drawn = np.random.default_rng(seed).permutation(negatives)[:most]
    rows = np.sort(np.concatenate([positives, drawn]))
    weights = np.ones(len(values)) if labels.weights is None else labels.weights[:, column].astype(np.float64)
    totals = np.array([weights[negatives].sum(), weights[positives].sum()])
    weights /= np.where(values, weights[positives].mean(), weights[drawn].mean())
    tree = (
        DecisionTreeClassifier(
            max_leaf_nodes=options.leaves,
            min_samples_leaf=min(options.min_leaf, max(len(rows) // 10, 1)),
            class_weight="balanced",
            random_state=seed,
        )
        .fit(matrix[rows], values[rows], weights[rows])
        .tree_
    )
    # Back from class weights to counts, with a few imagined cases that keep a pure leaf from certainty.
    weighed = tree.value[:, 0] * tree.weighted_n_node_samples[:, None] / len(rows) * 2
    missed, found = (weighed * totals).T
    prevalence = totals[1] / totals.sum()
    return tree, (found + 0.5) / (found + missed + 0.5 / prevalence)


@hookimpl
def ehrflow_predictors() -> dict[str, type]:
    return {"tree": Tree}
