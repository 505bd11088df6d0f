"""Calibration under censoring.

Who leaves early is seldom a random lot: late entrants have both rich records and short follow-up. Calibrated with one
curve of censoring for all, a model overstates their risk, and so the mean risk.
"""

import numpy as np
from attrs import evolve

from ehrflow_core import EVENT, Bools, Floats, FollowUp
from ehrflow_core.metrics.calibration import Calibration, calibrate, log_odds
from ehrflow_core.metrics.ranking import ratio

_MOST_GROUPS, _FOLLOWED_IN_A_GROUP = 20, 100
_NEWTON_STEPS = 3


def calibrate_censored(scores: Floats, labels: Bools, follow_up: FollowUp, *, probabilities: bool) -> Calibration:
    """Like `calibrate`. The censored need scores too: the mean risk is that of everyone at risk."""
    weights = _weights_by_risk(follow_up, scores)
    curves = calibrate(scores, labels, weights, probabilities=probabilities)
    scored = np.isfinite(scores) & np.isfinite(follow_up.days).repeat(len(follow_up.horizons), axis=1)
    risks, weights = curves.risks(np.nan_to_num(scores)), weights * scored
    wanted = ratio((risks * weights).sum(axis=0, dtype=np.float64), weights.sum(axis=0, dtype=np.float64)) * scored.sum(
        axis=0
    )
    shifts = np.zeros(len(wanted))
    for _ in range(_NEWTON_STEPS):
        risks = evolve(curves, intercepts=curves.intercepts + shifts).risks(np.nan_to_num(scores)) * scored
        step = ratio(wanted - risks.sum(axis=0, dtype=np.float64), (risks * (1 - risks)).sum(axis=0, dtype=np.float64))
        shifts += np.nan_to_num(step).clip(-1, 1)
    thresholds = 1 / (1 + np.exp(-log_odds(curves.thresholds) - shifts))
    return evolve(curves, intercepts=curves.intercepts + shifts, thresholds=thresholds)


def _weights_by_risk(follow_up: FollowUp, scores: Floats) -> Floats:
    """`FollowUp.weights` within quantiles of each column's scores, so that each group counts for all its cases.

    In all, the share of events stays the whole cohort's Aalen-Johansen estimate. A NaN score gives a weight of 0.
    """
    weights = follow_up.weights()
    for column in range(scores.shape[1]):
        outcome, number = divmod(column, len(follow_up.horizons))
        horizon, days = follow_up.horizons[number], follow_up.days[:, [outcome]]
        rows = np.flatnonzero(np.isfinite(scores[:, column]) & np.isfinite(days[:, 0]))
        rows = rows[np.argsort(scores[rows, column], kind="stable")]
        groups = min(int((days[rows] >= horizon).sum()) // _FOLLOWED_IN_A_GROUP, _MOST_GROUPS)
        if groups < 2:
            continue
        own = FollowUp(follow_up.horizons, days, follow_up.cause[:, [outcome]])
        found = np.concatenate([_weights(own.take(group), number) for group in np.array_split(rows, groups)])
        events = (own.cause[rows, 0] == EVENT) & (days[rows, 0] <= horizon)
        overall = own.take(rows).weights()[:, number]
        for kind in (events, ~events):
            found[kind] *= overall[kind].sum() / max(found[kind].sum(), 1e-9)
        weights[:, column] = 0
        weights[rows, column] = found
    return weights


def _weights(group: FollowUp, horizon: int) -> Floats:
    found = group.weights()[:, horizon]
    # Where nobody is followed to the horizon, the estimate stays as it was when the last ones left.
    if (missing := len(found) - found.sum(dtype=np.float64)) > 0.5:
        last = (found == 0) & (group.days[:, 0] == group.days[found == 0].max())
        found[last] = missing / last.sum()
    return found
