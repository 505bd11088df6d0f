"""Ridge logistic regression on the hazards, with penalties chosen on patients held aside."""

from collections.abc import Callable

import numpy as np

from ehrflow_core import Context, Floats, Ints, Matrix
from ehrflow_plugins.predictors.hazards import Hazards, stacked_rows
from ehrflow_plugins.predictors.linear.search import ROUGH
from ehrflow_plugins.predictors.linear.solver import Design, Linear, solve

_FACTOR, _MOST_STEPS = 3.0, 16
_FIRST_PENALTY = 0.01  # of one that outweighs the data in every direction
_INTERVAL_PENALTY = 0.01
_EVEN_SHARE = 0.25  # of the prior variance, when the rest follows the first fit's weights


class Regression:
    """A model for each fold from 0 up, which does not see that fold. They are solved together, in one pass.

    `offsets`, (rows, outcomes), are added to the log-odds. With `even`, columns are penalised in their own units.
    """

    def __init__(
        self,
        matrix: Matrix,
        hazards: Hazards,
        folds: Ints,
        context: Context,
        advance: Callable[[int], None],
        *,
        offsets: Floats | None = None,
        even: bool = False,
    ):
        self._hazards, self._folds, self._context, self._advance = hazards, folds, context, advance
        (_, self._outcomes, self._intervals), self._width = hazards.values.shape, matrix.shape[1]
        self._offsets, stacked = offsets, stacked_rows(matrix, self._intervals)
        self._design = Design.of(stacked, np.ones(stacked.shape[1], np.float32) if even else None)
        self._held_aside = [matrix[folds == fold] for fold in range(folds.max() + 1)]
        values, weights = hazards.stacked()
        seen = [np.tile(folds != fold, self._intervals)[:, None] for fold in range(folds.max() + 1)]
        self._outputs = np.tile(values, len(seen)), np.hstack([weights * rows for rows in seen])

        events = min(float(weights.sum(where=side)) for side in (values, ~values)) / self._outcomes
        first = max(_FIRST_PENALTY * events * float(self._design.variances.sum()), 1)
        self._penalties = np.full((self._width, len(seen) * self._outcomes), first, np.float32)
        self._models = self._solve(*self._outputs, self._penalties, None, ROUGH)
        self._loss = self._loss_of(self._models)
        factor = 1 / _FACTOR if self._improves(self._penalties / _FACTOR) else _FACTOR
        for _ in range(_MOST_STEPS):
            if not self._improves(self._penalties * factor):
                break

    def adapt(self, groups: Ints) -> None:
        """If it helps, ease the penalty on groups of columns that have earned weight, and tighten it on the rest."""
        squares = np.square(self._models.weights * self._design.scales[:, None])[: self._width]
        sums = np.zeros((groups.max() + 1, squares.shape[1]), np.float32)
        np.add.at(sums, groups, squares)
        variances = (sums / np.bincount(groups)[:, None])[groups] + 1e-20
        self._improves(self._penalties / (_EVEN_SHARE + (1 - _EVEN_SHARE) * variances / variances.mean(axis=0)))

    def held_out(self, models: Linear | None = None) -> Floats:
        """Log-odds, NaN for the rows of no fold."""
        margins = np.full((len(self._folds), self._outcomes * self._intervals), np.nan, np.float32)
        for fold, rows in enumerate(self._held_aside):
            margins[self._folds == fold] = self._by_interval(self._of_fold(models or self._models, fold)).margins(rows)
        return margins if self._offsets is None else margins + self._offsets.repeat(self._intervals, axis=1)

    def on_all_rows(self) -> Linear:
        penalties = 1 / (1 / self._penalties).reshape(self._width, -1, self._outcomes).mean(axis=1)
        start = self._of_fold(self._models, 0)
        return self._by_interval(self._solve(*self._hazards.stacked(), penalties, start, ROUGH / 4))

    def _improves(self, penalties: Floats) -> bool:
        """Take up these penalties if they lower the held-out loss."""
        models = self._solve(*self._outputs, penalties, self._models, ROUGH)
        if better := (loss := self._loss_of(models)) < self._loss * (1 - 1e-5):
            self._penalties, self._models, self._loss = penalties, models, loss
        return better

    def _loss_of(self, models: Linear) -> float:
        rows = np.flatnonzero(self._folds >= 0)
        return self._hazards.take(rows).log_loss(self.held_out(models)[rows])

    def _solve(self, values: Matrix, weights: Floats, penalties: Floats, start: Linear | None, enough: float) -> Linear:
        penalties = np.pad(penalties, ((0, self._intervals - 1), (0, 0)), constant_values=_INTERVAL_PENALTY)
        given = self._design, values, weights, penalties, self._context
        copies = self._intervals, values.shape[1] // self._outcomes
        offsets = None if self._offsets is None else np.tile(self._offsets, copies)
        return solve(*given, start=start, offsets=offsets, tolerance=enough, advance=self._advance)

    def _of_fold(self, models: Linear, fold: int) -> Linear:
        own = slice(fold * self._outcomes, (fold + 1) * self._outcomes)
        return Linear(models.weights[:, own], models.intercepts[own])

    def _by_interval(self, stacked: Linear) -> Linear:
        """With an output for each outcome and interval, in place of the intervals' columns."""
        weights, steps = np.split(stacked.weights, [self._width])
        intercepts = np.vstack([stacked.intercepts, steps]).cumsum(axis=0)
        return Linear(np.repeat(weights, self._intervals, axis=1), intercepts.T.ravel())
