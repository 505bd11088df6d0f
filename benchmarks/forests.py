"""Forests for rare outcomes on 20,000 x 500, beside scikit-learn's with like settings, each on one core.

Like settings are 100 trees with as many leaves, each grown on a draw of both classes the size of the smaller.
"""

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from benchmarks.timing import Row, time_call
from ehrflow_core import Bools, Context, Features, Floats, Labels, one_core
from ehrflow_plugins.predictors.trees.rf import RandomForest

ROWS, COLUMNS, CAUSES = 20_000, 500, 40
PREVALENCES = (0.005, 0.02)


def rare_outcomes(rows: int) -> tuple[Floats, Bools]:
    """Sigmoid mixtures of hidden causes, like an autoencoder's code. Four causes drive each outcome."""
    rng = np.random.default_rng(0)
    causes = rng.standard_normal((rows, CAUSES))
    mixing = rng.standard_normal((CAUSES, COLUMNS)) * (rng.random((CAUSES, COLUMNS)) < 0.1)
    matrix = 1 / (1 + np.exp(-(causes @ mixing + rng.standard_normal((rows, COLUMNS))) / 2))
    outcomes = []
    for prevalence in PREVALENCES:
        first, second, third, fourth = causes[:, rng.choice(CAUSES, 4, replace=False)].T
        risk = np.exp(0.5 * first - 0.4 * second + 0.5 * np.tanh(third * fourth))
        outcomes.append(rng.random(rows) < prevalence * risk / risk.mean())
    return matrix.astype(np.float32), np.column_stack(outcomes)


def measure(scale: float = 1.0) -> list[Row]:
    rows = max(round(ROWS * scale), 2000)
    matrix, outcomes = rare_outcomes(rows + ROWS)
    training, test, values = matrix[:rows], matrix[rows:], outcomes[:rows]
    labels = Labels(
        values=values,
        eligible=np.ones_like(values),
        present=np.zeros_like(values),
        patients=np.arange(rows),
        extra=np.zeros(rows, np.bool_),
        diseases=tuple(map(str, PREVALENCES)),
        grouping="exact",
    )
    names = tuple(map(str, range(COLUMNS)))

    def ours() -> Floats:
        return RandomForest().fit(Features(training, names), labels, Context()).predict(Features(test, names))

    def peer_scores_for(column: Bools) -> Floats:
        positives = int(column.sum())
        forest = RandomForestClassifier(
            max_leaf_nodes=round(1 + 1.25 * np.sqrt(positives)), min_samples_leaf=2, random_state=0
        )
        # The forest draws its rows by their weights.
        forest.set_params(max_samples=2 * positives).fit(training, column, np.where(column, rows / positives - 1, 1))
        return forest.predict_proba(test)[:, 1]

    def peer() -> Floats:
        return np.column_stack([peer_scores_for(column) for column in values.T])

    with one_core():
        (our_scores, our_cost), (peer_scores, peer_cost) = time_call(ours), time_call(peer)
    our_auc, peer_auc = (roc_auc_score(outcomes[rows:], scores) for scores in (our_scores, peer_scores))
    work = f"{len(PREVALENCES)} forests of 100 trees, {rows:,} x {COLUMNS}"
    return [Row(work, our_cost, "scikit-learn's, set alike", peer_cost, f"AUC {our_auc:.3f} against {peer_auc:.3f}")]
