"""Posteriors of a Gaussian mixture with full covariances, fitted to the principal components."""

from typing import ClassVar

import numpy as np
from attrs import frozen

from ehrflow_core import Context, Features, Floats, Form, fit_size, hookimpl, option
from ehrflow_plugins.convergence import stopping_early
from ehrflow_plugins.representers.row_batches import map_rows, numbered, sample_rows, training_matrix
from ehrflow_plugins.representers.shallow.clustering import cluster_count, large_enough
from ehrflow_plugins.representers.shallow.projection import Projection, principal_axes

_MOST_ROWS = 20_000
_TOLERANCE = 0.01  # gain in a patient's log-likelihood


@frozen(eq=False)
class FittedGmm:
    projection: Projection
    weights: Floats  # (components,)
    means: Floats  # (components, dimensions)
    covariances: Floats  # (components, dimensions, dimensions)

    def transform(self, inputs: Features) -> Features:
        from scipy.special import softmax
        from scipy.stats import multivariate_normal

        gaussians = list(map(multivariate_normal, self.means, self.covariances, strict=True))

        def posteriors(points: Floats) -> Floats:
            densities = np.column_stack([gaussian.logpdf(points) for gaussian in gaussians])
            return np.asarray(softmax(densities + np.log(self.weights), axis=1))

        count = len(self.weights)
        return Features(map_rows(posteriors, self.projection(inputs.matrix), count), numbered("gmm", count))


@frozen(kw_only=True)
class Gmm:
    """Fit a mixture of Gaussians, and describe each patient by the chance of belonging to each."""

    needs: ClassVar[Form] = Form.MATRIX
    gives: ClassVar[Form] = Form.MATRIX | Form.NON_NEGATIVE

    components: int = option(200, "Most Gaussians. Those of fewer than 5 patients are left out.", minimum=1)
    dimensions: int = option(32, "Principal components that the mixture is fitted to.", minimum=1, maximum=256)
    iterations: int = option(20, "Most EM steps.", minimum=1)
    ridge: float = option(0.5, "Added to every variance, as a share of the data's mean variance.", minimum=1e-4)

    def fit(self, inputs: Features, context: Context) -> FittedGmm:
        from sklearn.mixture import GaussianMixture

        matrix = training_matrix(inputs, "gmm")
        dimensions = fit_size(self, "gmm.dimensions", min(matrix.shape), context)
        principal, variances = principal_axes(matrix, dimensions, context)
        projection = Projection(principal.mean, principal.axes / np.float32(np.sqrt(variances.mean()) or 1))
        points = projection(sample_rows(matrix, _MOST_ROWS, context.rng("gmm")))
        mixture = GaussianMixture(
            cluster_count(self, "gmm.components", len(points), context),
            tol=_TOLERANCE,
            reg_covar=self.ridge,
            max_iter=self.iterations,
            random_state=context.draw_seed("gmm"),
        )
        with context.progress.task("Fitting the mixture"), stopping_early():
            mixture.fit(points.astype(np.float64))
        kept = large_enough(mixture.weights_ * len(points), "gmm", context)
        weights = mixture.weights_[kept]
        return FittedGmm(projection, weights / weights.sum(), mixture.means_[kept], mixture.covariances_[kept])


@hookimpl
def ehrflow_representers() -> dict[str, type]:
    return {"gmm": Gmm}
