"""Measurements as numbers: the level, range, trend and recency of each series, as normal scores."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from attrs import frozen

from ehrflow_core import Floats, Ints, Matrix
from ehrflow_plugins.representers.timeline.summary import Runs, Series

# Saved models refer to these by name: to change what one means, add another.
_LAST = "last value"
_STATISTICS = (_LAST, "recent mean", "mean", "first value", "lowest", "highest", "spread", "trend", "number of results")
# In a code's usual intervals between results: hours for a pulse, years for a cholesterol.
_HALF_LIFE, _WINDOW = 3, 64
_INTERVAL_OF_A_LONE_RESULT = 365
_KNOTS = np.array([-2.6, -2.2, -1.8, -1.4, -1, -0.5, 0, 0.5, 1, 1.4, 1.8, 2.2, 2.6])
_FEWEST_PATIENTS = 20
_FEWEST_IN_A_TAIL = 5  # so that no saved value is one patient's extreme
_LEAST_REPEATED_SHARE = 0.1
_WEIGHT_OF_LAST, _WEIGHT = 0.5, 0.25  # What is said again of a series counts for less.


@frozen(eq=False)
class Measurement:
    """One measured code. Each statistic has two columns, its distance below and above the median; recency has one."""

    key: str
    interval: float  # the median days between two results
    lowest: float  # Results are clipped to these two, so that an entry error cannot drag a mean.
    highest: float
    quantiles: dict[str, Floats]  # for each statistic, its values and their normal scores, (2, knots)

    @classmethod
    def fit(cls, key: str, series: Series, *, in_full: bool) -> Self | None:
        """From the series of this code alone. None where too few patients have it."""
        if len(series.counts) < _FEWEST_PATIENTS:
            return None
        gaps = np.delete(-np.diff(series.days), series.starts[1:] - 1)
        gaps = gaps[gaps > 0]
        interval = float(np.median(gaps)) if len(gaps) >= _FEWEST_PATIENTS else _INTERVAL_OF_A_LONE_RESULT
        tail = max(0.001, _FEWEST_IN_A_TAIL / len(series.counts) / series.counts.mean())
        lowest, highest = np.quantile(series.values, [tail, 1 - tail]).tolist()
        repeated = int((series.counts > 1).sum()) >= max(_FEWEST_PATIENTS, _LEAST_REPEATED_SHARE * len(series.counts))
        found = _statistics(series, interval, lowest, highest, in_full and repeated)
        quantiles = {name: _quantiles(values) for name, values in found.items()}
        return cls(key, interval, lowest, highest, {name: one for name, one in quantiles.items() if one.shape[1] > 1})

    @property
    def labels(self) -> list[str]:
        sides = ("below", "above")
        return [*(f"{name} {side} the usual" for name in self.quantiles for side in sides), "measured lately"]

    def scores(self, series: Series) -> Floats:
        """(columns, series), none negative."""
        found = _statistics(series, self.interval, self.lowest, self.highest, bool(self.quantiles.keys() - {_LAST}))
        scores = np.empty((2 * len(self.quantiles) + 1, len(series.counts)), np.float32)
        for place, (name, (values, normal)) in enumerate(self.quantiles.items()):
            score = np.interp(found[name], values, normal) * (_WEIGHT_OF_LAST if name == _LAST else _WEIGHT)
            scores[2 * place], scores[2 * place + 1] = np.fmax(-score, 0), np.fmax(score, 0)
        scores[-1] = 1 / (1 + np.log1p(series.days[series.lasts] / self.interval))
        return scores


def measure(measurements: Sequence[Measurement], rows: Ints, runs: Runs, series: Series) -> Matrix:
    """The columns of all the measurements as CSC, given each one's row in the dictionary of codes, or -1."""
    from scipy import sparse

    values: list[Floats] = [np.zeros(0, np.float32)]
    cases, lengths = [np.zeros(0, np.int32)], [np.zeros(1, np.intp)]
    for measurement, row in zip(measurements, rows, strict=True):
        chosen = runs.of_code(row)
        if chosen.start == chosen.stop:
            lengths.append(np.zeros(2 * len(measurement.quantiles) + 1, np.intp))
            continue
        scores = measurement.scores(series.take(chosen))
        filled = np.flatnonzero(scores > 0)
        values.append(scores.take(filled))
        cases.append(np.tile(runs.cases[chosen], len(scores)).take(filled).astype(np.int32, copy=False))
        lengths.append(np.count_nonzero(scores, axis=1))
    offsets = np.concatenate(lengths).cumsum().astype(np.int32)
    return sparse.csc_array((np.concatenate(values), np.concatenate(cases), offsets), (runs.shape[0], len(offsets) - 1))


def _statistics(series: Series, interval: float, lowest: float, highest: float, in_full: bool) -> dict[str, Floats]:
    """The mean and the number are of a whole series; the rest, of the window that ends at its last result."""
    if not in_full:
        return {_LAST: series.values[series.lasts].clip(lowest, highest)}
    values, starts, counts = series.values.clip(lowest, highest), series.starts, series.counts
    mean, number = np.add.reduceat(values, starts, dtype=np.float64) / counts, counts.astype(np.float64)
    lags = (series.days - np.repeat(series.days[series.lasts], counts)) / np.float32(interval)
    if not (inside := lags <= _WINDOW).all():
        values, lags, counts = values[inside], lags[inside], np.add.reduceat(inside, starts, dtype=np.intp)
        starts = counts.cumsum() - counts
    last, weights = values[starts + counts - 1], np.exp2(lags / -_HALF_LIFE)
    # From the last value, so that a constant series has no spread and no trend, whatever the rounding.
    changes = values - np.repeat(last, counts)
    recent = last + np.add.reduceat(weights * changes, starts) / np.add.reduceat(weights, starts)
    first_moment, second_moment = (np.add.reduceat(power, starts) / counts for power in (changes, changes * changes))
    variance = (second_moment - first_moment**2).clip(0)
    spread = np.where(counts > 1, variance**0.5, np.nan)
    extremes = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    trend = np.where(number > 1, recent - mean, np.nan)
    return dict(zip(_STATISTICS, (last, recent, mean, values[starts], *extremes, spread, trend, number), strict=True))


def _quantiles(values: Floats) -> Floats:
    """Tied quantiles share the mean of their scores."""
    from scipy.special import ndtr

    values = np.sort(values[~np.isnan(values)])
    if len(values) < _FEWEST_PATIENTS:
        return np.zeros((2, 0))
    places = np.rint(ndtr(_KNOTS) * (len(values) - 1)).astype(np.intp)
    places = places.clip(_FEWEST_IN_A_TAIL - 1, len(values) - _FEWEST_IN_A_TAIL)
    distinct, tied = np.unique(values[places], return_inverse=True)
    scores = np.bincount(tied, _KNOTS) / np.bincount(tied)
    return np.stack([distinct, scores - scores[tied[len(tied) // 2]]])
