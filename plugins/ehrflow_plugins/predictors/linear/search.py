"""Choosing the strength of a linear model's penalty on the training patients."""

from collections.abc import Callable

import numpy as np
from attrs import frozen

from ehrflow_core import Context, Curve, Floats, Ints, Labels, Matrix
from ehrflow_plugins.predictors.labels import class_totals, weights_of
from ehrflow_plugins.predictors.linear.solver import LOGISTIC, Design, Linear, Loss, column_scales, solve

_INNER_FOLDS = 3
_ENOUGH_HELD_OUT = 10_000  # With this many rows scored, further folds would not change the choice.
_FACTOR = 3.0
_MOST_PENALTIES = 16
ROUGH = 2.0  # A tolerance that is enough for comparing settings.


def inner_splits(labels: Labels, context: Context) -> list[tuple[Ints, Ints]]:
    """Rows to fit and rows to score, by patient: three pairs, or fewer where the data is large."""
    folds = labels.inner_folds(_INNER_FOLDS, context.rng("inner splits"))
    count = min(_INNER_FOLDS, -(-_ENOUGH_HELD_OUT * _INNER_FOLDS // max(len(labels), 1)))
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(count)]


@frozen(eq=False)
class Search:
    penalty: float
    held_out: Floats  # each row's margins from a model that did not see its patient, or NaN
    start: Linear  # such a model, for the final fit to start from
    curve: Curve


def search_penalty(
    matrix: Matrix,
    labels: Labels,
    context: Context,
    *,
    loss: Loss = LOGISTIC,
    scales: Floats | None = None,
    only: float | None = None,
    advance: Callable[[int], None] = lambda steps: None,
) -> Search:
    """Weaken one penalty for all diseases until the held-out loss stops falling; or just score the `only` one."""
    scales, splits = column_scales(matrix) if scales is None else scales, inner_splits(labels, context)
    designs = [Design.of(matrix[fitted], scales) for fitted, _ in splits]
    penalties = [only] if only else _strongest(designs[0], labels, loss) / _FACTOR ** np.arange(_MOST_PENALTIES)
    starts: list[Linear | None] = [None] * len(splits)
    misfits: list[float] = []
    weights = weights_of(labels)
    total = max(sum(float(weights[scored].sum(dtype=np.float64)) for _, scored in splits), 1)
    for penalty in penalties:
        held_out, misfit, models = np.full(labels.values.shape, np.nan, np.float32), 0.0, []
        for design, (fitted, scored), start in zip(designs, splits, starts, strict=True):
            outcomes = labels.values[fitted], weights[fitted]
            model = solve(design, *outcomes, penalty, context, loss=loss, start=start, tolerance=ROUGH, advance=advance)
            held_out[scored] = margins = model.margins(matrix[scored])
            losses = loss.value(np.where(labels.values[scored], margins, -margins))
            misfit += float((losses * weights[scored]).sum(dtype=np.float64))
            models.append(model)
        misfits.append(misfit / total)
        if len(misfits) > 1 and misfits[-1] > misfits[-2] * (1 - 1e-5):
            break
        best, starts = (float(penalty), held_out, models[0]), list(models)
    tried = tuple(np.log10(penalties[: len(misfits)]).tolist())
    return Search(*best, Curve("Choice of penalty", "Penalty (log 10)", "Held-out loss", tried, tuple(misfits)))


def _strongest(design: Design, labels: Labels, loss: Loss) -> float:
    """A penalty that outweighs the data in every direction, so that the search starts near the constant model."""
    positives, negatives = class_totals(labels)
    curvatures = (positives + negatives) * loss.derivatives(np.abs(loss.constant(positives, negatives)))[1]
    return max(float(curvatures.sum() / max(len(positives), 1) * design.variances.sum()) / _FACTOR, 1.0)
