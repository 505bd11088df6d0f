import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from ehrflow_core import Context, Features, Labels
from ehrflow_core.metrics import mean_auc
from ehrflow_plugins.predictors.linear.lr import Lr
from ehrflow_plugins.predictors.linear.solver import Design, SquaredHinge, column_scales, solve
from ehrflow_plugins.predictors.linear.svm import Svm


def labels_of(values, eligible=None):
    eligible = np.ones_like(values) if eligible is None else eligible
    return Labels(
        values=values & eligible,
        eligible=eligible,
        present=~eligible,
        patients=np.arange(len(values)),
        extra=np.zeros(len(values), bool),
        diseases=tuple(map(str, range(values.shape[1]))),
        grouping="exact",
    )


def features_of(matrix):
    return Features(matrix, tuple(map(str, range(matrix.shape[1]))))


def problem(rows=600, columns=30, diseases=4, signal=1.0, seed=0):
    rng = np.random.default_rng(seed)
    matrix = ((rng.random((rows, columns)) < 0.1) * rng.lognormal(size=(rows, columns))).astype(np.float32)
    odds = signal * matrix @ rng.normal(size=(columns, diseases)) - 2
    return matrix, labels_of(rng.logistic(size=odds.shape) < odds, rng.random(odds.shape) < 0.8)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("c", [0.01, 1, 100])
def test_logistic_solver_agrees_with_scikit_learn(store, c):
    matrix, labels = problem()
    design = Design.of(store(matrix), np.ones(matrix.shape[1]))
    model = solve(design, labels.values, labels.eligible, 1 / c, Context(), tolerance=1e-5)
    for disease, rows in enumerate(labels.eligible.T):
        peer = LogisticRegression(alpha=1 / c, solver="newton-cholesky", tol=1e-10)
        peer.fit(matrix[rows].astype(float), labels.values[rows, disease])
        np.testing.assert_allclose(model.weights[:, disease], peer.coef_[0], atol=5e-3)
        np.testing.assert_allclose(model.intercepts[disease], peer.intercept_[0], atol=5e-3)


def test_hinge_solver_agrees_with_scikit_learn():
    matrix, labels = problem()
    design = Design.of(sparse.csr_array(matrix), np.ones(matrix.shape[1]))
    model = solve(design, labels.values, labels.eligible, 10.0, Context(), loss=SquaredHinge(), tolerance=1e-5)
    for disease, rows in enumerate(labels.eligible.T):
        # A large scaling all but frees liblinear's intercept from the penalty.
        peer = LinearSVC(C=0.1, dual=False, intercept_scaling=100, tol=1e-10)
        peer.fit(matrix[rows].astype(float), labels.values[rows, disease])
        np.testing.assert_allclose(model.margins(matrix)[:, disease], peer.decision_function(matrix), atol=0.02)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_a_column_of_zeros_and_ones_keeps_its_scale_however_rare(store):
    matrix = (np.arange(1000)[:, None] < [0, 1, 500, 999, 1000]).astype(np.float32)
    np.testing.assert_allclose(column_scales(store(matrix)), 1)


def test_units_offsets_and_storage_do_not_change_the_scores():
    matrix, labels = problem()
    units = np.logspace(-6, 6, matrix.shape[1], dtype=np.float32)
    forms = map(features_of, (matrix, sparse.csr_array(matrix * units), (matrix + 50) * units))
    plain, *others = (Lr().fit(features, labels, Context()).predict(features) for features in forms)
    for other in others:
        np.testing.assert_allclose(other, plain, atol=0.05)


@pytest.mark.parametrize("signal", [0.0, 0.1, 2.0])
def test_the_chosen_penalty_is_near_the_best_on_new_patients(signal):
    matrix, labels = problem(rows=4000, columns=80, signal=signal)
    train, test = np.split(np.arange(4000), [800])

    def loss(predictor):
        margins = predictor.fit(features_of(matrix[train]), labels.take(train), Context()).predict(features_of(matrix))
        return np.logaddexp(0, np.where(labels.values, -margins, margins))[test][labels.eligible[test]].mean()

    assert loss(Lr()) < 1.04 * min(loss(Lr(c=c)) for c in np.logspace(-4, 3, 8))


@pytest.mark.parametrize("predictor", [Lr(), Lr(c=100), Svm(c=100), Lr(c=100, balance=0.3)])
def test_held_out_scores_have_not_seen_the_patient(predictor):
    matrix, labels = problem(rows=300, columns=400, signal=0)
    twice = np.tile(np.arange(300), 2)
    features, labels = features_of(matrix[twice]), labels.take(twice)
    fitted, held_out = predictor.fit_held_out(features, labels, Context())
    assert mean_auc(fitted.predict(features), labels.values, labels.eligible) > 0.9
    assert mean_auc(held_out, labels.values, labels.eligible) < 0.6
    np.testing.assert_array_equal(
        fitted.predict(features), predictor.fit(features, labels, Context()).predict(features)
    )


def test_ineligible_rows_teach_nothing():
    matrix, labels = problem(diseases=1)
    scrambled = matrix.copy()
    scrambled[~labels.eligible[:, 0]] = matrix[~labels.eligible[:, 0]][::-1]
    first, second = (Lr(c=1).fit(features_of(rows), labels, Context()) for rows in (matrix, scrambled))
    np.testing.assert_allclose(first.model.weights, second.model.weights, atol=1e-3)


def test_jobs_do_not_change_the_result():
    matrix, labels = problem(rows=200, diseases=50)
    one, two = (Lr().fit(features_of(matrix), labels, Context(jobs=jobs)) for jobs in (1, 2))
    np.testing.assert_array_equal(one.model.weights, two.model.weights)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("predictor", [Lr(), Svm(), Lr(c=1e12), Svm(c=1e12)])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("rows", "columns"), [(0, 3), (1, 3), (10, 0), (10, 50)])
def test_tiny_data_and_diseases_with_one_class_get_finite_scores(predictor, store, rows, columns):
    matrix, _ = problem(rows, columns)
    values = np.arange(rows)[:, None] < [0, 1, 5, 10, 5]
    labels = labels_of(values, np.ones_like(values) & [True, True, True, True, False])
    features = features_of(store(matrix))
    scores = predictor.fit(features, labels, Context()).predict(features)
    assert scores.shape == (rows, 5)
    assert np.isfinite(scores).all()
    assert len(np.unique(scores[:, 0])) <= 1


def test_a_disease_is_fitted_alike_whatever_others_come_with_it():
    matrix, labels = problem()
    alone = labels_of(labels.values[:, :1], labels.eligible[:, :1])
    together, apart = (Lr(c=1).fit(features_of(matrix), part, Context()) for part in (labels, alone))
    np.testing.assert_allclose(together.model.weights[:, :1], apart.model.weights, atol=1e-3)
