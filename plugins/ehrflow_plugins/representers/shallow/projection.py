"""Principal axes of a matrix that may be too wide to centre or to make dense."""

import numpy as np
from attrs import frozen

from ehrflow_core import Context, Floats, Matrix
from ehrflow_plugins.representers.row_batches import map_rows, sample_rows

_MOST_ROWS = 200_000
_EXACT_WIDTH = 1024  # Up to here the whole covariance matrix is cheap.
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
    """The axes of greatest variance, at most as many as there are columns, and the variance along each."""
    from sklearn.decomposition import PCA
    from sklearn.utils.extmath import randomized_svd

    matrix = sample_rows(matrix, _MOST_ROWS, context.rng("principal axes"))
    rows, width = matrix.shape
    mean = np.asarray(matrix.sum(axis=0, dtype=np.float64) / rows, np.float32)
    with context.progress.task("Finding principal axes"), np.errstate(invalid="ignore"):
        if width <= _EXACT_WIDTH:
            basis = np.eye(width, dtype=np.float32)
        else:
            # PCA's own solver for sparse matrices is several times slower. The spare axes take in the mean.
            seed = context.draw_seed("principal axes")
            basis = randomized_svd(matrix, components + _SPARE_AXES, n_iter=5, transpose=False, random_state=seed)[2].T
            matrix = matrix @ basis
        # A single row has no variance, just as two equal rows have none.
        pca = PCA(svd_solver="covariance_eigh").fit((matrix if rows > 1 else matrix[[0, 0]]).astype(np.float64))
    axes = basis @ pca.components_[:components].T.astype(np.float32)
    return Projection(mean, axes), pca.explained_variance_[:components]
