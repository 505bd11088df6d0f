"""Logistic regression beside the networks, and how far to trust each."""

from collections.abc import Callable

import numpy as np

from ehrflow_core import Context, Floats, Labels, Matrix
from ehrflow_plugins.predictors.linear.search import ROUGH, inner_splits, search_penalty
from ehrflow_plugins.predictors.linear.solver import Design, Linear, solve
from ehrflow_plugins.predictors.multitask.ensemble import centre_folds, log_loss
from ehrflow_plugins.predictors.sampling import sample_rows

_MOST_VALUES = 6_000_000
_SHARES = np.linspace(0, 1, 21)
_LEAST_SHARE = 0.15  # Less changes no ranking, and is not worth the last fit.


def mix_in_linear(
    matrix: Matrix, labels: Labels, networks: Floats | None, context: Context, advance: Callable[[int], None]
) -> tuple[Linear | None, float, Floats]:
    """The model, its share, and the mixture's held-out log-odds, given those of the networks."""
    labelled = np.asarray(labels.eligible.any(axis=1))
    rows = sample_rows(matrix, labels, labelled, _MOST_VALUES, context)
    part = labels.take(rows)
    search = search_penalty(matrix[rows], part, context, advance=advance)
    held_out = np.full(labels.values.shape, np.nan, np.float32)
    held_out[rows] = centre_folds(search.held_out, [scored for _, scored in inner_splits(part, context)])
    scored = ~np.isnan(held_out).any(axis=1)

    share = 1.0
    if networks is not None:
        own = np.flatnonzero(scored & ~labels.extra & ~np.isnan(networks).any(axis=1))
        share = _share(held_out[own], networks[own], labels.take(own))
        if share < _LEAST_SHARE:
            return None, 0.0, networks

    def fit(chosen: Matrix, start: Linear | None) -> Linear:
        design, outcomes = Design.of(matrix[chosen]), (labels.values[chosen], labels.eligible[chosen])
        return solve(design, *outcomes, search.penalty, context, start=start, tolerance=ROUGH / 4, advance=advance)

    # On large data the search leaves patients unscored, and calibration is steadier with them all.
    if len(rest := np.flatnonzero(labelled & ~np.isin(labels.patients, labels.patients[scored]))):
        held_out[rest] = fit(np.flatnonzero(scored), None).margins(matrix[rest])
    return fit(rows, search.start), share, held_out if networks is None else share * held_out + (1 - share) * networks


def _share(linear: Floats, networks: Floats, labels: Labels) -> float:
    """The mean of the shares, each weighed by its likelihood: near a half where few cases cannot tell them apart."""
    losses = np.array([log_loss(np.float32(share) * (linear - networks) + networks, labels) for share in _SHARES])
    return float(np.average(_SHARES, weights=np.exp(losses.min() - losses)))
