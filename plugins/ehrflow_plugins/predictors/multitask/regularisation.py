"""How hard a network is held back: the fewer the labelled cases, the harder, and the more it leans on other tasks."""

from typing import NamedTuple

import numpy as np

_FEW_CASES, _MANY_CASES = 3000, 20_000


class Regularisation(NamedTuple):
    decay: float
    easing: float  # steps until the weight decay has halved, as a multiple of the batch size
    forecast_dropout: float  # of the inputs
    other_dropout: float  # of the inputs, in filling in and recalling
    unit_dropout: float
    fill_in_batch: float  # as a share of the batch that so many labelled rows would get
    fill_in_weight: float
    recall_weight: float
    finishing: float  # steps on all patients, as a share of those before

    @classmethod
    def for_cases(cls, count: int) -> Regularisation:
        few = cls(1.15, 1.5, 0.15, 0.25, 0.2, 1.2, 3, 0.7, 0.2)
        many = cls(0.9, 1.0, 0.1, 0.2, 0.07, 0.8, 1.25, 0.4, 0.5)
        ends = np.log([_FEW_CASES, _MANY_CASES])
        return cls(*(float(np.interp(np.log(count), ends, pair)) for pair in zip(few, many, strict=True)))
