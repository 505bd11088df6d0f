"""The report's curves lie on the exact ones, and agree with the figures beside them."""

import numpy as np
import pytest
from sklearn.metrics import precision_recall_curve, roc_curve

from ehrflow.report import curves
from ehrflow_core.metrics import HeldOut, decisions

THRESHOLDS = np.linspace(0.5, 0, 11)


@pytest.mark.parametrize("decimals", [1, 6])
def test_curves_lie_on_the_exact_ones(decimals):
    rng = np.random.default_rng(1)
    risks, weights = rng.beta(2, 6, 4000).round(decimals), rng.choice([0, 1, 2.5], 4000)
    labels = rng.random(4000) < risks
    cases = HeldOut.of(risks, labels, weights)

    roc, (false_alarms, found, _) = curves.mean([curves.roc(cases)]), roc_curve(labels, risks, sample_weight=weights)
    assert len(roc.x) > 20
    assert roc.y[2:] == pytest.approx(np.interp(roc.x[2:], false_alarms, found), abs=4e-3)

    ours = curves.mean([curves.precision_recall(cases)])
    precision, recall, _ = precision_recall_curve(labels, risks, sample_weight=weights)
    assert len(ours.x) > 20
    assert ours.y == pytest.approx([precision[recall >= x - 1e-9][-1] for x in ours.x])

    benefit = curves.mean([curves.benefit(cases, THRESHOLDS)])
    assert len(benefit.x) > 7
    assert benefit.y == pytest.approx([each.net_benefit for each in decisions(cases, benefit.x)[5:]])

    top, *rest = curves.calibration_groups(cases)
    chosen = risks >= top.least_risk
    assert top.cases + sum(group.cases for group in rest) == 4000
    assert top.cases == chosen.sum() < 200
    assert top.observed == pytest.approx(np.average(labels[chosen], weights=weights[chosen]))


def test_the_area_under_the_roc_curve_is_the_auc_though_folds_differ():
    rng = np.random.default_rng(2)
    labels, folds = rng.random(3000) < 0.2, rng.integers(3, size=3000)
    cases = HeldOut.of((rng.random(3000) + 0.3 * labels + folds) / 4, labels, folds=folds)
    roc = curves.mean([curves.roc(cases)])
    assert np.trapezoid(roc.y, roc.x) == pytest.approx(cases.auc()[0], abs=0.003)


def test_knowing_which_diseases_are_common_earns_nothing():
    diseases = [HeldOut.of(np.full(1000, n / 1000), np.arange(1000) < n) for n in (20, 420)]
    roc, benefit = (
        curves.mean(list(map(curves.roc, diseases))),
        curves.mean([curves.benefit(d, THRESHOLDS) for d in diseases]),
    )
    assert roc.y == pytest.approx(roc.x)
    assert curves.mean(list(map(curves.precision_recall, diseases))).y == pytest.approx(0.22)
    alone = [np.maximum(curves.benefit_of_flagging_all(rate, benefit.x), 0) for rate in (0.02, 0.42)]
    assert benefit.y == pytest.approx(np.mean(alone, axis=0))
