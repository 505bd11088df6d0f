"""Thresholds, verdicts on calibration, intervals and incidence, against plain arithmetic and simulation."""

from math import ceil

import numpy as np
import polars as pl
import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from ehrflow_core import Context, Scores
from ehrflow_core.metrics import (
    HeldOut,
    cumulative_incidence,
    decisions,
    pooled_bands,
    pooled_trust,
    risk_bands,
    score_study,
    trust,
)
from tests.report_studies import finished


def drawn(seed, count, *, wrong=lambda risks: risks):
    rng = np.random.default_rng(seed)
    risks = rng.beta(1, 9, count)
    return HeldOut.of(wrong(risks), rng.random(count) < risks)


@given(st.integers(0, 10_000), st.sampled_from([1, 5]), st.booleans())
def test_thresholds_and_net_benefit_equal_a_plain_loop(seed, decimals, censored):
    rng = np.random.default_rng(seed)
    risks = rng.beta(2, 5, 300).clip(0.05, 0.9).round(decimals)
    labels, weights = rng.random(300) < risks, rng.choice([0, 1, 1.7], 300) if censored else np.ones(300)
    found = decisions(HeldOut.of(risks, labels, weights), [0.3, 0.95])
    wanted = [sorted(risks, reverse=True)[ceil(share * 3) - 1] for share in (1, 2, 5, 10, 20)] + [0.3, 0.95]
    for decision, threshold in zip(found, wanted, strict=True):
        true = sum(w for r, y, w in zip(risks, labels, weights, strict=True) if r >= threshold and y)
        false = sum(w for r, y, w in zip(risks, labels, weights, strict=True) if r >= threshold and not y)
        assert (decision.threshold, decision.flagged) == (threshold, sum(risks >= threshold))
        assert decision.sensitivity == pytest.approx(true / sum(weights[labels]))
        assert decision.ppv == (pytest.approx(true / (true + false)) if true + false else None)
        assert decision.number_needed_to_screen == (pytest.approx((true + false) / true) if true else None)
        assert decision.net_benefit == pytest.approx((true - false * threshold / (1 - threshold)) / sum(weights))


def test_intervals_cover_the_truth_with_censoring_and_repeated_cases():
    covered = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        risks = rng.random(250)
        labels, followed = rng.random(250) < risks, rng.random(250) < 0.7
        patients = np.repeat(np.arange(250), 3)  # Three cases that are alike tell no more than one.
        cases = HeldOut.of(risks[patients], labels[patients], (followed / 0.7)[patients], patients)
        half = decisions(cases, [0.5])[-1]
        truths = {"sensitivity": 0.75, "ppv": 0.75, "net_benefit": 0.25}
        covered.append(
            [
                low <= truth <= high
                for name, truth in truths.items()
                for low, high in [getattr(half, f"{name}_interval")]
            ]
        )
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.035)


def test_the_auc_is_weighted_and_exact_under_ties():
    rng = np.random.default_rng(0)
    risks, labels, weights = rng.random(200).round(1), rng.random(200) < 0.3, rng.choice([0, 1, 2.0], 200)
    assert HeldOut.of(risks, labels, weights).auc()[0] == pytest.approx(
        roc_auc_score(labels, risks, sample_weight=weights)
    )


@pytest.mark.parametrize(
    ("wrong", "verdict"),
    [
        (lambda risks: risks, "sound"),
        (lambda risks: risks * 1.3, "too high"),
        (lambda risks: risks / 1.3, "too low"),
        (lambda risks: np.where(risks > 0.4, 0.9, risks), "high risks too high"),
        (lambda risks: np.minimum(risks * 1.1, 0.22), "high risks too low"),
    ],
)
def test_verdicts(wrong, verdict):
    assert trust(drawn(0, 20_000, wrong=wrong)).verdict == verdict


def test_right_risks_are_seldom_called_wrong_and_thin_evidence_is_not_called_sound():
    assert sum(trust(drawn(seed, 1500)).wrong for seed in range(100)) <= 5
    assert trust(drawn(0, 100)).verdict == "unclear"


def test_outcomes_together_show_an_error_that_each_is_too_rare_to_show():
    outcomes = [drawn(seed, 100, wrong=lambda risks: risks * 1.3) for seed in range(60)]
    assert not any(trust(cases, 60).wrong for cases in outcomes)
    pooled = pooled_trust(pooled_bands(map(risk_bands, outcomes)))
    assert pooled.verdict == "too high"
    assert pooled.everyone.observed == pytest.approx(np.mean([cases.labels for cases in outcomes]))


def test_right_risks_are_neither_blamed_nor_praised_when_those_at_high_risk_leave_sooner():
    rng = np.random.default_rng(0)
    risks = rng.beta(1, 6, 30_000)
    followed = rng.random(30_000) < np.where(risks > 0.2, 0.3, 0.8)
    found = trust(HeldOut.of(risks, rng.random(30_000) < risks, followed / followed.mean()))
    assert found.everyone.mean_risk / found.everyone.observed > 1.2
    assert (found.verdict, found.uneven_follow_up) == ("unclear", True)


def test_incidence_treats_death_as_competing_and_leaving_as_censoring():
    days, cause = np.array([1.0, 2, 3, 4, 4, 6]), np.array([1, 2, 0, 1, 0, 1])
    found = cumulative_incidence(days, cause == 1, cause == 2, np.array([0, 1, 3, 4, 9]))
    assert found == pytest.approx([0, 1 / 6, 1 / 6, 1 / 6 + 4 / 6 / 3, 1 / 6 + 4 / 6])


@pytest.mark.parametrize("gap", [0.75, 2])
def test_the_intervals_of_an_outcome_with_six_positives_cover_the_truth(gap):
    rng, labels = np.random.default_rng(0), np.tile(np.arange(300)[:, None] < 6, 300)
    study = finished([6] * 2, cases=300).study
    diseases = pl.DataFrame({"disease": map(str, range(300)), "name": ""})
    cases = study.cases.with_columns(sex=pl.lit(None, str), age=pl.lit(None, float), race=pl.lit(None, str))
    study = evolve(study, cases=cases, diseases=diseases, labels=labels, eligible=np.ones_like(labels))
    scores = Scores(norm.cdf(rng.normal(size=labels.shape) + gap * labels - 2), np.ones((5, 300)))
    found = score_study(study, scores, Context(), resamples=100)
    recall = np.linspace(0.0005, 0.9995, 1000)
    truths = {
        "auc": norm.cdf(gap / 2**0.5),
        "ap": np.mean(6 * recall / (6 * recall + 294 * norm.sf(gap + norm.isf(recall)))),
    }
    for name, truth in truths.items():
        low, high = np.array([getattr(each, f"{name}_interval") for each in found.by_disease]).T
        assert 0.925 <= np.mean((low <= truth) & (truth <= high)) <= (0.985 if name == "auc" else 1)
    assert found.macro.auc_interval[0] < truths["auc"] < found.macro.auc_interval[1] < found.macro.auc + 0.02
