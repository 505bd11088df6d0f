"""L2-penalised linear classifiers for many diseases at once, by a truncated Newton method.

Each disease is a problem of its own, but they advance together, so that one pass over the features serves them all.
"""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np
from attrs import frozen

from ehrflow_core import Bools, Context, Floats, Ints, Matrix, dense

_DISEASES_A_BLOCK = 40
_MOST_NEWTON_STEPS = 60
_MOST_GRADIENT_STEPS = 50
_MOST_HALVINGS = 20
_DENSE_FROM = 0.15  # Above this share of non-zeros, BLAS beats a sparse product.
_WIDEST_ROTATION = 1024


class Loss(Protocol):
    """A convex loss of the agreement: the margin for a positive, and its negative otherwise."""

    def value(self, agreement: Floats) -> Floats: ...

    def derivatives(self, agreement: Floats) -> tuple[Floats, Floats]:
        """The first and the second."""

    def constant(self, positives: Floats, negatives: Floats) -> Floats:
        """About the best margin without features; finite even where a class is missing."""


class Logistic:
    def value(self, agreement: Floats) -> Floats:
        # Several times faster than `np.logaddexp`, which has no vector instructions.
        value: Floats = np.log(1 + np.exp(-abs(agreement).clip(max=30))) - agreement.clip(max=0)
        return value

    def derivatives(self, agreement: Floats) -> tuple[Floats, Floats]:
        wrong = 1 / (1 + np.exp(np.minimum(agreement, 30)))
        return -wrong, wrong * (1 - wrong)

    def constant(self, positives: Floats, negatives: Floats) -> Floats:
        return np.log((positives + 0.5) / (negatives + 0.5))


class SquaredHinge:
    def value(self, agreement: Floats) -> Floats:
        return np.square(np.maximum(1 - agreement, 0))

    def derivatives(self, agreement: Floats) -> tuple[Floats, Floats]:
        return 2 * np.minimum(agreement - 1, 0), (agreement < 1) * np.float32(2)

    def constant(self, positives: Floats, negatives: Floats) -> Floats:
        return (positives - negatives) / (positives + negatives + 1)


LOGISTIC = Logistic()


@frozen(eq=False)
class Linear:
    """A weight for each column and disease, in the columns' own units."""

    weights: Floats  # (columns, diseases)
    intercepts: Floats

    def margins(self, matrix: Matrix) -> Floats:
        """For the logistic loss, log-odds."""
        margins: Floats = matrix @ self.weights + self.intercepts
        return margins


@frozen(eq=False)
class Design:
    """Features as the solver sees them: centred, divided by `scales`, and followed by a column of ones."""

    matrix: Matrix
    scales: Floats
    means: Floats  # of the scaled columns; a dense matrix has had them subtracted
    variances: Floats  # along the `axes`, or else of each column
    axes: Floats | None

    @classmethod
    def of(cls, matrix: Matrix, scales: Floats | None = None) -> Design:
        """The penalty falls on each weight times its column's scale, by default that of `column_scales`."""
        from scipy import sparse

        rows, columns = matrix.shape
        scales = (column_scales(matrix) if scales is None else scales).astype(np.float32)
        if sparse.issparse(matrix) and matrix.nnz < _DENSE_FROM * rows * columns:
            means, variances, _ = _moments(matrix)
            means, variances = np.array([means / scales, variances / scales / scales], np.float32)
            return cls(matrix, scales, means, variances, None)
        scaled = dense(matrix) / scales
        means = (scaled.sum(axis=0, dtype=np.float64) / max(rows, 1)).astype(np.float32)
        scaled -= means
        if columns > min(rows, _WIDEST_ROTATION):
            return cls(scaled, scales, means, np.einsum("ij,ij->j", scaled, scaled) / max(rows, 1), None)
        # Learned features are highly correlated, and every disease's Hessian is nearly diagonal along these axes.
        variances, axes = np.linalg.eigh(scaled.T @ scaled / max(rows, 1))
        return cls(scaled, scales, means, np.maximum(variances, 0), axes)

    def times(self, coefficients: Floats) -> Floats:
        weights, intercepts = coefficients[:-1], coefficients[-1]
        if not isinstance(self.matrix, np.ndarray):
            weights, intercepts = weights / self.scales[:, None], intercepts - self.means @ weights
        product: Floats = self.matrix @ weights
        product += intercepts
        return product

    def transposed_times(self, values: Floats) -> Floats:
        product, totals = self.matrix.T @ values, np.ones(len(values), np.float32) @ values
        if not isinstance(self.matrix, np.ndarray):
            product = product / self.scales[:, None] - np.outer(self.means, totals)
        return np.vstack([product, totals])

    def precondition(self, curvatures: Floats, penalties: Floats, residual: Floats) -> Floats:
        """Invert the Hessian that each disease would have if its total curvature were spread evenly over the rows."""
        diagonal = np.outer(self.variances, curvatures) + (penalties if self.axes is None else penalties.mean(axis=0))
        weights = residual[:-1]
        weights = weights / diagonal if self.axes is None else self.axes @ (self.axes.T @ weights / diagonal)
        return np.vstack([weights, residual[-1] / curvatures])


def column_scales(matrix: Matrix) -> Floats:
    """Twice each column's variance over its mean absolute deviation.

    That is 1 for any column of zeros and ones, so rare codes are not blown up as standardising would, and
    about 2.5 standard deviations for a bell curve. Units, offsets and sparse or dense storage make no difference.
    """
    means, variances, deviations = _moments(matrix)
    varies = deviations > 1e-6 * np.abs(means) + 1e-20
    return np.where(varies, 2 * variances / np.where(varies, deviations, 1), np.maximum(np.abs(means), 1))


def _moments(matrix: Matrix) -> tuple[Floats, Floats, Floats]:
    """Each column's mean, variance and mean absolute deviation, with no copy of the whole matrix."""
    rows, columns = matrix.shape
    is_dense = isinstance(matrix, np.ndarray)
    values = matrix if is_dense else matrix.data
    step = max(2_000_000 // max(columns, 1), 1) if is_dense else 2_000_000

    def mean(function: Callable[[Floats, Ints | slice], Floats], zeros: Floats) -> Floats:
        total = zeros * 0 if is_dense else zeros * rows
        for start in range(0, len(values), step):
            part = values[start : start + step].astype(np.float64)
            if is_dense:
                total += function(part, slice(None)).sum(axis=0)
            else:
                owners = matrix.indices[start : start + step]
                total += np.bincount(owners, function(part, owners) - zeros[owners], columns)
        return total / max(rows, 1)

    means = mean(lambda part, _: part, np.zeros(columns))
    variances = mean(lambda part, owners: np.square(part - means[owners]), np.square(means))
    deviations = mean(lambda part, owners: np.abs(part - means[owners]), np.abs(means))
    return means, np.maximum(variances, 0), deviations


def solve(
    design: Design,
    values: Bools,
    weights: Bools | Floats,
    penalty: float | Floats,
    context: Context,
    *,
    loss: Loss = LOGISTIC,
    start: Linear | None = None,
    offsets: Floats | None = None,
    tolerance: float = 0.01,
    advance: Callable[[int], None] = lambda steps: None,
) -> Linear:
    """For each column of `values`, minimise the sum of `weights` times the loss, plus penalty / 2 times |w|^2.

    `penalty` is scikit-learn's alpha: one number, one a disease, or (columns, diseases). It spares the intercept.
    A disease is finished when a Newton step was expected
    to gain less than `tolerance`; one with a single class gets a constant. `advance(0)` is called at every pass.
    `offsets`, shaped like `values` and near 0 on average, are added to the margins.
    """
    diseases = values.shape[1]
    positives, negatives = ((weights * side).sum(axis=0, dtype=np.float64) for side in (values, ~values))
    penalties = np.atleast_2d(penalty).astype(np.float32) * np.ones(diseases, np.float32)
    coefficients = np.zeros((len(design.scales) + 1, diseases), np.float32)
    coefficients[-1] = loss.constant(positives, negatives)
    learnable = np.flatnonzero((positives > 0) & (negatives > 0))
    if start is not None:
        coefficients[:-1, learnable] = start.weights[:, learnable] * design.scales[:, None]
        coefficients[-1, learnable] = start.intercepts[learnable] + design.means @ coefficients[:-1, learnable]

    def solve_block(block: Ints) -> None:
        signs = values.take(block, axis=1) * np.float32(2) - 1
        problem = _Problem(design, loss, signs, weights.take(block, axis=1).astype(np.float32), penalties[:, block])
        first = coefficients.take(block, axis=1)
        margins = design.times(first) if offsets is None else design.times(first) + offsets.take(block, axis=1)
        coefficients[:, block] = _minimise(problem, first, signs * margins, tolerance, advance)

    context.threads(solve_block, np.array_split(learnable, max(-(-len(learnable) // _DISEASES_A_BLOCK), 1)))
    return Linear(coefficients[:-1] / design.scales[:, None], coefficients[-1] - design.means @ coefficients[:-1])


@frozen(eq=False)
class _Problem:
    design: Design
    loss: Loss
    signs: Floats
    weights: Floats
    penalties: Floats  # (1 or columns, diseases)

    def only(self, kept: Bools) -> _Problem:
        signs, weights = self.signs.compress(kept, axis=1), self.weights.compress(kept, axis=1)
        return _Problem(self.design, self.loss, signs, weights, self.penalties[:, kept])

    def objective(self, coefficients: Floats, agreement: Floats) -> Floats:
        misfit: Floats = (self.weights * self.loss.value(agreement)).sum(axis=0, dtype=np.float64)
        sizes: Floats = (self.penalties * np.square(coefficients[:-1], dtype=np.float64)).sum(axis=0)
        return misfit + sizes / 2

    def penalised(self, by_row: Floats, coefficients: Floats) -> Floats:
        """The gradient, given the rows' slopes; or the Hessian's product, given their changes."""
        result = self.design.transposed_times(by_row)
        result[:-1] += self.penalties * coefficients[:-1]
        return result


def _minimise(
    problem: _Problem, coefficients: Floats, agreement: Floats, tolerance: float, advance: Callable[[int], None]
) -> Floats:
    result, active = coefficients.copy(), np.arange(coefficients.shape[1])
    objective = problem.objective(coefficients, agreement)
    for _ in range(_MOST_NEWTON_STEPS):
        if not len(active):
            break
        slopes, curvatures = problem.loss.derivatives(agreement)
        gradient = problem.penalised(slopes * problem.weights * problem.signs, coefficients)
        step = _newton_step(problem, gradient, curvatures * problem.weights, advance)
        change, gain = problem.signs * problem.design.times(step), -_dots(gradient, step) / 2
        lengths = np.ones(len(active), np.float32)
        for _ in range(_MOST_HALVINGS):
            moved = coefficients + lengths * step, agreement + lengths * change
            reached = problem.objective(*moved)
            # The margin allows for rounding in single precision.
            too_far = reached > objective * (1 + 1e-6) - 0.2 * lengths * gain
            if not too_far.any():
                break
            lengths[too_far] /= 2
        result[:, active] = moved[0]
        going = (gain > tolerance) & ~too_far
        coefficients, agreement = (array.compress(going, axis=1) for array in moved)
        problem, active, objective = problem.only(going), active[going], reached[going]
    return result


def _newton_step(problem: _Problem, gradient: Floats, curvatures: Floats, advance: Callable[[int], None]) -> Floats:
    """Conjugate gradients for each disease, until its residual is a fifth of what it was."""
    totals = np.maximum(np.ones(len(curvatures), np.float32) @ curvatures, 1e-3)
    precondition = partial(problem.design.precondition, totals, problem.penalties)
    step, residual = np.zeros_like(gradient), -gradient
    direction = precondition(residual)
    size = _dots(residual, direction)
    enough = 0.04 * size + 1e-12
    for _ in range(_MOST_GRADIENT_STEPS):
        if not (going := size > enough).any():
            break
        advance(0)
        changes = problem.design.times(direction)
        changes *= curvatures
        product = problem.penalised(changes, direction)
        bend = _dots(direction, product)
        length = going * size / np.maximum(bend, 1e-4 * size + 1e-20)
        step += length * direction
        residual -= length * product
        corrected = precondition(residual)
        size, previous = _dots(residual, corrected), size
        direction = corrected + going * size / np.maximum(previous, 1e-20) * direction
    return step


def _dots(left: Floats, right: Floats) -> Floats:
    dots: Floats = np.einsum("ij,ij->j", left, right)
    return dots
