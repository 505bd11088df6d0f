"""Principal axes of a matrix that may be too wide to centre or to make dense."""

from functools import partial

import numpy as np
from attrs import frozen

from ehrflow_core import Context, Floats, Matrix
from ehrflow_plugins.representers.row_batches import map_rows, row_batches, sample_rows

_MOST_ROWS = 200_000
_EXACT_WIDTH = 1024  # Up to here the whole covariance matrix is cheap.
_ROUNDS = 6
_SPARE_AXES = 28


@frozen(eq=False)
class Projection:
    mean: Floats  # (features,)
    axes: Floats  # (features, components)

    def __call__(self, matrix: Matrix) -> Floats:
        if isinstance(matrix, np.ndarray):
            return map_rows(lambda batch: (batch - self.mean) @ self.axes, matrix, self.axes.shape[1])
        offset = self.mean @ self.axes
        return map_rows(lambda batch: batch @ self.axes - offset, matrix, len(offset))


def principal_axes(matrix: Matrix, components: int, context: Context) -> tuple[Projection, Floats]:
    """The axes of greatest variance, at most as many as there are columns, and the variance along each.

    A wide matrix is multiplied by a few trial axes, again and again, which turns them towards the principal ones.
    """
    from scipy.linalg import qr

    rng = context.rng("principal axes")
    matrix = sample_rows(matrix, _MOST_ROWS, rng)
    rows, width = matrix.shape
    batches = row_batches(matrix)
    mean = np.sum([matrix[some].sum(axis=0, dtype=np.float64) for some in batches], axis=0) / rows
    mean = mean.astype(np.float32)
    if width <= max(_EXACT_WIDTH, components + _SPARE_AXES):
        rounds, product = 1, np.eye(width, dtype=np.float32)
    else:
        rounds, product = _ROUNDS, rng.standard_normal((width, components + _SPARE_AXES), dtype=np.float32)
    with context.progress.task("Finding principal axes", rounds * len(batches)) as advance:
        for _ in range(rounds):
            basis = np.ascontiguousarray(qr(product, mode="economic")[0])
            product = np.zeros_like(basis)
            multiply = partial(_scatter_times, matrix, Projection(mean, basis))
            for start in range(0, len(batches), context.jobs):
                for part in context.threads(multiply, batches[start : start + context.jobs]):
                    product += part
                    advance(1)
    variances, turns = np.linalg.eigh(basis.T.astype(np.float64) @ product / rows)
    axes = basis @ turns[:, ::-1][:, :components].astype(np.float32)
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    return Projection(mean, axes), variances[::-1][:components].clip(0)


def _scatter_times(matrix: Matrix, trial: Projection, rows: slice) -> Floats:
    """These rows' part of the centred scatter matrix, times the trial axes."""
    batch = matrix[rows]
    scores = trial(batch)
    product: Floats = batch.T @ scores - np.outer(trial.mean, scores.sum(axis=0))
    return product
