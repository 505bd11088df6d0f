from fractions import Fraction

import numpy as np
import pytest
import skops.io
from attrs import evolve
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import ehrflow
from ehrflow.testing import check_plugin
from ehrflow_core import Context, Features, Labels, ModelError, OptionError
from ehrflow_plugins.predictors.scikit_learn import Sklearn
from ehrflow_plugins.predictors.scikit_learn.fitted import FittedSklearn
from tests.builders import EFFECT, hospital

STUDY = {"rep": "counts", "pred": "sklearn", "grouping": "category", "targets": [EFFECT], "progress": False}


class OwnClassifier(GaussianNB):
    pass


def problem(rows=300, diseases=2):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(rows, diseases + 2)).astype(np.float32)
    eligible = rng.random((rows, diseases)) < 0.7
    labels = Labels(
        values=eligible & (matrix[:, :diseases] + rng.logistic(size=eligible.shape) > 1),
        eligible=eligible,
        present=~eligible,
        patients=np.arange(rows),
        extra=np.zeros(rows, bool),
        diseases=tuple(map(str, range(diseases))),
        grouping="exact",
    )
    return Features(matrix, tuple(map(str, range(diseases + 2)))), labels


def scores_of(plugin, features, labels, **context):
    return plugin.fit(features, labels, Context(**context)).predict(features)


@pytest.mark.parametrize("text", ["GaussianNB", "LinearSVC(C=0.1)"])
def test_contract(text):
    check_plugin(Sklearn(estimator=text))


def test_each_disease_gets_a_clone_fitted_to_its_eligible_cases():
    (features, labels), given = problem(), LogisticRegression(alpha=3)
    scores = scores_of(Sklearn(estimator=given), features, labels)
    assert not hasattr(given, "coef_")
    for column, rows in enumerate(labels.eligible.T):
        expected = given.fit(features.matrix[rows], labels.values[rows, column]).decision_function(features.matrix)
        assert scores[:, column] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "text", ["make_pipeline(StandardScaler(), ExtraTreeClassifier(max_depth=3))", "LinearSVC(dual=True, max_iter=40)"]
)
def test_the_seed_alone_decides_the_result(text):
    plugin, (features, labels) = Sklearn(estimator=text), problem(3000, 12)
    first = scores_of(plugin, features, labels)
    assert np.array_equal(scores_of(plugin, features, labels, jobs=4), first)
    assert not np.array_equal(scores_of(plugin, features, labels, seed=1), first)


def test_sparse_features_serve_a_classifier_that_needs_dense_ones_and_works_in_place():
    features, labels = problem()
    before, plugin = features.matrix.copy(), Sklearn(estimator=make_pipeline(StandardScaler(copy=False), GaussianNB()))
    expected = scores_of(plugin, features, labels)
    assert np.array_equal(features.matrix, before)
    assert scores_of(plugin, evolve(features, matrix=sparse.csr_array(before)), labels) == pytest.approx(expected)


def test_a_disease_too_rare_for_the_classifier_gets_its_prevalence():
    features, labels = problem()
    labels.values[np.flatnonzero(labels.values[:, 1])[1:], 1] = False
    scores = scores_of(Sklearn(estimator="QuadraticDiscriminantAnalysis"), features, labels)
    assert scores[:, 0].std() > 0.05
    assert expit(scores[:, 1]) == pytest.approx(1.5 / (labels.eligible[:, 1].sum() + 1))


def test_an_object_its_text_and_a_name_with_settings_are_one_classifier():
    features, labels = problem()
    search = Sklearn(estimator=GridSearchCV(LogisticRegression(), {"alpha": np.logspace(-3, 0, 2)}, cv=2))
    assert search.estimator == "GridSearchCV(cv=2, estimator=LogisticRegression(), param_grid={'alpha': [0.001, 1.0]})"
    for pair in (
        (search, Sklearn(estimator=str(search.estimator))),
        (Sklearn(classifier="RidgeClassifier", settings="alpha=90"), Sklearn(estimator="RidgeClassifier(alpha=90)")),
    ):
        np.testing.assert_allclose(*(scores_of(plugin, features, labels) for plugin in pair), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": "Logisticregression"}, "did you mean LogisticRegression"),
        ({"estimator": "SVC(C=1"}, "never closed"),
        ({"estimator": "SVC(depth=1)"}, "depth"),
        ({"estimator": "SVC(C=len('a'))"}, "no estimator len"),
        ({"estimator": "SVC().fit"}, "neither a scikit-learn class nor a plain value"),
        ({"estimator": "make_pipeline(SVC(), memory='cache')"}, "on disk"),
        ({"estimator": StandardScaler()}, "not a classifier"),
        ({"estimator": LogisticRegression}, "instance"),
        ({"settings": "depth=3"}, "--sklearn.settings"),
        ({"estimator": "SVC(C=-1)"}, "'C' parameter"),
        ({"estimator": "VotingClassifier([('a', GaussianNB())])"}, "gives no scores"),
    ],
)
def test_a_wrong_classifier_is_refused_with_the_cause(options, message):
    with pytest.raises(OptionError, match=message):
        Sklearn(**options).fit(*problem(), Context())


def test_a_saved_model_gives_the_same_risks(tmp_path):
    records = ehrflow.load(hospital(), progress=False)
    estimator = make_pipeline(StandardScaler(), LogisticRegression(alpha=100))
    model = ehrflow.fit(records, sklearn={"estimator": estimator}, out=tmp_path / "model", **STUDY)
    opened = ehrflow.load_model(tmp_path / "model")
    assert opened.predict(records, progress=False).equals(model.predict(records, progress=False))


@pytest.mark.parametrize(
    "estimator",
    [
        OwnClassifier(),
        make_pipeline(FunctionTransformer(lambda matrix: matrix), GaussianNB()),
        "KNeighborsClassifier(algorithm='ball_tree')",
    ],
)
def test_what_cannot_be_saved_is_refused_before_any_data_is_read(estimator, tmp_path):
    with pytest.raises(ModelError, match="cannot be saved"):
        ehrflow.fit(tmp_path / "absent", sklearn={"estimator": estimator}, out=tmp_path / "model", **STUDY)


def test_a_saved_model_cannot_name_other_classes():
    with pytest.raises(TypeError, match="Untrusted"):
        FittedSklearn.from_state({"models": skops.io.dumps([Fraction])})
