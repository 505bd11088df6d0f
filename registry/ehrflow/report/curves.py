"""ROC, precision-recall, calibration and net benefit.

Cases are only ever ranked within a disease. Pooling diseases would credit a model for knowing which are common.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from attrs import frozen

from ehrflow.report.privacy import safe_steps
from ehrflow_core import Bools, Floats, Ints

_FALSE_ALARMS = np.concatenate([[0, 0.005, 0.01], np.linspace(0.02, 0.2, 10), np.linspace(0.25, 1, 16)])
_RECALLS = np.linspace(0.025, 1, 40)
_TENTHS = np.linspace(0.9, 0, 10)


@frozen(eq=False)
class Points:
    x: Floats
    y: Floats


@frozen(eq=False)
class Counted:
    """What the curves need of one disease's risks: how many cases are flagged, rightly and wrongly, at each grid."""

    positives: int
    negatives: int
    found: Floats  # positives above each of _FALSE_ALARMS
    recalled: Floats  # (2, _RECALLS): positives and negatives flagged on reaching that recall
    tenths: Floats  # (3, _TENTHS): positives, negatives and summed risk, from the highest tenth down
    flagged: Ints  # (2, thresholds): positives and negatives at or above each

    @classmethod
    def of(cls, risks: Floats, labels: Bools, thresholds: Floats, folds: Ints | None = None) -> "Counted":
        ill, everyone = np.sort(risks[labels]), np.sort(risks)
        positives, negatives = len(ill), len(risks) - len(ill)
        above = partial(_above, ill, everyone)
        # Like the AUC, the ROC curve ranks cases within their fold.
        parts = [slice(None)] if folds is None else [folds == fold for fold in np.unique(folds)]
        found = np.sum([_found(risks[part], labels[part]) for part in parts], axis=0)
        tenths = above(everyone[(_TENTHS * len(everyone)).astype(int)])
        expected = np.cumsum(everyone[::-1], dtype=np.float64)[tenths.sum(axis=0) - 1]
        recalled = above(ill[positives - np.ceil(_RECALLS * positives - 1e-9).astype(int)])
        return cls(
            positives, negatives, found, recalled.astype(float), np.vstack([tenths, expected]), above(thresholds)
        )


def _above(ill: Floats, everyone: Floats, levels: Floats, *, ties: bool = True) -> Ints:
    hits, flagged = (len(s) - np.searchsorted(s, levels, "left" if ties else "right") for s in (ill, everyone))
    return np.stack([hits, flagged - hits])


def _found(risks: Floats, labels: Bools) -> Floats:
    ill, everyone = np.sort(risks[labels]), np.sort(risks)
    if not (negatives := len(risks) - len(ill)):
        return np.asarray(_FALSE_ALARMS * len(ill))
    # The corners of the exact ROC curve: before and after the cases tied with each positive.
    corners = [_above(ill, everyone, np.unique(ill)[::-1], ties=ties) for ties in (False, True)]
    hits, misses = np.stack(corners, axis=2).reshape(2, -1)
    return np.asarray(np.interp(_FALSE_ALARMS * negatives, [0, *misses, negatives], [0, *hits, len(ill)]))


def roc(diseases: Sequence[Counted]) -> Points:
    """The mean share of new diagnoses found at each share of false alarms."""
    kept = safe_steps(sum(disease.found for disease in diseases))  # type: ignore[arg-type]
    found = np.mean([disease.found / disease.positives for disease in diseases], axis=0)
    return Points(np.append(0, _FALSE_ALARMS[kept]), np.append(0, found[kept]))


def precision_recall(diseases: Sequence[Counted]) -> Points:
    """The mean precision at each recall."""
    recalled = np.array([disease.recalled for disease in diseases])
    kept = safe_steps(*np.column_stack([recalled.sum(axis=0), _totals(diseases)]))
    kept = kept[kept < len(_RECALLS)]
    return Points(_RECALLS[kept], (recalled[:, 0] / recalled.sum(axis=1)).mean(axis=0)[kept])


def calibration(diseases: Sequence[Counted]) -> Points:
    """The observed share against the mean risk, in each disease's own tenths of risk. Thin tenths are joined."""
    running = np.sum([disease.tenths for disease in diseases], axis=0)
    steps = np.diff(running[:, safe_steps(*running[:2])], prepend=0)
    positives, negatives, expected = steps[:, steps[:2].any(axis=0)]
    return Points(expected / (positives + negatives), positives / (positives + negatives))


def top_share(diseases: Sequence[Counted]) -> tuple[float, float] | None:
    """The share of cases in each disease's highest tenth of risk, and the share of new diagnoses among them."""
    running = np.sum([disease.tenths[:2] for disease in diseases], axis=0)
    if safe_steps(*running)[0]:
        return None
    return float(running[:, 0].sum() / running[:, -1].sum()), float(running[0, 0] / running[0, -1])


def net_benefit(diseases: Sequence[Counted], thresholds: Floats) -> Points:
    """True alarms less weighted false ones, for each case and disease, on acting at or above each rising threshold."""
    flagged, totals = np.sum([disease.flagged for disease in diseases], axis=0), _totals(diseases)
    falling = safe_steps(*np.column_stack([flagged[:, ::-1], totals]))
    kept = (len(thresholds) - 1 - falling[falling < len(thresholds)])[::-1]
    return Points(thresholds[kept], ((flagged[0] - flagged[1] * _odds(thresholds)) / totals.sum())[kept])


def net_benefit_without_model(diseases: Sequence[Counted], thresholds: Floats) -> Points:
    """Acting on everyone or on nobody, whichever is better for each disease."""
    gains = [np.maximum(disease.positives - disease.negatives * _odds(thresholds), 0) for disease in diseases]
    return Points(thresholds, np.sum(gains, axis=0) / _totals(diseases).sum())


def _totals(diseases: Sequence[Counted]) -> Ints:
    totals: Ints = np.sum([(disease.positives, disease.negatives) for disease in diseases], axis=0)
    return totals


def _odds(risks: Floats) -> Floats:
    return risks / (1 - risks)
