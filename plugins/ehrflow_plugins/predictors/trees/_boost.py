"""Boosting with LightGBM, and reading its trees into plain arrays."""

import threading
from typing import Any

import lightgbm
import numpy as np
from attrs import frozen

from ehrflow_core import Floats, Ints, Labels, Matrix
from ehrflow_plugins.predictors.trees.forests import Forest
from ehrflow_plugins.predictors.trees.splits import Splits

_ROUNDS_A_CHECK = 10
_PATIENCE = 2  # checks
_NEGATIVES_A_POSITIVE, _FEWEST_NEGATIVES = 15, 2000


class Bins:
    """The features, binned on first use: once on one machine, and once for each copy sent to a cluster."""

    def __init__(self, matrix: Matrix, parameters: dict[str, Any]) -> None:
        self.matrix, self.parameters = matrix, parameters
        self._whole: lightgbm.Dataset | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Bins, (self.matrix, self.parameters)

    def of_rows(self, rows: Ints, labels: Floats, start: float) -> lightgbm.Dataset:
        from scipy import sparse

        with self._lock:
            if self._whole is None:
                matrix = sparse.csr_matrix(self.matrix) if sparse.issparse(self.matrix) else self.matrix
                self._whole = lightgbm.Dataset(matrix, np.zeros(matrix.shape[0]), params=self.parameters).construct()
            part = self._whole.subset(rows.tolist()).construct()
        return part.set_label(labels[rows]).set_init_score(np.full(len(rows), start))


@frozen(eq=False)
class Boosted:
    """One disease's trees, whose mean is what they add to its log-odds."""

    splits: Splits
    forest: Forest
    held_out: Floats


def boost(bins: Bins, labels: Labels, folds: Ints, most_rounds: int, disease: tuple[int, float, int]) -> Boosted:
    """A booster for each inner fold. They stop at the round where the folds held aside do best together."""
    column, start, seed = disease
    eligible, values = labels.eligible[:, column], labels.values[:, column].astype(np.float32)
    boosters, held_aside = [], []
    for fold in np.unique(folds[eligible]):
        inside, outside = np.flatnonzero(eligible & (folds != fold)), np.flatnonzero(eligible & (folds == fold))
        if 0 < values[inside].sum() < len(inside):
            kept, weights = _fewer_negatives(inside, values, np.random.default_rng([seed, fold]))
            booster = lightgbm.Booster(bins.parameters, bins.of_rows(kept, values, start).set_weight(weights))
            boosters.append(booster.add_valid(bins.of_rows(outside, values, start), "held aside"))
            held_aside.append(outside)

    held_out = np.full(len(labels), np.nan, np.float32)
    losses: list[float] = []
    best, latest = 0, held_out.copy()
    for done in range(0, most_rounds * bool(boosters), _ROUNDS_A_CHECK):
        loss = 0.0
        for booster, rows in zip(boosters, held_aside, strict=True):
            for _ in range(min(_ROUNDS_A_CHECK, most_rounds - done)):
                booster.update()
            loss += booster.eval_valid(_loss_and_scores(latest, rows))[0][2]
        losses.append(loss)
        if loss <= min(losses):
            best, held_out = done + _ROUNDS_A_CHECK, latest.copy()
        if len(losses) - 1 - np.argmin(losses) >= _PATIENCE:
            break
    texts = [booster.model_to_string(best) for booster in boosters]
    return Boosted(*_read_trees(texts), held_out)


def _fewer_negatives(rows: Ints, values: Floats, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Rows and their weights. For a rare disease, further negatives cost time and tell next to nothing."""
    positive = values[rows] > 0
    share = min(max(_NEGATIVES_A_POSITIVE * positive.sum(), _FEWEST_NEGATIVES) / (~positive).sum(), 1)
    kept = positive | (rng.random(len(rows)) < share)
    return rows[kept], np.where(positive[kept], 1, 1 / share)


def _loss_and_scores(scores: Floats, rows: Ints) -> Any:
    """A LightGBM metric that also keeps the risks it is shown, which saves predicting them again."""

    def metric(risks: Floats, data: lightgbm.Dataset) -> tuple[str, float, bool]:
        scores[rows] = risks
        chances = np.where(np.asarray(data.get_label()) > 0, risks, 1 - risks)
        return "loss", -float(np.log(np.maximum(chances, 1e-15)).sum()), False

    return metric


def _read_trees(texts: list[str]) -> tuple[Splits, Forest]:
    """LightGBM numbers its leaves as `Forest` does: at each split the left child keeps the number."""
    trees = [
        {name: numbers.split() for name, _, numbers in (line.partition("=") for line in block.splitlines())}
        for text in texts
        for block in text.partition("end of trees")[0].split("\nTree=")[1:]
    ]
    steps, count = max((len(tree["threshold"]) for tree in trees), default=0), max(len(trees), 1)
    split = np.repeat(np.arange(1, steps + 1, dtype=np.int32)[:, None], count, axis=1)
    asked, values = np.zeros((steps, count), np.int32), np.zeros((steps + 1, count), np.float32)
    numbers: dict[tuple[int, float], int] = {}
    for place, tree in enumerate(trees):
        left = list(map(int, tree["left_child"]))
        for step in reversed(range(len(left))):
            split[step, place] = ~left[step] if left[step] < 0 else split[left[step], place]
            rule = int(tree["split_feature"][step]), float(tree["threshold"][step])
            asked[step, place] = numbers.setdefault(rule, len(numbers))
        values[: len(left) + 1, place] = np.array(tree["leaf_value"], np.float32) * (count / len(texts))
    columns, thresholds = np.array(list(numbers)).reshape(-1, 2).T
    return Splits(columns.astype(np.int32), thresholds.astype(np.float32)), Forest(split, asked, values)
