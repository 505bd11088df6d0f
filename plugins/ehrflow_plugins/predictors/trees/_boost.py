"""Boosting with LightGBM."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import lightgbm
import numpy as np

from ehrflow_core import Bools, Context, Floats, Ints, Matrix
from ehrflow_plugins.predictors.hazards import Hazards, unstacked

_ROUNDS_A_CHECK = 10
_PATIENCE = 20  # rounds
_LEAST_GAIN = 5e-4
_NEGATIVES_A_POSITIVE, _FEWEST_NEGATIVES = 15, 2000


class Bins:
    """The features, binned on first use: once on one machine, and once for each copy sent to a cluster."""

    def __init__(self, matrix: Matrix, parameters: dict[str, Any]) -> None:
        self.matrix, self.parameters = matrix, parameters
        self._whole: lightgbm.Dataset | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Bins, (self.matrix, self.parameters)

    def of_rows(self, rows: Ints, labels: Bools, starts: Floats) -> lightgbm.Dataset:
        from scipy import sparse

        with self._lock:
            if self._whole is None:
                matrix = sparse.csr_matrix(self.matrix) if sparse.issparse(self.matrix) else self.matrix
                self._whole = lightgbm.Dataset(matrix, np.zeros(matrix.shape[0]), params=self.parameters).construct()
            part = self._whole.subset(rows.tolist()).construct()
        return part.set_label(labels[rows]).set_init_score(starts[rows])


def boost(
    bins: Bins, hazards: Hazards, folds: Ints, most_rounds: int, context: Context, outcome: int
) -> tuple[tuple[str, ...], Floats]:
    """A booster for each inner fold, as text, and what they add to the log-odds of the stacked rows held aside.

    They stop together, at the round where their held-out loss is lowest.
    """
    hazards = Hazards(hazards.values[:, [outcome]], hazards.weights[:, [outcome]])
    values, weights = hazards.stacked()
    values, weights = values[:, 0], weights[:, 0]
    starts = np.repeat(hazards.base_log_odds()[0], len(folds))
    folds = np.tile(folds, hazards.values.shape[2])
    held_out = np.zeros(len(folds), np.float32)
    latest = held_out.copy()

    def prepare(fold: int) -> lightgbm.Booster | None:
        inside, outside = np.flatnonzero((weights > 0) & (folds != fold)), np.flatnonzero(folds == fold)
        if not 0 < values[inside].sum() < len(inside):
            return None
        kept, factors = _fewer_negatives(inside, values, context.rng("negatives", outcome, fold))
        training = bins.of_rows(kept, values, starts).set_weight(weights[kept] * factors)
        booster = lightgbm.Booster(bins.parameters | {"seed": context.draw_seed("trees", outcome, fold)}, training)
        return booster.add_valid(bins.of_rows(outside, values, starts), "held aside")

    def advance(rounds: int, fold: int) -> None:
        def keep(risks: Floats, _: lightgbm.Dataset) -> tuple[str, float, bool]:
            """As a metric, this is shown the risks, which saves predicting them again."""
            risks = risks.clip(1e-12, 1 - 1e-12)
            latest[folds == fold] = np.log(risks / (1 - risks)) - starts[folds == fold]
            return "", 0, False

        for _ in range(rounds):
            boosters[fold].update()
        boosters[fold].eval_valid(keep)

    numbers = np.unique(folds).tolist()
    best, lowest = 0, np.inf
    with ThreadPoolExecutor(context.jobs) as pool:
        boosters = {fold: booster for fold, booster in zip(numbers, pool.map(prepare, numbers), strict=True) if booster}
        for done in range(0, most_rounds * bool(boosters), _ROUNDS_A_CHECK):
            list(pool.map(partial(advance, min(_ROUNDS_A_CHECK, most_rounds - done)), boosters))
            loss = hazards.log_loss(unstacked((latest + starts)[:, None], hazards.values.shape[2]))
            if loss < lowest * (1 - _LEAST_GAIN):
                best, lowest, held_out = done + _ROUNDS_A_CHECK, loss, latest.copy()
            elif done + _ROUNDS_A_CHECK - best >= _PATIENCE:
                break
    return tuple(booster.model_to_string(best) for booster in boosters.values()), held_out


def _fewer_negatives(rows: Ints, values: Bools, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Rows and their weights. For a rare outcome, further negatives cost time and tell next to nothing."""
    positive = values[rows]
    share = min(max(_NEGATIVES_A_POSITIVE * int(positive.sum()), _FEWEST_NEGATIVES) / int((~positive).sum()), 1)
    kept = positive | (rng.random(len(rows)) < share)
    return rows[kept], np.where(positive[kept], 1, 1 / share)
