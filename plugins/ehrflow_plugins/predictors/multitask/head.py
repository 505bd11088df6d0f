"""A study's outcomes from a pretrained model: its nearest forecasts, moved as far as the labels justify."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from attrs import evolve, frozen

from ehrflow_core import Bools, Context, Features, Floats, Forecasts, Ints, Labels, code_key, dense, split_keys
from ehrflow_core.codes import CCS, broader_concepts, category, in_vocabulary
from ehrflow_plugins.predictors.hazards import Hazards
from ehrflow_plugins.predictors.linear.solver import Design, Linear, solve
from ehrflow_plugins.predictors.multitask.blend import centre_folds, shares_of, shifts_to_match
from ehrflow_plugins.predictors.multitask.regression import Regression

_FOLDS = 4
_AXES, _ROWS_FOR_AXES = 64, 20_000
_MOST_PAIRS = 400_000
_CLEAR_GAIN = 2  # in held-out log-likelihood
_SLOPE_PENALTY = 10  # A slope is expected within about 0.3 of where it starts.


@frozen(eq=False)
class Head:
    nearest: Floats  # (targets, outcomes): 1 for the forecasts whose odds add up to an outcome's
    slopes: Floats  # of the `_cues`
    axes: Linear  # from the `_summary` to its principal components
    departure: Linear  # from those to each outcome in each interval
    share: float = 1.0

    def margins(self, features: Features, forecasts: Forecasts) -> Floats:
        intervals = len(self.departure.intercepts) // self.nearest.shape[1]
        start = (_cues(forecasts, self.nearest) @ self.slopes).repeat(intervals, axis=1)
        margins: Floats = start + self.departure.margins(self.axes.margins(_summary(features, forecasts)))
        return margins


def own_features(features: Features) -> Features:
    """Without a pretrained model's columns, if there are others: what the study would have learned from alone."""
    if not features.forecasts or len(features.forecasts.columns) == len(features.names):
        return evolve(features, forecasts=None)
    kept = np.setdiff1d(np.arange(len(features.names)), features.forecasts.columns)
    names, origins = (
        tuple(np.array(texts, object)[kept]) if texts else () for texts in (features.names, features.origins)
    )
    return Features(features.matrix[:, kept], names, origins or None)


def with_head(
    features: Features, labels: Labels, hazards: Hazards, alone: Floats, context: Context
) -> tuple[Head | None, Floats]:
    """A head with the share that it earns beside the held-out log-odds of the study `alone`, and their blend."""
    rows = np.flatnonzero(hazards.labelled & (True if labels.foreseen is None else ~labels.foreseen))
    features, labels, hazards = features.take(rows), labels.take(rows), hazards.take(rows)
    if not features.forecasts or len(np.unique(labels.patients[~labels.extra])) < _FOLDS:
        return None, alone
    folds = labels.inner_folds(_FOLDS, context.rng("head"))
    head, held_out = _fit_head(features, features.forecasts, labels, hazards, folds, context)
    judged = np.flatnonzero(~labels.extra & np.isfinite(alone[rows]).all(axis=1))
    share = shares_of({"head": held_out, "alone": alone[rows]}, hazards, judged).get("head", 0) if len(judged) else 1
    blended = np.full_like(alone, np.nan)
    blended[rows] = held_out if share == 1 else share * held_out + (1 - share) * alone[rows]
    if share and len(judged) and not head.nearest.any():
        # With no forecast to start from, nothing but these labels speaks for it, and a draw is not enough.
        truth, parts = hazards.take(judged), (part[rows[judged]] for part in (alone, blended))
        before, after = (truth.log_loss(part + shifts_to_match(part, truth)) for part in parts)
        share *= before - after > _CLEAR_GAIN
    return (evolve(head, share=share), blended) if share else (None, alone)


def _fit_head(
    features: Features, forecasts: Forecasts, labels: Labels, hazards: Hazards, folds: Ints, context: Context
) -> tuple[Head, Floats]:
    """The head, and log-odds for which each row's fold was held aside."""
    rows, outcomes, intervals = hazards.values.shape
    nearest = nearest_forecasts(
        forecasts.targets, labels.diseases[::intervals], labels.codes[::intervals] or [()] * outcomes
    )
    cues, summary = _cues(forecasts, nearest), _summary(features, forecasts)
    matched = nearest.sum(axis=0) > 0
    slopes = _slopes(cues[:, matched], _of_outcomes(hazards, matched), context)
    start, axes = cues @ slopes, _principal_axes(summary)
    levels, components = start.mean(axis=0), axes.margins(summary)
    weights = np.zeros((components.shape[1], outcomes * intervals), np.float32)
    intercepts, held_out = -levels.repeat(intervals), np.zeros((rows, outcomes * intervals), np.float32)
    with context.progress.task("Adapting the pretrained model") as advance:
        # An outcome with no forecast has further to move, so it gets another penalty.
        for chosen in filter(np.any, (matched, ~matched)):
            given = components, _of_outcomes(hazards, chosen), folds, context, advance
            regression = Regression(*given, offsets=(start - levels)[:, chosen], even=True)
            model, columns = regression.on_all_rows(), chosen.repeat(intervals)
            weights[:, columns], held_out[:, columns] = model.weights, regression.held_out()
            intercepts[columns] += model.intercepts
    return Head(nearest, slopes, axes, Linear(weights, intercepts)), centre_folds(held_out, folds)


def nearest_forecasts(targets: Sequence[str], names: Sequence[str], codes: Sequence[Sequence[str]]) -> Floats:
    """Its one category if an outcome has one, else its one CCS group, else all its categories or drugs, or groups."""
    places = {target: place for place, target in enumerate(targets)}
    owners = np.repeat(np.arange(len(codes)), [len(part) for part in codes])
    table = split_keys(pl.Series([key for part in codes for key in part], dtype=pl.String)).with_columns(name="code")
    categories = in_vocabulary(table, targets).with_columns(code=category()).select(code_key()).to_series().to_numpy()
    groups = broader_concepts(table).filter(system=CCS).select("row", code_key())
    nearest = np.zeros((len(targets), len(codes)), np.float32)
    for outcome, name in enumerate(names):
        narrow = set(categories[owners == outcome]) or {name}
        broad = set(groups["key"].filter(owners[groups["row"].to_numpy()] == outcome))
        choices = (*(keys for keys in (narrow, broad) if len(keys) == 1), narrow, broad)
        found = ([places[key] for key in keys if key in places] for keys in choices)
        nearest[next(filter(None, found), []), outcome] = 1
    return nearest


def _cues(forecasts: Forecasts, nearest: Floats) -> Floats:
    """(cases, outcomes, cues): at each horizon the outcome's own log-odds, and then the mean of all targets'.

    The mean is mostly the chance of being seen again, which some questions take for granted.
    """
    log_odds, matched = forecasts.log_odds, nearest.sum(axis=0) > 0
    odds = np.exp(log_odds).transpose(0, 2, 1) @ nearest
    own = np.log(np.where(matched, odds, 1)).transpose(0, 2, 1)
    mean = log_odds.sum(axis=1, keepdims=True) / max(len(nearest), 1)
    return np.concatenate([own, mean * matched[:, None]], axis=2, dtype=np.float32)


def _slopes(cues: Floats, hazards: Hazards, context: Context) -> Floats:
    """One set for all outcomes, drawn towards the mean of the horizons' forecasts."""
    _, outcomes, count = cues.shape
    slopes: Floats = np.repeat([2 / count, 0], count // 2).astype(np.float32)
    if not outcomes:
        return slopes
    rows = np.arange(0, len(cues), len(cues) * hazards.values[0].size // _MOST_PAIRS + 1)
    truth, prior = hazards.take(rows), slopes
    pairs = (cues[rows] - cues[rows].mean(axis=0)).repeat(truth.values.shape[2], axis=1)
    design = Design.of(pairs.reshape(-1, count), np.ones(count, np.float32))
    for _ in range(2):
        levels = truth.base_log_odds().ravel().astype(np.float32)
        levels += shifts_to_match(pairs @ slopes + levels, truth)
        values, weights = truth.values.reshape(-1, 1), truth.weights.reshape(-1, 1)
        offsets = (pairs @ prior + levels - levels.mean()).reshape(-1, 1)
        slopes = prior + solve(design, values, weights, _SLOPE_PENALTY, context, offsets=offsets).weights[:, 0]
    return slopes


def _summary(features: Features, forecasts: Forecasts) -> Floats:
    """Forecasts beside the hidden layers, so that the directions which foretell most have the most variance."""
    return np.hstack([dense(features.matrix[:, forecasts.columns]), forecasts.log_odds[:, :, -1]])


def _principal_axes(summary: Floats) -> Linear:
    sample = summary[:: len(summary) // _ROWS_FOR_AXES + 1].astype(np.float64)
    mean = sample.mean(axis=0)
    variances, axes = np.linalg.eigh((sample - mean).T @ (sample - mean) / len(sample))
    axes = axes[:, -_AXES:] / np.sqrt(variances.sum() + 1e-12)
    return Linear(axes.astype(np.float32), (-mean @ axes).astype(np.float32))


def _of_outcomes(hazards: Hazards, chosen: Bools) -> Hazards:
    return evolve(hazards, values=hazards.values[:, chosen], weights=hazards.weights[:, chosen])
