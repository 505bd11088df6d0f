"""Weighted metrics against scikit-learn and statsmodels' survival estimates."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight

from ehrflow_core import CENSORED, EVENT, Context, FollowUp, Scores, Study
from ehrflow_core.metrics import calibrate, calibrate_censored, score_study

HORIZON = 300.0


def simulated(count):
    """An outcome whose hazard differs by case, beside death and drop-out. Also the true cumulative incidence."""
    rng = np.random.default_rng(0)
    hazard, dying = np.exp(rng.normal(-7, 0.8, count)), 1 / 900
    times = np.ceil(
        np.stack([rng.exponential(1 / hazard), rng.exponential(1 / dying, count), rng.exponential(350, count)])
    )
    days, cause = times.min(axis=0), (times.argmin(axis=0) + 1) % 3
    risk = hazard / (hazard + dying) * (1 - np.exp(-(hazard + dying) * HORIZON))
    follow_up = FollowUp(
        (HORIZON,), np.minimum(days, HORIZON)[:, None], np.where(days <= HORIZON, cause, CENSORED)[:, None]
    )
    return follow_up, risk, days, cause


@pytest.mark.filterwarnings("ignore::RuntimeWarning:statsmodels")
def test_weighted_metrics_agree_with_the_libraries():
    follow_up, risk, days, cause = simulated(3000)
    labels, weights = follow_up.cause == EVENT, follow_up.weights()
    study = Study(
        cases=pl.DataFrame({"patient": np.arange(3000), "scored": True, "age": None, "sex": None}).with_columns(
            race=pl.lit(None, pl.String)
        ),
        diseases=pl.DataFrame({"disease": ["x"], "name": ["x"]}),
        labels=labels,
        eligible=weights > 0,
        censored=weights == 0,
        present=np.zeros_like(labels),
        follow_up=follow_up,
        patient_folds=np.zeros(3000, int),
        grouping="ccs",
        attrition=(),
    )
    (found,) = score_study(study, Scores(risk[:, None], np.ones((1, 1))), Context(), resamples=20).by_disease
    incidence = CumIncidenceRight(days, cause)
    assert found.observed == pytest.approx(incidence.cinc[0][incidence.times <= HORIZON][-1], rel=1e-5)
    # Half a day later, censoring follows the events of its day.
    followed = SurvfuncRight(days + 0.5 * (cause == CENSORED), cause == CENSORED)
    chances = np.r_[1, followed.surv_prob][np.searchsorted(followed.surv_times, np.minimum(days, HORIZON))]
    expected = ((cause != CENSORED) | (days >= HORIZON)) / chances
    assert weights[:, 0] == pytest.approx(expected, rel=1e-5)
    for metric, reference in (
        (found.auc, roc_auc_score),
        (found.ap, average_precision_score),
        (found.brier, brier_score_loss),
    ):
        assert metric == pytest.approx(reference(labels[:, 0], risk, sample_weight=expected), rel=1e-4)
    assert (found.cases, found.horizon, found.mean_risk) == (3000, HORIZON, pytest.approx(risk.mean()))
    assert found.expected_over_observed == pytest.approx(risk.mean() / found.observed)


def test_calibration_with_weights_recovers_the_true_risk_and_without_them_does_not():
    follow_up, risk, _, _ = simulated(20_000)
    labels, weights, scores = follow_up.cause == EVENT, follow_up.weights(), np.log(risk / (1 - risk))[:, None] * 3
    weighted, plain = (
        calibrate(scores, labels, counted, probabilities=False).risks(scores).mean()
        for counted in (weights, weights > 0)
    )
    assert weighted == pytest.approx(risk.mean(), rel=0.04)
    assert plain > 1.15 * risk.mean()


def test_risks_average_to_the_incidence_when_a_harmless_feature_goes_with_leaving_early():
    """Among late entrants with a known label, events are common, and a model that sees who they are learns that."""
    rng, count = np.random.default_rng(0), 20_000
    late, days = rng.random(count) < 0.5, np.ceil(rng.exponential(1500, count))
    leaves = np.ceil(rng.exponential(np.where(late, 150, 3000)))
    cause = np.where(days <= np.minimum(leaves, HORIZON), EVENT, CENSORED)[:, None]
    follow_up = FollowUp((HORIZON,), np.minimum(np.minimum(days, leaves), HORIZON)[:, None], cause)
    scores, truth = (late + rng.normal(0, 0.1, count))[:, None], 1 - np.exp(-HORIZON / 1500)
    grouped = calibrate_censored(scores, cause == EVENT, follow_up, probabilities=False).risks(scores)
    pooled = calibrate(scores, cause == EVENT, follow_up.weights(), probabilities=False).risks(scores)
    assert grouped.mean() == pytest.approx(truth, rel=0.05)
    assert grouped[late].mean() < 1.3 * truth < 1.7 * truth < pooled[late].mean()
