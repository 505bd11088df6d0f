"""Working through a large matrix a few rows at a time."""

from collections.abc import Callable

import numpy as np

from ehrflow_core import DataError, Features, Floats, Matrix

_BATCH_ROWS = 4096
_SAMPLED_VALUES = 40_000_000


def row_batches(matrix: Matrix) -> list[slice]:
    return [slice(start, start + _BATCH_ROWS) for start in range(0, matrix.shape[0], _BATCH_ROWS)]


def map_rows(function: Callable[[Matrix], Floats], matrix: Matrix, width: int) -> Floats:
    """`function` of each batch, as one float32 matrix."""
    result = np.empty((matrix.shape[0], width), np.float32)
    for rows in row_batches(matrix):
        result[rows] = function(matrix[rows])
    return result


def sample_rows(matrix: Matrix, most: int, rng: np.random.Generator) -> Matrix:
    """At most this many rows, and fewer if they would hold more than 40 million values."""
    rows = matrix.shape[0]
    size = min(most, _SAMPLED_VALUES * rows // max(matrix.size, 1))
    return matrix if size >= rows else matrix[np.sort(rng.choice(rows, max(size, 1), replace=False))]


def training_matrix(inputs: Features, plugin: str) -> Matrix:
    if not all(inputs.matrix.shape):
        raise DataError(f"{plugin} has no patients or no features to learn from. Use more patients, or fewer folds.")
    return inputs.matrix


def numbered(name: str, count: int) -> tuple[str, ...]:
    """Names for columns that have no meaning of their own."""
    return tuple(f"{name} {number}" for number in range(1, count + 1))
