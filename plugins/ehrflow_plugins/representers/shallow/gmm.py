"""Posteriors of a Gaussian mixture with full covariances, fitted to the principal components.

A Gaussian's log-density is linear in the products of pairs of coordinates. So each half of an EM step is one matrix
product for all the components together, where scikit-learn passes over the data once for each.
"""

from typing import ClassVar

import numpy as np
from attrs import frozen

from ehrflow_core import Context, Features, Floats, Form, fit_size, hookimpl, option
from ehrflow_plugins.representers.row_batches import map_rows, numbered, row_batches, sample_rows, training_matrix
from ehrflow_plugins.representers.shallow.clustering import cluster_count, rough_clusters
from ehrflow_plugins.representers.shallow.projection import Projection, principal_axes

_MOST_ROWS = 50_000
_TOLERANCE = 0.01  # gain in a patient's log-likelihood
_NEGLIGIBLE = -50.0  # log-odds; products of smaller posteriors would be subnormal, and slow


@frozen(eq=False)
class FittedGmm:
    projection: Projection
    weights: Floats  # (components,)
    means: Floats  # (components, dimensions)
    covariances: Floats  # (components, dimensions, dimensions)

    def transform(self, inputs: Features) -> Features:
        coefficients = _coefficients(self.weights, self.means, self.covariances)

        def posteriors(points: Floats) -> Floats:
            return _posteriors(_products(points.astype(np.float64)) @ coefficients)[0]

        count = len(self.weights)
        return Features(map_rows(posteriors, self.projection(inputs.matrix), count), numbered("gmm", count))


@frozen(kw_only=True)
class Gmm:
    """Fit a mixture of Gaussians, and describe each patient by the chance of belonging to each."""

    needs: ClassVar[Form] = Form.MATRIX
    gives: ClassVar[Form] = Form.MATRIX | Form.NON_NEGATIVE

    components: int = option(200, "Gaussians, and so the length of each patient vector.", minimum=1)
    dimensions: int = option(32, "Principal components that the mixture is fitted to.", minimum=1, maximum=256)
    iterations: int = option(20, "Most EM steps.", minimum=1)
    ridge: float = option(0.5, "Added to every variance, as a share of the data's mean variance.", minimum=1e-4)

    def fit(self, inputs: Features, context: Context) -> FittedGmm:
        matrix = training_matrix(inputs, "gmm")
        count = cluster_count(self, "gmm.components", len(inputs), context)
        dimensions = fit_size(self, "gmm.dimensions", min(matrix.shape), context)
        principal, variances = principal_axes(matrix, dimensions, context)
        projection = Projection(principal.mean, principal.axes / np.float32(np.sqrt(variances.mean()) or 1))
        points = projection(sample_rows(matrix, _MOST_ROWS, context.rng("gmm")))
        clusters = rough_clusters(points, min(count, len(points)), context)
        batches = row_batches(points)
        one_hot = np.eye(count, dtype=np.float32)
        moments = np.sum([one_hot[clusters[rows]].T @ _products(points[rows]) for rows in batches], axis=0)
        likelihood = -np.inf
        with context.progress.task("Fitting the mixture", self.iterations * len(batches)) as advance:
            for _ in range(self.iterations):
                coefficients = _coefficients(*self._gaussians(moments, dimensions)).astype(np.float32)
                moments, previous, likelihood = np.zeros(moments.shape), likelihood, 0.0
                for rows in batches:
                    products = _products(points[rows])
                    posteriors, log_likelihood = _posteriors(products @ coefficients)
                    moments += posteriors.T @ products
                    likelihood += log_likelihood / len(points)
                    advance(1)
                if likelihood - previous < _TOLERANCE:
                    break
        return FittedGmm(projection, *self._gaussians(moments, dimensions))

    def _gaussians(self, moments: Floats, dimensions: int) -> tuple[Floats, Floats, Floats]:
        """Weights, means and covariances, from each component's sum of `_products`."""
        first, second = np.triu_indices(dimensions + 1)
        square = np.empty((len(moments), dimensions + 1, dimensions + 1))
        square[:, first, second] = square[:, second, first] = moments
        sizes = square[:, 0, 0] + 1e-6
        square /= sizes[:, None, None]
        means = square[:, 0, 1:].copy()
        covariances = square[:, 1:, 1:] - means[:, :, None] * means[:, None, :] + self.ridge * np.eye(dimensions)
        return sizes / sizes.sum(), means, covariances


def _products(points: Floats) -> Floats:
    """The product of each pair among 1 and a point's coordinates, in the order of `triu_indices`."""
    terms = np.ascontiguousarray(np.pad(points, ((0, 0), (1, 0)), constant_values=1).T)
    return np.concatenate([terms[first] * terms[first:] for first in range(len(terms))]).T


def _coefficients(weights: Floats, means: Floats, covariances: Floats) -> Floats:
    """What turns `_products` into each component's log of weight times density, up to a constant."""
    precisions = np.linalg.inv(covariances)
    pulled = np.einsum("kij,kj->ki", precisions, means)
    form = np.pad(-precisions / 2, ((0, 0), (1, 0), (1, 0)))
    form[:, 0, 1:] = pulled / 2
    form[:, 0, 0] = np.log(weights) - ((pulled * means).sum(axis=1) + np.linalg.slogdet(covariances)[1]) / 2
    first, second = np.triu_indices(form.shape[1])
    coefficients: Floats = (form[:, first, second] * np.where(first == second, 1, 2)).T
    return coefficients


def _posteriors(log_joint: Floats) -> tuple[Floats, float]:
    """Each row's posteriors, and the log-likelihood of all the rows."""
    peaks = log_joint.max(axis=1, keepdims=True)
    odds = np.exp((log_joint - peaks).clip(_NEGLIGIBLE))
    totals = odds.sum(axis=1, keepdims=True)
    return odds / totals, float((peaks + np.log(totals)).sum())


@hookimpl
def ehrflow_representers() -> dict[str, type]:
    return {"gmm": Gmm}
