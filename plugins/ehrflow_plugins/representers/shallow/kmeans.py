"""Distances to the centroids of k-means."""

from typing import ClassVar

import numpy as np
from attrs import frozen

from ehrflow_core import Context, Features, Floats, Form, Ints, Matrix, dense, hookimpl, option
from ehrflow_plugins.representers.row_batches import map_rows, numbered, row_batches, sample_rows, training_matrix
from ehrflow_plugins.representers.shallow.clustering import cluster_count, large_enough
from ehrflow_plugins.representers.shallow.projection import principal_axes

_MOST_ROWS = 100_000
_STARTING_COMPONENTS = 50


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

    clusters: int = option(500, "Most clusters. Those of fewer than 5 patients are left out.", minimum=1)
    iterations: int = option(5, "Steps on all the columns, after a start on the principal components.", minimum=0)

    def fit(self, inputs: Features, context: Context) -> FittedKMeans:
        from sklearn.cluster import MiniBatchKMeans

        matrix = sample_rows(training_matrix(inputs, "kmeans"), _MOST_ROWS, context.rng("kmeans"))
        count = cluster_count(self, "kmeans.clusters", matrix.shape[0], context)
        # Started from single patients among thousands of columns, most clusters never gain a second.
        points = principal_axes(matrix, _STARTING_COMPONENTS, context)[0](matrix)
        # No stop on the inertia, whose last digits depend on the number of threads.
        search = MiniBatchKMeans(count, max_iter=3, max_no_improvement=None, random_state=context.draw_seed("clusters"))
        clusters = search.fit_predict(points)
        # On a wide sparse matrix, these steps take a twentieth of the time of scikit-learn's own.
        with context.progress.task("Moving centroids", self.iterations) as advance:
            for _ in range(self.iterations):
                centroids = _centroids(matrix, clusters)
                halves = np.square(centroids).sum(axis=0) / 2
                for rows in row_batches(matrix):
                    clusters[rows] = (matrix[rows] @ centroids - halves).argmax(axis=1)
                advance(1)
        sizes = np.unique(clusters, return_counts=True)[1]
        return FittedKMeans(_centroids(matrix, clusters).compress(large_enough(sizes, "kmeans", context), axis=1))


def _centroids(matrix: Matrix, clusters: Ints) -> Floats:
    """The mean row of each cluster that has members, as a column."""
    from scipy import sparse

    _, clusters, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    places = clusters.astype(np.int32), np.arange(len(clusters), dtype=np.int32)
    return np.ascontiguousarray(dense(sparse.csr_array((1 / sizes[clusters], places), dtype=np.float32) @ matrix).T)


@hookimpl
def ehrflow_representers() -> dict[str, type]:
    return {"kmeans": KMeans}
