"""Distances to the centroids of k-means."""

from typing import ClassVar

import numpy as np
from attrs import frozen

from ehrflow_core import Context, Features, Floats, Form, Ints, Matrix, dense, hookimpl, option
from ehrflow_plugins.representers.row_batches import map_rows, numbered, row_batches, sample_rows, training_matrix
from ehrflow_plugins.representers.shallow.clustering import cluster_count, rough_clusters
from ehrflow_plugins.representers.shallow.projection import principal_axes

_MOST_ROWS = 100_000
_STARTING_COMPONENTS = 50
_SETTLED = 0.01  # the share of patients who still change cluster


@frozen(eq=False)
class FittedKMeans:
    centroids: Floats  # (features, clusters)

    def transform(self, inputs: Features) -> Features:
        lengths = np.square(self.centroids).sum(axis=0, dtype=np.float64)

        def distances(batch: Matrix) -> Floats:
            # Dense products round by the batch's shape, and the root would magnify that beside a centroid.
            batch = batch.astype(np.float64) if isinstance(batch, np.ndarray) else batch
            squares: Floats = (batch**2).sum(axis=1)[:, None] + lengths - 2 * (batch @ self.centroids)
            roots: Floats = np.sqrt(squares.clip(0))
            return roots

        return Features(map_rows(distances, inputs.matrix, len(lengths)), numbered("kmeans", len(lengths)))


@frozen(kw_only=True)
class KMeans:
    """Cluster the patients, and describe each by the distance to every cluster's centre."""

    needs: ClassVar[Form] = Form.MATRIX
    gives: ClassVar[Form] = Form.MATRIX | Form.NON_NEGATIVE
    card_note: ClassVar[str] = (
        "kmeans keeps the mean features of each cluster. A cluster of one training patient holds that patient's."
    )

    clusters: int = option(500, "Length of each patient vector.", minimum=1)
    iterations: int = option(5, "Most steps on all the columns, after a start on the principal components.", minimum=0)

    def fit(self, inputs: Features, context: Context) -> FittedKMeans:
        count = cluster_count(self, "kmeans.clusters", len(inputs), context)
        matrix = sample_rows(training_matrix(inputs, "kmeans"), _MOST_ROWS, context.rng("kmeans"))
        # Started from single patients among thousands of columns, most clusters never gain a second.
        reduced = principal_axes(matrix, _STARTING_COMPONENTS, context)[0]
        clusters = rough_clusters(reduced(matrix), min(count, matrix.shape[0]), context)
        centroids = _centroids(matrix, clusters, np.repeat(reduced.mean[:, None], count, axis=1))
        with context.progress.task("Moving centroids", self.iterations * len(clusters)) as advance:
            for _ in range(self.iterations):
                previous, halves = clusters.copy(), np.square(centroids).sum(axis=0) / 2
                for rows in row_batches(matrix):
                    clusters[rows] = (matrix[rows] @ centroids - halves).argmax(axis=1)
                    advance(len(clusters[rows]))
                centroids = _centroids(matrix, clusters, centroids)
                if np.mean(clusters != previous) < _SETTLED:
                    break
        return FittedKMeans(centroids)


def _centroids(matrix: Matrix, clusters: Ints, previous: Floats) -> Floats:
    """An empty cluster stays where it was."""
    from scipy import sparse

    sizes = np.bincount(clusters, minlength=previous.shape[1])
    places = clusters.astype(np.int32), np.arange(len(clusters), dtype=np.int32)
    shares = sparse.csr_array((1 / sizes[clusters], places), shape=(len(sizes), len(clusters)), dtype=np.float32)
    return np.ascontiguousarray(np.where(sizes > 0, dense(shares @ matrix).T, previous))


@hookimpl
def ehrflow_representers() -> dict[str, type]:
    return {"kmeans": KMeans}
