"""Turning scores into risks, and judging whether risks can be believed.

The curve is logistic recalibration (Cox, 1958), known as Platt scaling for scores that are not probabilities. Its slope
and intercept shrink across outcomes by empirical Bayes, with DerSimonian and Laird's (1986) moment estimate of how much
the outcomes truly differ.
"""

from typing import NamedTuple

import numpy as np
from attrs import evolve, frozen

from ehrflow_core import Bools, Floats, Ints
from ehrflow_core.metrics.ranking import Counted

_SUREST = 1e-6
# Risks keep at least this standard deviation in log-odds, so that calibration never flattens or reverses a ranking.
_LEAST_SPREAD = 0.2
_REACH = 1.0  # How far beyond the log-odds seen in training a model is believed.
_USUAL_SCATTER, _WORTH_IN_DISEASES = 0.25, 2  # What is expected of the diseases' slopes and shifts, before any is seen.


def log_odds(probabilities: Floats) -> Floats:
    bounded = np.clip(probabilities.astype(np.float64), _SUREST, 1 - _SUREST)
    return np.log(bounded / (1 - bounded))


def _sigmoid(values: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(values / 2)


@frozen(eq=False)
class Calibration:
    """For each disease, a rising logistic curve from score to risk, and the risk with the best F-score."""

    on_log_odds: bool
    low: Floats  # Scores are held near the range seen in training, so that no risk is extrapolated far.
    high: Floats
    slopes: Floats
    intercepts: Floats
    thresholds: Floats

    def risks(self, scores: Floats) -> Floats:
        values = np.clip(log_odds(scores) if self.on_log_odds else scores, self.low, self.high)
        return _sigmoid(self.slopes * values + self.intercepts).astype(np.float32)

    def followed_by(self, other: Calibration) -> Calibration:
        """One curve in place of this and of `other`, which is a `recalibration` of its risks."""
        intercepts = other.slopes * self.intercepts + other.intercepts
        return evolve(self, slopes=other.slopes * self.slopes, intercepts=intercepts, thresholds=other.thresholds)


def calibrate(scores: Floats, labels: Bools, counted: Counted, *, probabilities: bool) -> Calibration:
    """Fit to scores of training cases that their model had not seen (NaN where there is none).

    Slopes shrink towards one that all diseases share, so a disease with few positives borrows from the rest. They
    shrink the more, the less they differ beyond chance. So do the shifts that correct a model's own probabilities.
    """
    eligible = counted > 0
    scored = eligible & np.isfinite(scores)
    values = np.where(scored, log_odds(scores) if probabilities else scores, 0).astype(np.float64)
    counts = np.maximum(scored.sum(axis=0), 1)
    centres = values.sum(axis=0) / counts
    low = np.minimum(np.min(values, axis=0, where=scored, initial=np.inf), centres)
    high = np.maximum(np.max(values, axis=0, where=scored, initial=-np.inf), centres)
    low, high = low - _REACH * probabilities, high + _REACH * probabilities
    values = (values - centres) * scored
    spreads = np.sqrt(np.square(values).sum(axis=0) / counts)
    varies = spreads > 1e-7 * (1 + np.abs(centres))
    spreads = np.where(varies, spreads, 1)
    scales = np.ones_like(spreads) if probabilities else spreads

    # A disease without held-out scores still has a base rate, from all its eligible cases.
    used = np.where(scored.any(axis=0), scored, eligible) * counted
    lines = _Lines(values / scales, labels, used, _anchor(labels, used))
    shared, intercepts = lines.fit(prior=1.0 if probabilities else 0.4, precision=10.0, together=(0,))
    at_shared = lines.derivatives(shared, intercepts)
    variance = _true_variance(at_shared.gradient, at_shared.curvature, _USUAL_SCATTER * max(shared[0], 0.4))
    slopes, _ = lines.fit(prior=shared, precision=1 / variance)
    floor = np.minimum(_LEAST_SPREAD * scales / spreads, 10)
    slopes, intercepts = lines.fit(prior=np.maximum(slopes, floor) * varies, precision=1e12)
    if probabilities and varies.any():
        at_best = lines.derivatives(slopes, intercepts)
        shifts = intercepts - centres + (slopes - 1) * at_best.coupling / at_best.information
        intercepts[varies] -= _chance_part(shifts[varies], at_best.information[varies])
    slopes = slopes / scales
    curves = Calibration(probabilities, low, high, slopes, intercepts - slopes * centres, np.ones_like(low))
    risks = curves.risks(np.nan_to_num(scores))
    thresholds = [_best_threshold(risks[rows, d], labels[rows, d], counted[rows, d]) for d, rows in enumerate(scored.T)]
    return Calibration(probabilities, low, high, curves.slopes, curves.intercepts, np.array(thresholds))


def _true_variance(gradient: Floats, curvature: Floats, usual_scatter: float) -> float:
    """Between diseases, by the method of moments: how far their scores at a shared value exceed what chance gives."""
    gradient, curvature = gradient[curvature > 1e-6], curvature[curvature > 1e-6]
    excess = max(float(np.sum(gradient**2 / curvature)) - (len(curvature) - 1), 0)
    seen = excess / curvature.mean() if len(curvature) else 0
    return float(seen + _WORTH_IN_DISEASES * usual_scatter**2) / (len(curvature) + _WORTH_IN_DISEASES)


def _chance_part(shifts: Floats, information: Floats) -> Floats:
    """How much of each disease's departure from the mean shift is put down to chance: a standard error at most."""
    departures = shifts - np.average(shifts, weights=information)
    variance = _true_variance(departures * information, information, _USUAL_SCATTER)
    chance: Floats = np.clip(departures / (1 + variance * information), -(information**-0.5), information**-0.5)
    return chance


def _anchor(labels: Bools, used: Counted) -> float:
    """How many cases the other diseases' base rates are worth: more if they agree, at most half a positive."""
    rates = ((labels * used).sum(axis=0) + 0.01) / (used.sum(axis=0) + 1)
    mean = rates.mean()
    return float(max(min(mean * (1 - mean) / (rates.var() + 1e-12), 0.5 / mean), 1))


def _best_threshold(risks: Floats, labels: Bools, counted: Counted) -> float:
    if not labels.any():
        return 1.0
    levels, places = np.unique(risks, return_inverse=True)
    hits = np.bincount(places, labels * counted)
    found, flagged = (np.cumsum(part[::-1])[::-1] for part in (hits, np.bincount(places, counted)))
    return float(levels[np.argmax((hits > 0) * found / (flagged + found[0]))])


def calibration_slopes(risks: Floats, labels: Bools, counted: Counted, folds: Ints, *, shared: bool) -> Floats:
    """The slope of outcome on predicted log-odds, by disease or `shared`; NaN where it has no estimate.

    Each disease and fold keeps its own intercept. Pooling diseases would credit a model for knowing which are common,
    and pooling folds would blame it for their different base rates.
    """
    parts = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    rows = np.full((max(map(len, parts)), len(parts)), -1)
    for column, part in enumerate(parts):
        rows[: len(part), column] = part
    # From here on, arrays are (a fold's cases, folds, diseases).
    values, labels, counted = log_odds(risks)[rows], labels[rows], counted[rows] * (rows >= 0)[:, :, None]
    eligible = counted > 0
    positive, negative = labels & eligible, ~labels & eligible

    def lowest(sign: int, chosen: Bools) -> Floats:
        least: Floats = np.min(sign * values, axis=0, where=chosen, initial=np.inf)
        return least

    # Where the classes do not overlap, the likelihood has no maximum.
    together = (0, 1) if shared else (0,)
    errs, hits = lowest(1, positive) < -lowest(-1, negative), lowest(1, negative) < -lowest(-1, positive)
    estimable = errs.any(axis=together) & hits.any(axis=together)
    values -= (values * eligible).sum(axis=0) / np.maximum(eligible.sum(axis=0), 1)
    lines = _Lines(values, labels, counted * (positive.any(axis=0) & negative.any(axis=0)), anchor=1e-9)
    slopes: Floats = np.where(estimable, lines.fit(prior=1.0, precision=1e-9, together=together)[0][0], np.nan)
    return slopes


class _Derivatives(NamedTuple):
    """Of the log-likelihood. Those in the slope allow for the intercept's moving with it."""

    score: Floats  # first, in the intercept
    information: Floats  # second, negated
    coupling: Floats  # in both, negated
    gradient: Floats  # first, in the slope
    curvature: Floats  # second, negated


class _Lines:
    """One logistic regression on one centred variable for each column, by Newton's method."""

    def __init__(self, values: Floats, labels: Bools, used: Counted, anchor: float) -> None:
        """`anchor` is the weight of imagined average cases, which keep a disease with no positive finite."""
        self._values, self._labels, self._used = (part.astype(np.float32) for part in (values, labels * used, used))
        positives, counts = (labels * used).sum(axis=0), used.sum(axis=0)
        self._anchor, self._typical = anchor, (positives.sum() + 0.5) / (counts.sum() + 1)
        self._base_rates = log_odds((positives + anchor * self._typical) / (counts + anchor))

    def derivatives(self, slopes: Floats, intercepts: Floats) -> _Derivatives:
        values, anchored = self._values, _sigmoid(intercepts)
        risks = _sigmoid(values * slopes.astype(np.float32) + intercepts.astype(np.float32))
        errors, weights = self._labels - risks * self._used, risks * (1 - risks) * self._used
        score = errors.sum(axis=0, dtype=np.float64) + self._anchor * (self._typical - anchored)
        information = weights.sum(axis=0, dtype=np.float64) + self._anchor * anchored * (1 - anchored) + 1e-12
        weights *= values
        coupling = weights.sum(axis=0, dtype=np.float64)
        gradient = (errors * values).sum(axis=0, dtype=np.float64) - coupling * score / information
        curvature = (weights * values).sum(axis=0, dtype=np.float64) - coupling**2 / information
        return _Derivatives(score, information, coupling, gradient, curvature)

    def fit(self, *, prior: float | Floats, precision: float, together: tuple[int, ...] = ()) -> tuple[Floats, Floats]:
        """Slopes and intercepts, under a normal prior on the slope. Columns along the axes `together` share one."""
        slopes, intercepts = np.zeros(self._base_rates.shape) + prior, self._base_rates
        for _ in range(50):
            score, information, coupling, *in_slope = self.derivatives(slopes, intercepts)
            gradient, curvature = (part.sum(axis=together, keepdims=True) for part in in_slope)
            # Bounded steps keep Newton's method from overshooting where risks are extreme.
            reach = 0.5 + np.abs(slopes) / 2
            step = np.clip((gradient - precision * (slopes - prior)) / (np.abs(curvature) + precision), -reach, reach)
            shift = np.clip((score - coupling * step) / information, -1.5, 1.5)
            slopes, intercepts = slopes + step, intercepts + shift
            if max(np.abs(step).max(), np.abs(shift).max()) < 1e-3:
                break
        return slopes, intercepts
