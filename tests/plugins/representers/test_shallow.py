import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from ehrflow_core import Context, Features, OptionError, dense, one_core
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
def test_pca_equals_scikit_learn(width):
    features, _ = three_groups(300, width)
    expected = PCA(2, svd_solver="full").fit_transform(dense(features.matrix))
    np.testing.assert_allclose(
        Pca(components=2).fit(features, Context()).transform(features).matrix, expected, atol=1e-3
    )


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
    features, _ = three_groups(9000, 50)
    fitted = plugin.fit(features, Context())
    whole = fitted.transform(features).matrix
    np.testing.assert_array_equal(plugin.fit(features, Context(jobs=2)).transform(features).matrix, whole)
    np.testing.assert_allclose(fitted.transform(features.take(np.array([8999, 3]))).matrix, whole[[8999, 3]], atol=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("plugin", [Pca(), Ica(), KMeans(), Gmm()])
@pytest.mark.parametrize("matrix", [np.ones((1, 3)), sparse.csr_array((12, 3)), np.eye(10, 40)])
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
