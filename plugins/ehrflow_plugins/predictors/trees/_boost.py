"""Boosting with LightGBM."""

import threading
from typing import Any

import lightgbm
import numpy as np

from ehrflow_core import Floats, Ints, Labels, Matrix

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


def boost(
    bins: Bins, labels: Labels, folds: Ints, most_rounds: int, disease: tuple[int, float, int]
) -> tuple[tuple[str, ...], Floats]:
    """A booster for each inner fold, as text, and their held-out risks. They stop where these are best together."""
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
    return tuple(booster.model_to_string(best) for booster in boosters), held_out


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
