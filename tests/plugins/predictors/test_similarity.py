"""Each predictor on event vectors against a naive loop over its formula."""

import math
from itertools import pairwise

import numpy as np
import pytest
from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier

from ehrflow_core import Context, EventSequences, EventVectors, Features, Labels, OptionError, Progress, offsets_of
from ehrflow_core.metrics import mean_auc
from ehrflow_plugins.predictors.linear.lr import Lr
from ehrflow_plugins.predictors.linear.svm import Svm
from ehrflow_plugins.predictors.similarity.cf import Cf
from ehrflow_plugins.predictors.similarity.pdes import Pdes
from ehrflow_plugins.predictors.similarity.pdps import Pdps
from ehrflow_plugins.predictors.trees.tree import Tree
from ehrflow_plugins.representers.event2vec.balancing import balanced_rows
from ehrflow_plugins.representers.event2vec.vectors import unit_rows

KEYS = ("diagnosis:ICD9CM:4280", "diagnosis:ICD9CM:42822", "diagnosis:ICD9CM:5849", "lab:local:428", "medication:x:y")
DISEASES = ("428", "584", "250")
CODES_OF = ([0, 1], [2], [4])
ALL = (Pdps, Pdes, Cf, Lr, Svm, Tree)


class Notices(Progress):
    def __init__(self):
        self.seen = []

    def notice(self, message, about=None):
        self.seen.append(message)


def random_vectors(rng):
    vectors = rng.normal(size=(len(KEYS), 4)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return EventVectors(KEYS, KEYS, vectors, rng.integers(1, 50, len(KEYS)))


def features_of(histories, vectors):
    """A history is a list of (days before the cutoff, token)."""
    histories = [sorted(history, reverse=True) for history in histories]
    rows = [
        (token, sum(other < days for other, _ in history) / len(history), days)
        for history in histories
        for days, token in history
    ]
    tokens, position, days = np.array(rows, np.float32).reshape(-1, 3).T
    sequences = EventSequences(offsets_of(np.array(list(map(len, histories)), int)), tokens.astype(int), position, days)
    means = np.zeros((len(histories), vectors.vectors.shape[1]), np.float32)
    for mean, history in zip(means, histories, strict=True):
        mean += sum(vectors.vectors[token] for _, token in history) / max(len(history), 1)
    return Features(means, tuple(map(str, range(means.shape[1]))), vectors=vectors, sequences=sequences)


def labels_of(values, eligible=None, patients=None):
    eligible = np.ones_like(values) if eligible is None else eligible
    return Labels(
        values=values & eligible,
        eligible=eligible,
        present=~eligible,
        patients=np.arange(len(values)) if patients is None else patients,
        extra=np.zeros(len(values), bool),
        diseases=DISEASES,
        grouping="category",
        codes=tuple(tuple(KEYS[code] for code in codes) for codes in CODES_OF),
    )


def weighted(history, decay, decay_by):
    for days, token in history:
        later = sum(other < days for other, _ in history) / len(history)
        years = (days - min(other for other, _ in history)) / 365.25
        yield math.exp(-decay * (later if decay_by == "position" else years)), token


def cosine(a, b):
    return a @ b / (np.linalg.norm(a) * np.linalg.norm(b)) if a.any() and b.any() else 0.0


def profile(history, vectors, options):
    return sum((weight * vectors.vectors[token] for weight, token in weighted(history, **options)), np.zeros(4))


def disease_vector(vectors, disease):
    return sum((vectors.frequencies[code] * vectors.vectors[code] for code in CODES_OF[disease]), np.zeros(4))


def naive_cf(case, neighbours, labels):
    cosines = [cosine(case, neighbour) for neighbour in neighbours]
    weights = np.array([max(0, value - np.mean(cosines)) for value in cosines])
    usual = labels.values.sum(axis=0) / np.maximum(labels.eligible.sum(axis=0), 1)
    return (weights @ labels.values + 1e-3 * usual) / (weights @ labels.eligible + 1e-3)


@st.composite
def studies(draw):
    event = st.tuples(st.sampled_from([0, 1, 30, 400, 9000]), st.integers(0, len(KEYS) - 1))
    histories = draw(st.lists(st.lists(event, max_size=8), min_size=1, max_size=12))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    shape = len(histories), len(DISEASES)
    labels = labels_of(rng.random(shape) < 0.4, rng.random(shape) < 0.8, rng.integers(8, size=len(histories)))
    options = {"decay": draw(st.floats(0, 20)), "decay_by": draw(st.sampled_from(["position", "time"]))}
    return histories, random_vectors(rng), labels, options


def scores_of(predictor, features, labels):
    return predictor.fit(features, labels, Context()).predict(features)


@given(studies(), st.booleans(), st.floats(0, 1))
def test_pdps_equals_its_formula(study, clip, length_weight):
    histories, vectors, labels, options = study
    cosines = [[cosine(profile(h, vectors, options), disease_vector(vectors, d)) for d in range(3)] for h in histories]
    expected = np.maximum(cosines, 0 if clip else -2) + length_weight * np.log([[1 + len(h)] for h in histories])
    plugin = Pdps(clip=clip, length_weight=length_weight, **options)
    np.testing.assert_allclose(scores_of(plugin, features_of(histories, vectors), labels), expected, atol=1e-5)


@given(studies())
def test_pdes_equals_its_formula(study):
    histories, vectors, labels, options = study
    expected = np.zeros((len(histories), 3))
    for case, disease in np.ndindex(expected.shape):
        events = list(weighted(histories[case], **options))
        for weight, token in events:
            similarity = max(0, cosine(vectors.vectors[token], disease_vector(vectors, disease)))
            expected[case, disease] += weight * similarity / sum(weight for weight, _ in events)
    plugin = Pdes(length_weight=0, **options)
    np.testing.assert_allclose(scores_of(plugin, features_of(histories, vectors), labels), expected, atol=1e-5)


@given(studies())
def test_cf_equals_its_formula(study):
    histories, vectors, labels, options = study
    profiles = [profile(history, vectors, options) for history in histories]
    expected = [naive_cf(case, profiles, labels) for case in profiles]
    np.testing.assert_allclose(scores_of(Cf(**options), features_of(histories, vectors), labels), expected, atol=1e-3)


def test_cf_is_the_same_across_its_blocks():
    features, labels = recent_and_old(2600)
    scores = scores_of(Cf(decay=0), features, labels)
    tokens, offsets = features.sequences.tokens, features.sequences.offsets
    profiles = np.array([features.vectors.vectors[tokens[a:b]].sum(axis=0) for a, b in pairwise(offsets)])
    for case in (0, 255, 256, 2599):
        np.testing.assert_allclose(scores[case], naive_cf(profiles[case], profiles, labels), atol=1e-4)


@pytest.mark.parametrize("predictor", [Cf(decay=0), Tree(decay=0, leaves=200, min_leaf=1), Pdps(decay=0)])
@pytest.mark.parametrize("alike", [False, True])
def test_held_out_scores_of_random_outcomes_are_neither_good_nor_bad(predictor, alike):
    rng = np.random.default_rng(0)
    vectors = EventVectors(*[tuple(map(str, range(300)))] * 2, np.eye(300, dtype=np.float32), np.ones(300, int))
    if alike:
        # A common direction, which each event has to its own degree: every patient then has the same neighbours.
        vectors = evolve(vectors, vectors=unit_rows(vectors.vectors + rng.uniform(0.1, 1, (300, 1)).astype("f")))
    twice = np.tile(np.arange(300), 2)
    features = features_of([[(0, patient)] for patient in twice], vectors)
    labels = labels_of(rng.random((300, 3)) < 0.3).take(twice)
    held_out = predictor.fit_held_out(features, labels, Context())[1]
    assert mean_auc(held_out, labels.values, labels.eligible) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("predictor", [Lr, Svm])
@given(studies())
def test_linear_models_see_the_decayed_sum_of_one_hot_vectors(predictor, study):
    histories, vectors, labels, options = study
    matrix = np.zeros((len(histories), len(KEYS)), np.float32)
    for row, history in zip(matrix, histories, strict=True):
        for weight, token in weighted(history, **options):
            row[token] += weight
    features = features_of(histories, vectors)
    fitted = predictor(c=1, **options).fit(features, labels, Context())
    expected = matrix @ fitted.model.weights + fitted.model.intercepts
    np.testing.assert_allclose(fitted.predict(features), expected, atol=1e-3)


@settings(max_examples=8)
@given(st.integers(0, 1000))
def test_tree_ranks_as_scikit_learn_does(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(300, 3)).astype(np.float32)
    labels = labels_of(matrix + rng.normal(size=matrix.shape) > 1, rng.random(matrix.shape) < 0.8)
    scores = scores_of(Tree(leaves=4), Features(matrix, tuple("abc")), labels)
    for disease, rows in enumerate(labels.eligible.T):
        values, ties = labels.values[rows, disease], Context().draw_seed("tree", DISEASES[disease])
        peer = DecisionTreeClassifier(max_leaf_nodes=4, min_samples_leaf=20, class_weight="balanced", random_state=ties)
        leaves = peer.fit(matrix[rows], values).apply(matrix[rows])
        for leaf in np.unique(leaves):
            expected = (values[leaves == leaf].sum() + 0.5) / ((leaves == leaf).sum() + 0.5 / values.mean())
            np.testing.assert_allclose(scores[rows, disease][leaves == leaf], expected, rtol=1e-4)


def recent_and_old(cases):
    """Disease 0 follows its codes only if they came last; disease 1 follows its code however long ago."""
    rng = np.random.default_rng(0)
    tokens = rng.integers(len(KEYS), size=(cases, 6))
    histories = [[(100 * age, token) for age, token in enumerate(row)] for row in tokens]
    values = np.column_stack([tokens[:, 0] < 2, (tokens == 2).sum(axis=1) > 1, np.zeros(cases, bool)])
    return features_of(histories, evolve(random_vectors(rng), vectors=np.eye(4, dtype=np.float32)[[0, 0, 1, 2, 3]])), (
        labels_of(values)
    )


@pytest.mark.parametrize("predictor", ALL)
@pytest.mark.parametrize("decay_by", ["position", "time"])
def test_decay_is_chosen_for_each_disease(predictor, decay_by):
    features, labels = recent_and_old(600)
    fitted = predictor(decay_per_disease=True, decay_by=decay_by).fit(features, labels, Context())
    recent, old, _ = fitted.decay.rates
    assert old == 0
    assert recent >= 3
    for disease in (0, 1):
        alone = scores_of(predictor(decay=fitted.decay.rates[disease], decay_by=decay_by), features, labels)
        assert np.corrcoef(fitted.predict(features)[:, disease], alone[:, disease])[0, 1] > 0.99


@pytest.mark.parametrize("predictor", ALL)
def test_one_decay_is_the_peak_of_the_reported_curve(predictor):
    fitted = predictor().fit(*recent_and_old(300), Context())
    curve = fitted.curves[0]
    assert curve.title == "AUC against decay"
    assert set(fitted.decay.rates) == {curve.x[np.argmax(curve.y)]}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("predictor", ALL)
@pytest.mark.parametrize("histories", [[], [[]], [[], [(0, 1)]], [[(3, 0), (0, 2)]] * 10])
def test_next_to_no_data_gives_finite_scores(predictor, histories):
    features = features_of(histories, random_vectors(np.random.default_rng(0)))
    labels = labels_of(np.arange(len(histories))[:, None] < [0, 1, 10])
    fitted = predictor().fit(features, labels, Context())
    assert np.isfinite(fitted.predict(features)).all()
    assert fitted.predict(features.take(np.arange(0))).shape == (0, 3)


@pytest.mark.parametrize("predictor", [Pdps, Pdes])
@pytest.mark.parametrize("codes", [(), (KEYS[3],), ("diagnosis:ICD9CM:042",)], ids=["death", "lab", "rare"])
def test_an_outcome_with_no_vector_learns_one_and_the_user_is_told(predictor, codes):
    features, labels = recent_and_old(300)
    labels, notices = evolve(labels, codes=(labels.codes[0], codes, ())), Notices()
    fitted, held_out = predictor(decay=0).fit_held_out(features, labels, Context(progress=notices))
    assert mean_auc(held_out[:, 1:2], labels.values[:, 1:2], labels.eligible[:, 1:2]) > 0.95
    assert not fitted.disease_vectors[2].any()
    assert "not a code" in notices.seen[0]


@pytest.mark.parametrize("predictor", [Pdps, Pdes])
@pytest.mark.parametrize("longer_is_sicker", [True, False])
def test_the_length_of_a_history_counts_only_where_it_foretells(predictor, longer_is_sicker):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 12, 300)
    histories = [list(enumerate(rng.integers(len(KEYS), size=length))) for length in lengths]
    values = np.tile((lengths[:, None] > 6) == longer_is_sicker, 3)
    fitted = predictor().fit(features_of(histories, random_vectors(rng)), labels_of(values), Context())
    assert (fitted.length_weight > 0) == longer_is_sicker


@pytest.mark.parametrize("predictor", [Lr, Svm, Tree])
def test_a_matrix_as_wide_as_the_event_vectors_is_learned_from(predictor):
    features, _ = recent_and_old(200)
    own = np.random.default_rng(1).random(features.matrix.shape) < 0.5
    features, labels = evolve(features, matrix=own.astype(np.float32)), labels_of(own[:, :3])
    assert mean_auc(scores_of(predictor(), features, labels), labels.values, labels.eligible) > 0.99


@pytest.mark.parametrize("predictor", [Pdps, Pdes, Cf])
def test_features_without_vectors_are_refused(predictor):
    features, labels = recent_and_old(20)
    with pytest.raises(OptionError, match="event2vec"):
        predictor().fit(Features(features.matrix, features.names), labels, Context())


def test_columns_joined_to_event2vec_are_learned_from():
    features, labels = recent_and_old(200)
    labels = labels_of(np.random.default_rng(1).random((200, 3)) < 0.5)
    joined = Features.join([features, Features(labels.values.astype(np.float32), tuple("xyz"))])
    np.testing.assert_array_equal(scores_of(Lr(), joined, labels) > 0, labels.values)


def test_balancing_lifts_every_disease_to_its_share_and_keeps_every_row():
    marks = np.random.default_rng(0).random((1000, 5)) < [0.3, 0.05, 0.01, 0.003, 0]
    rows = balanced_rows(marks, 0.08, Context())
    assert rows[:1000].tolist() == list(range(1000))
    assert marks[rows].mean(axis=0)[1:4] == pytest.approx(0.085, abs=0.005)


def test_balancing_that_cannot_succeed_stops_and_says_so():
    notices = Notices()
    assert len(balanced_rows(np.eye(100, dtype=bool), 0.08, Context(progress=notices))) == 500
    assert "Balancing stopped" in notices.seen[0]


def test_balancing_adds_neighbours_but_scores_only_the_rows_given():
    features, labels = recent_and_old(100)
    fitted, held_out = Cf(decay=0, balance=0.45).fit_held_out(features, labels, Context())
    assert (fitted.values.mean(axis=0)[:2] >= 0.45).all()
    assert held_out.shape == (100, 3)
