"""Every predictor of binary labels learns the risks that the censoring weights stand for."""

import numpy as np
import pytest
from scipy.special import expit

from ehrflow_core import Context, EventSequences, EventVectors, Features, Labels
from ehrflow_plugins.predictors.linear.lr import Lr
from ehrflow_plugins.predictors.linear.svm import Svm
from ehrflow_plugins.predictors.scikit_learn import Sklearn
from ehrflow_plugins.predictors.similarity.cf import Cf
from ehrflow_plugins.predictors.similarity.pdps import Pdps
from ehrflow_plugins.predictors.trees.rf import RandomForest
from ehrflow_plugins.predictors.trees.tree import Tree


def features_of(histories):
    """Each row's tokens, oldest first, out of two."""
    rows, length = histories.shape
    vectors = EventVectors(("a", "b"), ("a", "b"), np.eye(2, dtype=np.float32), np.ones(2, int))
    position = np.tile(np.arange(length, dtype=np.float32)[::-1] / length, rows)
    sequences = EventSequences(np.arange(rows + 1) * length, histories.ravel(), position, position)
    return Features(vectors.vectors[histories].mean(axis=1), ("a", "b"), vectors=vectors, sequences=sequences)


def labels_of(values, weights):
    return Labels(
        values=values[:, None],
        eligible=np.ones((len(values), 1), bool),
        present=np.zeros((len(values), 1), bool),
        patients=np.arange(len(values)),
        extra=np.zeros(len(values), bool),
        diseases=("illness",),
        grouping="exact",
        codes=(("b",),),
        weights=weights[:, None].astype(np.float32),
    )


@pytest.mark.parametrize(
    ("predictor", "as_risk"),
    [
        (Lr(), expit),
        (Svm(), lambda margins: (margins + 1) / 2),
        (Tree(), np.asarray),
        (RandomForest(), np.asarray),
        (Cf(), np.asarray),
        (Sklearn(estimator="DecisionTreeClassifier"), expit),
        (Sklearn(estimator="make_pipeline(StandardScaler(), LogisticRegression())"), expit),
        (Sklearn(estimator="GridSearchCV(LogisticRegression(), {'alpha': [0.5, 1]}, cv=2)"), expit),
    ],
)
def test_risks_are_the_weighted_shares(predictor, as_risk):
    # A quarter of each group is positive. Weighted, it is 1 in 7 of the first and 1 in 2 of the second.
    groups, values = np.arange(1600) % 2, np.arange(1600) % 8 < 2
    labels = labels_of(values, np.array([[2, 1], [1, 3]])[groups, values.astype(int)])
    features = features_of(groups[:, None])
    fitted = predictor.fit(features, labels, Context())
    assert as_risk(fitted.predict(features)[:2, 0]) == pytest.approx([1 / 7, 1 / 2], abs=0.025)


def test_the_decay_is_chosen_by_the_weighted_auc():
    histories = np.random.default_rng(0).integers(2, size=(600, 3))
    by_latest = np.arange(600) % 2 == 0
    values = np.where(by_latest, histories[:, -1], histories[:, 0]) == 1
    rates = [
        Pdps().fit(features_of(histories), labels_of(values, np.where(heavy, 50, 1)), Context()).decay.rates[0]
        for heavy in (by_latest, ~by_latest)
    ]
    assert rates[0] > rates[1] == 0
