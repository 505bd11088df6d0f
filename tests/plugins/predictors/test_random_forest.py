import numpy as np
import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeRegressor

from ehrflow_core import Context, Features, Labels, ModelError
from ehrflow_plugins.predictors.trees.forests import Forest, Forests
from ehrflow_plugins.predictors.trees.rf import RandomForest
from ehrflow_plugins.predictors.trees.splits import Splits


def features_of(matrix):
    return Features(matrix.astype(np.float32), tuple(map(str, range(matrix.shape[1]))))


def labels_of(values, eligible=True, patients=None):
    return Labels(
        values=values & eligible,
        eligible=np.broadcast_to(eligible, values.shape),
        present=np.zeros_like(values),
        patients=np.arange(len(values)) if patients is None else patients,
        extra=np.zeros(len(values), bool),
        diseases=tuple(map(str, range(values.shape[1]))),
        grouping="exact",
    )


def study(rows, seed=0):
    """Half-empty signed features. One disease needs two of them together; the other, a high value of one."""
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(rows, 12)) * (rng.random((rows, 12)) < 0.5)
    risks = np.column_stack([matrix[:, 0] * matrix[:, 1] < 0, matrix[:, 2] > 1]) * 0.3 + 0.01
    return matrix.astype(np.float32), rng.random(risks.shape) < risks


@given(st.integers(0, 1000), st.integers(0, 140), st.sampled_from([0, 1, 4, 9, 255]), st.booleans())
def test_scores_equal_a_walk_down_each_tree(seed, rows, steps, is_sparse):
    rng = np.random.default_rng(seed)
    matrix = rng.integers(-2, 3, (rows, 3)).astype(np.float32)
    splits = Splits(rng.integers(3, size=9), rng.integers(-2, 3, 9).astype(np.float32))
    split = rng.integers(np.arange(2, steps + 2)[:, None], size=(steps, 3))
    forest = Forest(split, rng.integers(9, size=(steps, 3)), rng.random((steps + 1, 3), np.float32))
    leaves = np.zeros((rows, 3), int)
    for step, asked in enumerate(forest.asked):
        leaves[(leaves == split[step]) & (matrix[:, splits.columns[asked]] > splits.thresholds[asked])] = step + 1
    votes, given_matrix = forest.values[leaves, np.arange(3)], sparse.csr_array(matrix) if is_sparse else matrix
    np.testing.assert_allclose(Forests.compact(splits, [forest]).means(given_matrix)[:, 0], votes.mean(1), rtol=1e-5)
    some = forest.mean(splits.goes_right(given_matrix), rows, np.repeat([[True], [False], [True]], rows, axis=1))
    np.testing.assert_allclose(some, votes[:, [0, 2]].mean(axis=1), rtol=1e-5)


def test_a_tree_of_scikit_learn_predicts_the_same_here():
    (matrix, values), (unseen, _) = study(600), study(5000, seed=1)
    tree = DecisionTreeRegressor(random_state=0).fit(matrix, values[:, 0] + matrix[:, 3])
    forests = Forests.of_single_trees([(None, np.array([0.25])), (tree.tree_, tree.tree_.value.ravel())])
    np.testing.assert_allclose(forests.means(unseen).T, [np.full(5000, 0.25), tree.predict(unseen)], rtol=1e-6)


def test_it_ranks_as_well_as_scikit_learn_and_gives_risks_near_the_prevalence():
    (matrix, values), (unseen, outcomes) = study(2000), study(5000, seed=1)
    fitted, held_out = RandomForest().fit_held_out(features_of(matrix), labels_of(values), Context())
    risks = fitted.predict(features_of(unseen))
    peers = [RandomForestClassifier(random_state=0).fit(matrix, column) for column in values.T]
    theirs = roc_auc_score(outcomes, np.column_stack([peer.predict_proba(unseen)[:, 1] for peer in peers]))
    assert roc_auc_score(outcomes, risks) > theirs - 0.01
    assert roc_auc_score(values, held_out) == pytest.approx(roc_auc_score(outcomes, risks), abs=0.04)
    np.testing.assert_allclose(risks.mean(axis=0), outcomes.mean(axis=0), rtol=0.4)


def test_one_telling_code_is_found_among_thousands():
    matrix = sparse.random_array((3000, 4000), density=0.005, format="csr", rng=0)
    exposed = np.random.default_rng(0).random((3000, 1)) < 0.05
    features = features_of(sparse.hstack([matrix, sparse.csr_array(exposed)], format="csr"))
    assert roc_auc_score(exposed, RandomForest().fit_held_out(features, labels_of(exposed), Context())[1]) > 0.99


def test_out_of_bag_scores_cannot_recognise_a_repeated_patient():
    rng, patients = np.random.default_rng(0), np.repeat(np.arange(300), 4)
    features, values = features_of(rng.normal(size=(300, 20))[patients]), (rng.random((300, 6)) < 0.2)[patients]
    together, apart = (
        roc_auc_score(values, RandomForest().fit_held_out(features, labels_of(values, patients=ids), Context())[1])
        for ids in (patients, None)
    )
    assert together == pytest.approx(0.5, abs=0.05)
    assert apart > 0.8


def test_pairs_that_are_not_eligible_are_not_negatives():
    matrix = np.repeat([[0.0], [1.0], [1.0]], 100, axis=0)
    values, eligible = np.arange(300)[:, None] >= 100, np.arange(300)[:, None] < 110
    fitted = RandomForest().fit(features_of(matrix), labels_of(values, eligible), Context())
    assert fitted.odds == pytest.approx(0.1, abs=0.01)
    assert fitted.predict(features_of(matrix[-1:])) > 0.3


def test_jobs_sparsity_and_held_out_scoring_change_nothing():
    matrix, values = study(500)
    forest, labels, features = RandomForest(trees=10), labels_of(values), features_of(matrix)
    expected, thin = forest.fit(features, labels, Context()).predict(features), features_of(sparse.csr_array(matrix))
    np.testing.assert_array_equal(forest.fit_held_out(thin, labels, Context(jobs=2))[0].predict(thin), expected)
    assert (forest.fit(features, labels, Context(seed=1)).predict(features) != expected).any()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("matrix", [np.zeros((10, 2)), np.eye(10), sparse.csr_array((10, 2))])
def test_diseases_with_one_class_or_one_positive_get_finite_risks(matrix):
    features, values = features_of(matrix), np.arange(10)[:, None] < [0, 1, 10, 5]
    labels = labels_of(values, np.array([True, True, True, False]))
    fitted, held_out = RandomForest(trees=3).fit_held_out(features, labels, Context())
    risks = fitted.predict(features)
    assert ((risks > 0) & (risks < 1)).all()
    assert risks[0, 0] < 0.1 < 0.9 < risks[0, 2]
    assert np.isnan(held_out[0]).all()
    assert fitted.predict(features.take(np.arange(0))).shape == (0, 4)


def test_damaged_trees_are_refused():
    matrix, values = study(300)
    forests = RandomForest(trees=2).fit(features_of(matrix), labels_of(values), Context()).forests
    forest, splits = forests.forests[0], forests.questions
    for damage in (
        lambda: evolve(forest, split=forest.split + 2),
        lambda: evolve(forest, asked=-forest.asked - 1),
        lambda: evolve(forest, values=forest.values[1:]),
        lambda: evolve(splits, columns=splits.columns - 20),
        lambda: evolve(forests, questions=splits.take(np.arange(1))),
        lambda: forests.means(matrix[:, :1]),
    ):
        with pytest.raises(ModelError):
            damage()
