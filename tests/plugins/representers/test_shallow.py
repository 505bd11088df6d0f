import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score

from ehrflow_core import Context, DataError, Features, OptionError, dense, one_core
from ehrflow_plugins.representers.shallow.gmm import Gmm
from ehrflow_plugins.representers.shallow.ica import Ica
from ehrflow_plugins.representers.shallow.kmeans import KMeans
from ehrflow_plugins.representers.shallow.pca import Pca


@pytest.fixture(autouse=True, scope="module")
def _one_core():
    with one_core():
        yield


def features_of(matrix):
    return Features(matrix.astype(np.float32), tuple(map(str, range(matrix.shape[1]))))


def three_groups(rows, width):
    rng = np.random.default_rng(0)
    groups = rng.choice(3, rows, p=[0.5, 0.3, 0.2])
    chances = np.where(np.arange(width) // 15 == groups[:, None], 0.8, 0.01)
    return features_of(sparse.csr_array(rng.random(chances.shape) < chances)), groups


@pytest.mark.parametrize("width", [60, 1100])
def test_pca_equals_the_singular_vectors_of_the_centred_matrix(width):
    features, _ = three_groups(300, width)
    left, lengths, _ = np.linalg.svd(dense(features.matrix) - dense(features.matrix).mean(axis=0))
    found = Pca(components=2).fit(features, Context()).transform(features).matrix
    np.testing.assert_allclose(found * np.sign(found[0] * left[0, :2]), left[:, :2] * lengths[:2], atol=0.02)


def test_ica_recovers_mixed_sources_and_leaves_out_axes_without_variance():
    rng = np.random.default_rng(0)
    sources = np.column_stack([rng.laplace(size=3000), rng.random(3000), rng.exponential(size=3000)])
    features = features_of(sources @ rng.normal(size=(3, 8)))
    found = Ica().fit(features, Context()).transform(features).matrix
    assert found.shape == sources.shape
    assert (np.abs(np.corrcoef(sources.T, found.T)[:3, 3:]).max(axis=1) > 0.99).all()


def test_kmeans_gives_distances_to_the_means_of_the_groups():
    features, groups = three_groups(400, 1100)
    distances, rows = KMeans(clusters=3).fit(features, Context()).transform(features).matrix, dense(features.matrix)
    nearest = distances.argmin(axis=1)
    assert adjusted_rand_score(groups, nearest) == 1
    np.testing.assert_allclose(distances, cdist(rows, [rows[nearest == k].mean(axis=0) for k in range(3)]), atol=1e-3)


def test_gmm_learns_full_covariances_and_gives_their_posteriors():
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=1000)
    along, across = rng.normal(size=1000), rng.normal(size=1000) / 10
    features = features_of(np.column_stack([along + 5 * groups, along * (2 * groups - 1) + across + 3 * groups]))
    fitted = Gmm(components=2, ridge=1e-4).fit(features, Context())
    points, posteriors = fitted.projection(features.matrix), fitted.transform(features).matrix
    gaussians = zip(fitted.means, fitted.covariances, strict=True)
    densities = np.column_stack([multivariate_normal(*gaussian).logpdf(points) for gaussian in gaussians])
    np.testing.assert_allclose(posteriors, softmax(densities + np.log(fitted.weights), axis=1), atol=1e-5)
    assert adjusted_rand_score(groups, posteriors.argmax(axis=1)) > 0.98
    assert (np.linalg.cond(fitted.covariances) > 100).all()


@pytest.mark.parametrize("plugin", [Pca(components=4), Ica(components=4), KMeans(clusters=4), Gmm(components=4)])
def test_jobs_and_other_rows_change_nothing(plugin):
    features, _ = three_groups(4500, 50)
    fitted = plugin.fit(features, Context())
    whole = fitted.transform(features).matrix
    np.testing.assert_array_equal(plugin.fit(features, Context(jobs=2)).transform(features).matrix, whole)
    np.testing.assert_allclose(fitted.transform(features.take(np.array([4499, 3]))).matrix, whole[[4499, 3]], atol=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("plugin", [Pca(), Ica(), KMeans(), Gmm()])
@pytest.mark.parametrize("matrix", [np.ones((5, 3)), sparse.csr_array((12, 1100)), np.eye(10, 40)])
def test_default_sizes_shrink_to_tiny_and_constant_data(plugin, matrix):
    features = features_of(matrix)
    fitted = plugin.fit(features, Context())
    found = fitted.transform(features)
    assert np.isfinite(found.matrix).all()
    assert found.matrix.dtype == np.float32
    assert fitted.transform(features.take(np.arange(0))).matrix.shape == (0, len(found.names))


@pytest.mark.parametrize("plugin", [Pca(components=50), Ica(components=50), KMeans(clusters=50), Gmm(components=50)])
def test_a_chosen_size_that_cannot_fit_is_refused(plugin):
    with pytest.raises(OptionError, match="is 50; this data allows at most"):
        plugin.fit(features_of(np.eye(20)), Context())


@pytest.mark.parametrize("plugin", [KMeans(), Gmm()])
def test_no_centre_is_a_patient_who_is_like_nobody(plugin):
    matrix = dense(three_groups(200, 60)[0].matrix)
    matrix[:4, 50:54] = 100 * np.eye(4)
    features = features_of(matrix)
    fitted = plugin.fit(features, Context())
    centres = (
        fitted.centroids.T if isinstance(plugin, KMeans) else fitted.means @ np.linalg.pinv(fitted.projection.axes)
    )
    assert len(centres) > 3
    assert centres[:, 50:54].max() <= 100 / 5
    with pytest.raises(DataError, match="needs 5 patients"):
        plugin.fit(features.take(np.arange(4)), Context())


@pytest.mark.parametrize("plugin", [Pca(), Ica()])
def test_one_patient_has_no_variance(plugin):
    features = features_of(np.ones((1, 3)))
    assert not plugin.fit(features, Context()).transform(features).matrix.any()
