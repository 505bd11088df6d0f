"""The ways in which a code becomes a column."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from attrs import frozen

from ehrflow_core import Floats, Matrix
from ehrflow_plugins.representers.timeline.summary import Summary

QUANTILES = (0.1, 0.3, 0.7, 0.9)
_VERY_LOW, _LOW, _HIGH, _VERY_HIGH = range(len(QUANTILES))
_FAINTEST = 0.05


@frozen(eq=False)
class Scene:
    """What a view looks at."""

    summary: Summary
    last_began: Floats  # for each case, days since its last encounter began
    cuts: Floats  # (measured runs, QUANTILES), of the training patients' last values; NaN if there were too few


@frozen
class View:
    part: Literal["codes", "time_scales", "lab_values", "bins"]
    label: str  # a template for the column's name
    measure: Callable[[Scene], Matrix]  # cases x codes
    # What a view says again of a code counts for less, so that a penalty on weights favours the plain count.
    weight: float = 0.5
    counted: bool = False

    def values(self, sums: Floats) -> Floats:
        """From totals over a concept's codes. A count saturates: once is 1, twice 1.5, and no number reaches 3."""
        return np.float32(self.weight) * (3 * sums / (sums + 2) if self.counted else np.minimum(sums, 1))


def _count(scene: Scene) -> Matrix:
    return scene.summary.recorded.matrix(scene.summary.recorded.counts)


def _last_encounter(scene: Scene) -> Matrix:
    recorded = scene.summary.recorded
    return recorded.matrix(scene.summary.days <= scene.last_began[recorded.cases] + 1e-9)


def _fading(half_life: float) -> Callable[[Scene], Matrix]:
    def measure(scene: Scene) -> Matrix:
        left = np.exp2(scene.summary.days / -half_life)
        return scene.summary.recorded.matrix(left * (left >= _FAINTEST))

    return measure


def _abnormal(scene: Scene) -> Matrix:
    return scene.summary.recorded.matrix(scene.summary.abnormal)


def _last_abnormal(scene: Scene) -> Matrix:
    return scene.summary.recorded.matrix(scene.summary.last_abnormal)


def _beyond(cut: int, *, mean: bool = False) -> Callable[[Scene], Matrix]:
    def measure(scene: Scene) -> Matrix:
        values = scene.summary.mean_values if mean else scene.summary.last_values
        return scene.summary.measured.matrix((np.less if cut <= _LOW else np.greater)(values, scene.cuts[:, cut]))

    return measure


def _trend(sign: int) -> Callable[[Scene], Matrix]:
    def measure(scene: Scene) -> Matrix:
        change = scene.summary.last_values - scene.summary.mean_values
        return scene.summary.measured.matrix(sign * change > (scene.cuts[:, _HIGH] - scene.cuts[:, _LOW]) / 2)

    return measure


# Saved models refer to these by name: to change what one means, add another.
VIEWS = {
    "ever": View("codes", "{name}", _count, weight=1, counted=True),
    "last encounter": View("time_scales", "{name}, in the last encounter", _last_encounter),
    "months": View("time_scales", "{name}, in recent months", _fading(60), weight=0.35),
    "years": View("time_scales", "{name}, in recent years", _fading(730), weight=0.35),
    "abnormal": View("lab_values", "{name}, abnormal", _abnormal, counted=True),
    "last abnormal": View("lab_values", "{name}, last result abnormal", _last_abnormal),
    # Only models of format 1 have bins.
    "very low": View("bins", "", _beyond(_VERY_LOW), weight=1),
    "low": View("bins", "", _beyond(_LOW)),
    "high": View("bins", "", _beyond(_HIGH)),
    "very high": View("bins", "", _beyond(_VERY_HIGH), weight=1),
    "mean low": View("bins", "", _beyond(_LOW, mean=True)),
    "mean high": View("bins", "", _beyond(_HIGH, mean=True)),
    "falling": View("bins", "", _trend(-1)),
    "rising": View("bins", "", _trend(1)),
}
