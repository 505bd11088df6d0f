"""How far to trust each part, judged by log-odds from models that did not see the patient."""

from collections.abc import Mapping
from itertools import product

import numpy as np

from ehrflow_core import Floats, Ints
from ehrflow_plugins.predictors.hazards import Hazards, probabilities

_STEPS = 10
_LEAST_SHARE = 0.15  # Less changes no ranking, and is not worth a part's last fit or its time in scoring.
_MOST_PAIRS = 400_000


def centre_folds(margins: Floats, folds: Ints) -> Floats:
    """Held-out log-odds with each fold from 0 up moved to the common mean.

    A model that misses a fold's positives has a lower base rate, which would read as a sign against the scores.
    """
    level, moved = margins[folds >= 0].mean(axis=0), margins.copy()
    for fold in np.unique(folds[folds >= 0]):
        moved[folds == fold] += level - margins[folds == fold].mean(axis=0)
    return moved


def shares_of(held_out: Mapping[str, Floats], hazards: Hazards, rows: Ints) -> dict[str, float]:
    """The mean of all blends, each weighed by its likelihood on these rows: near even where they cannot tell."""
    rows = rows[:: max(len(rows) * hazards.values[0].size // _MOST_PAIRS, 1)]
    truth, names = hazards.take(rows), list(held_out)
    margins = np.stack([part[rows] + shifts_to_match(part[rows], truth) for part in held_out.values()], axis=2)
    grid = [steps for steps in product(range(_STEPS + 1), repeat=len(names)) if sum(steps) == _STEPS]
    blends = np.array(grid, np.float32) / _STEPS
    losses = np.array([truth.log_loss(margins @ blend) for blend in blends])
    shares = np.average(blends, axis=0, weights=np.exp(losses.min() - losses))
    shares[shares < _LEAST_SHARE] = 0
    return {name: float(share) for name, share in zip(names, shares / shares.sum(), strict=True) if share}


def shifts_to_match(margins: Floats, hazards: Hazards) -> Floats:
    """What to add to each column so that it expects as many events as there were. One more steadies a rare one."""
    values, weights = hazards.values.reshape(margins.shape), hazards.weights.reshape(margins.shape)
    observed, shifts = weights.sum(axis=0, where=values, dtype=np.float64), np.zeros(margins.shape[1], np.float32)
    for _ in range(3):
        risks = probabilities(margins + shifts)
        expected, curvature = ((weights * part).sum(axis=0, dtype=np.float64) for part in (risks, risks * (1 - risks)))
        shifts += ((observed - expected - shifts) / (curvature + 1)).clip(-1, 1)
    return shifts
