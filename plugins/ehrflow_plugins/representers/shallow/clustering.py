"""What `kmeans` and `gmm` share: how many clusters the data allows, and where they start."""

from typing import Any

from ehrflow_core import Context, Floats, Ints, fit_size

_FEWEST_PER_CLUSTER = 5


def cluster_count(plugin: Any, flag: str, rows: int, context: Context) -> int:
    return fit_size(plugin, flag, max(1, rows // _FEWEST_PER_CLUSTER), context)


def rough_clusters(points: Floats, count: int, context: Context) -> Ints:
    """Each point's cluster, by a few passes of mini-batch k-means. A cluster may be empty."""
    from sklearn.cluster import MiniBatchKMeans

    # No stop on the inertia, whose last digits depend on the number of threads.
    search = MiniBatchKMeans(
        count, max_iter=3, max_no_improvement=None, n_init=1, random_state=context.draw_seed("clusters")
    )
    clusters: Ints = search.fit_predict(points)
    return clusters
