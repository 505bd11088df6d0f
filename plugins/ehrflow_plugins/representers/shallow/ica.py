"""Independent components, by FastICA on whitened principal components."""

from typing import ClassVar

import numpy as np
from attrs import frozen

from ehrflow_core import Context, Features, Floats, Form, fit_size, hookimpl, option
from ehrflow_plugins.representers.row_batches import numbered, sample_rows, training_matrix
from ehrflow_plugins.representers.shallow.projection import Projection, principal_axes

_MOST_ROWS = 50_000
_TOLERANCE = 1e-4
_NEGLIGIBLE_VARIANCE = 1e-6  # of the greatest: whitening would blow up mere rounding


@frozen(eq=False)
class FittedIca:
    projection: Projection

    def transform(self, inputs: Features) -> Features:
        sources = self.projection(inputs.matrix)
        return Features(sources, numbered("ica", sources.shape[1]))


@frozen(kw_only=True)
class Ica:
    """Rotate the principal components until they are as independent as they can be."""

    needs: ClassVar[Form] = Form.MATRIX
    gives: ClassVar[Form] = Form.MATRIX

    components: int = option(100, "Length of each patient vector.", minimum=1)
    iterations: int = option(100, "Most steps of FastICA.", minimum=1)

    def fit(self, inputs: Features, context: Context) -> FittedIca:
        matrix = training_matrix(inputs, "ica")
        principal, variances = principal_axes(matrix, min(self.components, *matrix.shape), context)
        rank = int((variances > _NEGLIGIBLE_VARIANCE * variances[0]).sum())
        components = fit_size(self, "ica.components", max(rank, 1), context)
        spreads = np.sqrt(variances[:components], dtype=np.float32) if rank else np.float32(1)
        whitening = Projection(principal.mean, principal.axes[:, :components] / spreads)
        rotation = self._rotation(whitening(sample_rows(matrix, _MOST_ROWS, context.rng("ica", "rows"))), context)
        return FittedIca(Projection(principal.mean, whitening.axes @ rotation))

    def _rotation(self, white: Floats, context: Context) -> Floats:
        """The fixed-point iteration with the log-cosh contrast, for all components at once.

        scikit-learn's cannot be interrupted, and warns when it stops at its limit, as it usually does on counts.
        """
        rows, components = white.shape
        rotation = _orthogonal(context.rng("ica", "start").standard_normal((components, components), np.float32))
        with context.progress.task("Separating components", self.iterations) as advance:
            for _ in range(self.iterations):
                contrast = white @ rotation
                np.tanh(contrast, out=contrast)
                slopes = rows - np.einsum("ij,ij->j", contrast, contrast)
                rotation, previous = _orthogonal(white.T @ contrast - rotation * slopes), rotation
                advance(1)
                if np.abs((rotation * previous).sum(axis=0)).min() > 1 - _TOLERANCE:
                    break
        return rotation


def _orthogonal(matrix: Floats) -> Floats:
    """The nearest orthogonal matrix."""
    left, _, right = np.linalg.svd(matrix)
    nearest: Floats = left @ right
    return nearest


@hookimpl
def ehrflow_representers() -> dict[str, type]:
    return {"ica": Ica}
