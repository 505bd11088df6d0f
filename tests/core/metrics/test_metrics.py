import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from ehrflow_core import Context
from ehrflow_core.metrics import Bootstrap, CrossValidated, calibrate, mean_auc
from ehrflow_core.metrics.calibration import calibration_slopes
from ehrflow_core.metrics.ranking import Ranking

cases = st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.booleans(), st.integers(0, 3)), min_size=1, max_size=30)


@given(cases)
def test_weighted_metrics_equal_scikit_learn_under_ties(rows):
    scores, labels, eligible, weights = map(np.array, zip(*rows, strict=True))
    auc, ap = Ranking.of(scores / 5, labels, eligible).measure(weights[:, None].astype(np.float32))
    drawn = np.repeat(np.arange(len(rows)), weights * eligible)
    if len(set(labels[drawn])) < 2:
        assert np.isnan([auc, ap]).all()
    else:
        assert auc[0] == pytest.approx(roc_auc_score(labels[drawn], scores[drawn]))
        assert ap[0] == pytest.approx(average_precision_score(labels[drawn], scores[drawn]))


@given(cases, st.integers(1, 3))
def test_cross_validated_auc_equals_a_loop_over_pairs_within_folds(rows, count):
    scores, labels, eligible, weights = map(np.array, zip(*rows, strict=True))
    folds, drawn = np.arange(len(rows)) % count, np.repeat(np.arange(len(rows)), weights * eligible)
    pairs = [(i, j) for i in drawn for j in drawn if labels[i] and not labels[j] and folds[i] == folds[j]]
    expected = np.mean([(1 + np.sign(scores[i] - scores[j])) / 2 for i, j in pairs] or np.nan)
    ranked = CrossValidated.of(scores[:, None] / 5, labels[:, None], eligible[:, None], folds)
    assert ranked.measure(weights[:, None].astype(np.float32))[0, 0, 0] == pytest.approx(expected, nan_ok=True)


def test_a_disease_with_one_class_stays_out_of_the_mean():
    labels = np.array([[True, False], [False, False]])
    assert mean_auc(np.array([[0.9, 0.1], [0.2, 0.5]]), labels, np.ones_like(labels)) == 1


def test_the_bootstrap_draws_patients_with_all_their_cases():
    weights = Bootstrap(np.array([7, 7, 3, 9]), 70, Context()).weights(1)
    assert weights.shape == (4, 20)
    assert (weights[0] == weights[1]).all()
    assert (weights[1:].sum(axis=0) == 3).all()
    assert weights.std() > 0


@pytest.fixture(scope="module")
def truth():
    rng = np.random.default_rng(0)
    log_odds = rng.normal(size=(20_000, 3)) + np.array([-1, -3, -4])
    return log_odds, rng.random(log_odds.shape) < expit(log_odds), np.ones(log_odds.shape, dtype=bool)


@pytest.mark.parametrize("probabilities", [True, False])
def test_calibration_recovers_true_risks(truth, probabilities):
    log_odds, labels, eligible = truth
    scores = expit(2 * log_odds + 3) if probabilities else 40 * log_odds - 7
    risks = calibrate(scores, labels, eligible, probabilities=probabilities).risks(scores)
    assert np.abs(risks - expit(log_odds)).mean() < 0.005
    assert risks.sum(axis=0) == pytest.approx(labels.sum(axis=0), rel=0.01)


def test_the_threshold_has_the_best_f_score(truth):
    log_odds, labels, eligible = (part[:300, :1] for part in truth)
    calibration = calibrate(log_odds, labels, eligible, probabilities=False)
    risks = calibration.risks(log_odds)[:, 0]
    best = max(f1_score(labels, risks >= threshold) for threshold in risks[labels[:, 0]])
    assert f1_score(labels, risks >= calibration.thresholds[0]) == pytest.approx(best)


def test_calibration_never_reverses_an_order_and_survives_empty_diseases(truth):
    log_odds, labels, eligible = (part[:500].copy() for part in truth)
    labels[:, 1], eligible[:, 2] = False, False
    calibration = calibrate(-log_odds, labels, eligible, probabilities=False)
    risks = calibration.risks(np.sort(-log_odds, axis=0))
    assert (np.diff(risks, axis=0) >= 0).all()
    assert ((risks > 0) & (risks < 1)).all()
    assert risks[:, 1].mean() < 0.005


def test_the_calibration_slope_equals_logistic_regression(truth):
    log_odds, labels, eligible = truth
    slopes = calibration_slopes(expit(2 * log_odds), labels, eligible, np.zeros(len(labels)), shared=False)
    reference = LogisticRegression(alpha=1e-9, tol=1e-8).fit(2 * log_odds[:, :1], labels[:, 0]).coef_[0, 0]
    assert slopes[0] == pytest.approx(reference, abs=2e-3)


def test_knowing_only_which_diseases_are_common_earns_no_slope(truth):
    _, labels, eligible = truth
    noise = np.random.default_rng(1).normal(size=labels.shape) * 0.3
    assert (
        abs(
            calibration_slopes(
                expit(noise + np.array([-1, -3, -4])), labels, eligible, np.arange(len(labels)) % 3, shared=True
            )[0]
        )
        < 0.15
    )


def _true_risks(cases, diseases):
    rng = np.random.default_rng(3)
    risks = 1 / (1 + np.exp(3.5 - rng.normal(size=(cases, diseases))))
    return risks, rng.random(risks.shape) < risks


def test_calibration_leaves_true_risks_alone_though_each_disease_has_few_positives():
    risks, labels = _true_risks(600, 80)
    calibrated = calibrate(risks, labels, np.ones_like(labels), probabilities=True).risks(risks)
    chance = np.std(labels.sum(axis=0) / risks.sum(axis=0))
    assert np.std(calibrated.sum(axis=0) / risks.sum(axis=0)) < chance / 2


def test_calibration_corrects_the_one_disease_whose_risks_are_wrong():
    risks, labels = _true_risks(4000, 80)
    risks[:, 0] /= 3
    calibrated = calibrate(risks, labels, np.ones_like(labels), probabilities=True).risks(risks)
    assert calibrated[:, 0].sum() == pytest.approx(labels[:, 0].sum(), rel=0.1)


def test_risks_a_little_above_any_seen_keep_their_order_and_wild_ones_are_held_back():
    risks, labels = _true_risks(2000, 5)
    top = risks.max(axis=0)
    new = np.stack([top, top * 1.1, top * 1.2, np.full(5, 0.9999)])
    calibrated = calibrate(risks, labels, np.ones_like(labels), probabilities=True).risks(new)
    assert (np.diff(calibrated, axis=0) > 0).all()
    assert calibrated.max() < 0.9
