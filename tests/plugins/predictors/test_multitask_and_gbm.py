import pickle

import numpy as np
import pytest
from attrs import evolve
from scipy import sparse, special, stats
from sklearn.metrics import roc_auc_score

from ehrflow_core import Context, Features, FollowUp, Labels, OptionError, one_core
from ehrflow_plugins.predictors.hazards import Hazards
from ehrflow_plugins.predictors.linear.solver import Linear
from ehrflow_plugins.predictors.multitask import Multitask
from ehrflow_plugins.predictors.multitask._batches import Sampler
from ehrflow_plugins.predictors.multitask.families import Families
from ehrflow_plugins.predictors.multitask.model import Network, SecondLayer
from ehrflow_plugins.predictors.multitask.training_set import TrainingSet
from ehrflow_plugins.predictors.sampling import commonest_columns, sample_rows
from ehrflow_plugins.predictors.trees.gbm import Boosters, Gbm

NETWORKS = Multitask(members=2, units=16, max_steps=60, linear=False, boosting=False)
PLUGINS = {
    "networks": NETWORKS,
    "default": Multitask(members=2, units=16, max_steps=30),
    "gbm": Gbm(rounds=40, feature_share=1),
}
EACH = pytest.mark.parametrize("plugin", PLUGINS.values(), ids=PLUGINS)
CODES = [str(code) for code in range(401, 421)]


@pytest.fixture(autouse=True)
def _as_in_a_fold():
    with one_core():
        yield


def labels_of(values, **given):
    defaults = {
        "eligible": np.ones_like(values),
        "present": np.zeros_like(values),
        "patients": np.arange(len(values)),
        "extra": np.zeros(len(values), bool),
        "diseases": tuple(CODES[: values.shape[1]]),
        "codes": tuple((f"diagnosis:ICD9CM:{code}",) for code in CODES[: values.shape[1]]),
    }
    return Labels(values=values, grouping="category", **defaults | given)


def plain(rows=500, seed=0):
    """Disease 0 follows column 0, disease 1 is noise, and nobody gets disease 2."""
    rng = np.random.default_rng(seed)
    matrix = (rng.random((rows, 12)) < 0.3).astype(np.float32)
    risks = np.stack([0.05 + 0.7 * matrix[:, 0], np.full(rows, 0.3), np.zeros(rows)], axis=1)
    return Features(sparse.csr_array(matrix), tuple("abcdefghijkl")), labels_of(rng.random(risks.shape) < risks)


def coded(matrix, codes=CODES):
    origins = tuple(f"diagnosis:ICD9CM:{code}" for code in codes)
    return Features(sparse.csr_array(matrix, dtype=np.float32), origins, origins)


@EACH
@pytest.mark.parametrize("form", [lambda matrix: matrix, lambda matrix: matrix.toarray() * 1000 - 5000])
def test_learns_signal_and_not_noise_from_sparse_or_dense_columns(plugin, form):
    (features, labels), (new, truth) = plain(), plain(1000, seed=1)
    fitted, held_out = plugin.fit_held_out(evolve(features, matrix=form(features.matrix)), labels, Context())
    risks = fitted.predict(evolve(new, matrix=form(new.matrix)))
    assert roc_auc_score(truth.values[:, 0], risks[:, 0]) > 0.82
    assert risks.mean(axis=0) == pytest.approx(truth.values.mean(axis=0), abs=0.06)
    scored = ~np.isnan(held_out[:, 0])
    assert scored.mean() >= 0.5
    assert roc_auc_score(labels.values[scored, 0], held_out[scored, 0]) > 0.8
    assert roc_auc_score(labels.values[scored, 1], held_out[scored, 1]) == pytest.approx(
        0.5, abs=1.8 / scored.sum() ** 0.5
    )


@EACH
def test_one_seed_gives_one_result_whatever_the_jobs_and_the_other_rows(plugin):
    features, labels = plain(200)
    one, two = (plugin.fit(features, labels, Context(jobs=jobs)) for jobs in (1, 5))
    risks = one.predict(features)
    assert np.array_equal(risks, two.predict(features))
    assert one.predict(features.take(np.array([7]))) == pytest.approx(risks[[7]], rel=1e-4)
    assert one.predict(features.take(np.arange(0))).shape == (0, 3)


@EACH
@pytest.mark.parametrize("rows", [1, 4, 10])
def test_a_handful_of_cases(plugin, rows):
    features, labels = plain(rows)
    for matrix in (features.matrix, sparse.csr_array(features.matrix.shape, dtype=np.float32)):
        risks = plugin.fit(evolve(features, matrix=matrix), labels, Context()).predict(features)
        assert ((risks > 0) & (risks < 1)).all()


@EACH
def test_pairs_that_are_not_eligible_teach_nothing(plugin):
    features, labels = plain()
    eligible = np.ones_like(labels.eligible)
    eligible[::2, 1] = False
    fitted = plugin.fit(features, evolve(labels, eligible=eligible, values=labels.values & eligible), Context())
    assert fitted.predict(features)[:, 1].mean() == pytest.approx(0.3, abs=0.06)


@EACH
def test_no_row_of_a_patient_informs_their_own_held_out_score(plugin):
    """Each patient has a code of their own and random diseases, which their other rows give away."""
    count, rng = 150, np.random.default_rng(0)
    values, marks = rng.random((count, 20)) < 0.4, np.eye(count)
    before, after = np.hstack([np.zeros_like(values), marks]), np.hstack([values, marks])
    features = coded(np.vstack([before] * 4 + [after]), CODES + [str(code) for code in range(500, 500 + count)])
    whole = np.repeat(np.arange(5) == 4, count)[:, None]
    labels = labels_of(
        np.tile(values, (5, 1)) & ~whole,
        eligible=np.broadcast_to(~whole, (5 * count, 20)),
        present=np.tile(values, (5, 1)) & whole,
        patients=np.tile(np.arange(count), 5),
        extra=np.arange(5 * count) >= count,
    )
    _, held_out = plugin.fit_held_out(features, labels, Context())
    scored = np.flatnonzero(~np.isnan(held_out[:count, 0]))
    assert roc_auc_score(values[scored], held_out[scored]) < 0.54


def test_patients_who_make_no_case_teach_what_goes_together():
    """Each of 150 codes goes with one disease. Some are in no case, but in the other patients' timelines."""
    rng, codes = np.random.default_rng(0), CODES[:5] + [str(code) for code in range(500, 650)]

    def people(count):
        causes = rng.integers(150, size=count)
        return np.eye(5, dtype=bool)[causes % 5] & (rng.random((count, 1)) < 0.8), np.eye(150)[causes]

    (values, causes), (truth, new) = people(3000), people(500)
    unseen = ~new[:, causes[:100].any(axis=0)].any(axis=1)
    truth, new = truth[unseen], new[unseen]
    whole = np.arange(3000)[:, None] >= 100
    eligible = np.broadcast_to(~whole, values.shape)
    labels = labels_of(values & ~whole, eligible=eligible, present=values & whole, extra=whole[:, 0])
    features, tested = coded(np.hstack([values & whole, causes]), codes), coded(np.hstack([truth * 0, new]), codes)
    plugins = (
        evolve(NETWORKS, members=1, units=64, max_steps=100, other_outputs=0, fill_in=flag) for flag in (True, False)
    )
    with_them, without = (
        roc_auc_score(truth, each.fit(features, labels, Context()).predict(tested)) for each in plugins
    )
    assert with_them > without + 0.1


def test_a_hidden_diagnosis_takes_its_descendants_and_its_lone_ancestors_with_it():
    heart, lung = ["ICD9CM:4280", "ICD9CM:428", "ICD9CM:42", "CCS:108"], ["ICD9CM:486", "ICD9CM:48"]
    origins = [f"diagnosis:{key}" for key in (*heart, *lung, "ICD9CM:4")] + ["medication:X:a", ""]
    matrix = sparse.csr_array(np.ones((1, len(origins)), np.float32))
    labels = labels_of(np.zeros((1, 3), bool))
    links = Families.of(origins, matrix, [origins[:1], origins[4:5], ()], 0)  # The last outcome is death.
    data = TrainingSet.of(matrix, labels, Hazards.of(labels), links, np.array(origins) != "", np.arange(1))
    batch = Sampler(data, links).fill_in(np.zeros(100, int), np.random.default_rng(0))
    seen = {
        (tuple(asked), tuple(np.flatnonzero(shown)))
        for asked, shown in zip(batch.weights, batch.inputs.toarray(), strict=True)
    }
    assert seen == {((1, 0, 0), (4, 5, 6, 7, 8)), ((0, 1, 0), (0, 1, 2, 3, 6, 7, 8)), ((1, 1, 0), (7, 8))}
    assert batch.truth[:, :2].all()


def test_the_joined_network_gives_the_mean_of_its_members():
    rng = np.random.default_rng(0)

    def layer(*shape):
        return Linear(rng.normal(size=shape).astype(np.float32), rng.normal(size=shape[1]).astype(np.float32))

    def by_hand(network, row):
        def gelu(sums):
            return sums * stats.norm.cdf(sums)

        first = gelu(row @ network.hidden.weights * 2.4 / (row @ row + 4) ** 0.25 + network.hidden.intercepts)
        second = gelu(first @ network.second.hidden.weights + network.second.hidden.intercepts)
        direct = network.output.intercepts + row @ network.direct
        return first @ network.output.weights + second @ network.second.output + direct

    members = [
        Network(
            layer(6, 4),
            layer(4, 3),
            sparse.csr_array(layer(6, 3).weights),
            SecondLayer(layer(4, 2), layer(2, 3).weights),
        )
        for _ in range(3)
    ]
    rows = rng.integers(3, size=(20, 6)).astype(np.float32)
    expected = np.mean([[by_hand(member, row) for row in rows] for member in members], axis=0)
    assert Network.mean(members).margins(sparse.csr_array(rows)) == pytest.approx(expected, abs=0.005)


def test_the_networks_learn_from_the_patients_that_they_held_aside():
    features, labels = plain()
    plugin = evolve(NETWORKS, members=1, max_steps=10)  # One round, so labels cannot move the stopping step.
    before, scores = plugin.fit_held_out(features, labels, Context())
    values = labels.values.copy()
    values[:, 2] = ~np.isnan(scores[:, 2])
    after, same_scores = plugin.fit_held_out(features, evolve(labels, values=values), Context())
    assert np.array_equal(*(stats.rankdata(one[values[:, 2]], "dense", axis=0) for one in (scores, same_scores)))
    assert after.network.output.intercepts[2] > before.network.output.intercepts[2]


def test_few_outcomes_get_trees_and_regression_by_merit_and_many_get_networks():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(1500, 4)).astype(np.float32)
    features, noise = Features(matrix, tuple("abcd")), rng.logistic(size=(1500, 1))
    straight, bent = (
        Multitask().fit(features, labels_of(signal > noise), Context())
        for signal in (matrix.sum(axis=1, keepdims=True), 2 * matrix[:, :1] ** 2 - 2)
    )
    assert straight.network is bent.network is None
    assert straight.linear_share > 0.7
    assert bent.linear is None
    many = Multitask(units=16, max_steps=30).fit(features, labels_of(np.tile(matrix, 3) > noise), Context())
    assert many.trees is None
    assert many.curves[0].y[-1] < many.curves[0].y[0]
    with pytest.raises(OptionError, match="leaves no model"):
        Multitask(members=0, linear=False)


def test_large_batches_give_one_result_whatever_the_jobs(monkeypatch):
    monkeypatch.setattr("ehrflow_plugins.predictors.multitask._team._ROWS_A_SHARD", 8)
    features, labels = plain(200)
    plugin = evolve(NETWORKS, max_steps=8)
    one, many = (plugin.fit(features, labels, Context(jobs=jobs)).predict(features) for jobs in (1, 8))
    assert np.array_equal(one, many)


@EACH
def test_one_fit_gives_the_cumulative_incidence_at_each_horizon_despite_censoring_and_death(plugin):
    """Column 0 triples the hazard of the outcome."""
    rng, horizons = np.random.default_rng(0), np.array([100, 400])
    matrix = (rng.random((4000, 3)) < 0.5).astype(np.float32)
    hazards = np.stack([np.full(4000, 1 / 700), (1 + 2 * matrix[:, 0]) / 1500, np.full(4000, 1 / 900)], axis=1)
    times = np.ceil(rng.exponential(1 / hazards))
    days, cause = times.min(axis=1, keepdims=True), times.argmin(axis=1, keepdims=True)
    follow_up = FollowUp(tuple(horizons), np.minimum(days, 400), cause * (days <= 400))
    weights = follow_up.weights()
    labels = labels_of((cause == 1) & (days <= horizons), eligible=weights > 0, weights=weights, follow_up=follow_up)
    risks = plugin.fit(Features(matrix, tuple("abc")), labels, Context()).predict(Features(matrix, tuple("abc")))
    either = hazards[:, 1:].sum(axis=1, keepdims=True)
    truth, raised = hazards[:, [1]] / either * (1 - np.exp(-either * horizons)), matrix[:, 0] > 0
    assert risks.mean(axis=0) == pytest.approx(truth.mean(axis=0), rel=0.08)
    assert (risks[raised].min(axis=0) > risks[~raised].max(axis=0)).all()
    # Dropout draws a network's risks together, which is left to calibration.
    for group in (raised, ~raised) if plugin is not NETWORKS else ():
        assert risks[group].mean(axis=0) == pytest.approx(truth[group][0], rel=0.13)
    assert (risks[:, 1] > risks[:, 0]).all()


def test_large_data_is_sampled_by_patient_with_cases_first():
    patients, extra = np.tile(np.arange(1000), 2), np.arange(2000) >= 1000
    labels = labels_of(np.zeros((2000, 1), bool), patients=patients, extra=extra)
    rows = sample_rows(np.zeros((2000, 9)), labels, np.ones(2000, bool), 4000, Context())
    assert len(rows) == 400
    assert set(patients[rows[extra[rows]]]) < set(patients[rows[~extra[rows]]])


def test_common_labs_do_not_crowd_out_diagnoses():
    origins = ("lab:X:a",) * 5 + ("diagnosis:X:b", "diagnosis:X:c", "diagnosis:X:d")
    filled = np.array([90, 99, 98, 97, 91, 0, 7, 8])
    assert commonest_columns(filled, origins, 5).tolist() == [1, 2, 3, 6, 7]
    assert commonest_columns(filled, None, 5).tolist() == [0, 1, 2, 3, 4]


def test_gbm_predicts_as_its_boosters_do_and_travels_to_a_cluster():
    from ehrflow_plugins.predictors.trees._boost import Bins, boost

    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(600, 5)).astype(np.float32)
    hazards = Hazards.of(labels_of((matrix[:, :1] * matrix[:, 1:2] + matrix[:, 2:3]) > 0))
    bins = Bins(matrix, {"objective": "binary", "metric": "None", "num_leaves": 12, "verbosity": -1, "num_threads": 1})
    # Without the first fold there is one class, so a single booster is left and it scores the second fold.
    folds = np.where(~hazards.values.ravel() & (np.arange(600) < 200), 1, 0)
    models, held_out = boost(bins, hazards, folds, 10, Context(), 0)
    margins = Boosters(np.arange(5), 1, (models,)).means(matrix)[:, 0]
    assert margins.any()
    assert margins[folds == 1] == pytest.approx(held_out[folds == 1], abs=1e-5)
    _, again = boost(pickle.loads(pickle.dumps(bins)), hazards, folds, 10, Context(), 0)
    assert np.array_equal(again, held_out)


def test_held_out_scores_have_the_spread_of_the_finished_networks():
    features, labels = plain()
    fitted, scores = evolve(NETWORKS, max_steps=20).fit_held_out(features, labels, Context())
    scored = ~np.isnan(scores[:, 0])
    held_out, finished = (
        special.logit(risks[scored]).var(axis=0).sum() for risks in (scores, fitted.predict(features))
    )
    assert held_out == pytest.approx(finished, rel=1e-3)
