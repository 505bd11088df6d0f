"""Independent components, by FastICA on whitened principal components."""

from typing import ClassVar

import numpy as np
from attrs import frozen

from ehrflow_core import Context, Features, Form, fit_size, hookimpl, option
from ehrflow_plugins.convergence import stopping_early
from ehrflow_plugins.representers.row_batches import numbered, sample_rows, training_matrix
from ehrflow_plugins.representers.shallow.projection import Projection, principal_axes

_MOST_ROWS = 50_000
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
        from sklearn.decomposition import FastICA

        matrix = training_matrix(inputs, "ica")
        principal, variances = principal_axes(matrix, min(self.components, *matrix.shape), context)
        rank = int((variances > _NEGLIGIBLE_VARIANCE * variances[0]).sum())
        components = fit_size(self, "ica.components", max(rank, 1), context)
        if not rank:
            return FittedIca(Projection(principal.mean, principal.axes[:, :1]))
        spreads = np.sqrt(variances[:components], dtype=np.float32)
        whitening = Projection(principal.mean, principal.axes[:, :components] / spreads)
        ica = FastICA(whiten=False, max_iter=self.iterations, random_state=context.draw_seed("ica"))
        with context.progress.task("Separating components"), stopping_early():
            ica.fit(whitening(sample_rows(matrix, _MOST_ROWS, context.rng("ica", "rows"))))
        return FittedIca(Projection(principal.mean, whitening.axes @ ica.components_.T.astype(np.float32)))


@hookimpl
def ehrflow_representers() -> dict[str, type]:
    return {"ica": Ica}
