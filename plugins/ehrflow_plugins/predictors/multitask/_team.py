"""Networks in training. They share their batches, which are most of what a small step costs."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from attrs import frozen
from scipy import sparse
from torch import Tensor

from ehrflow_core import Bools, Floats, Ints
from ehrflow_plugins.predictors.multitask._batches import FORECAST, TASKS, Lesson, Sampler, thinned
from ehrflow_plugins.predictors.multitask._layers import BY_COLUMN, PACE, Layers
from ehrflow_plugins.predictors.multitask._weights import Weights
from ehrflow_plugins.predictors.multitask.model import Network, damping
from ehrflow_plugins.predictors.multitask.regularisation import Regularisation
from ehrflow_plugins.predictors.multitask.training_set import TrainingSet

_OTHER_OUTPUT_WEIGHT = 0.85
_RARITY = 0.1  # An output's weight falls with this power of its positives, so that common ones do not rule the layers.
_LEARNING_RATE, _AT_BATCH = 0.014, 240  # Smaller batches are noisier, and get a lower rate.
_EPSILON = 1.5e-3  # Large, and twice that in the first layer, so that rare codes do not get the steps of common ones.
_AT_ROWS = 34_000  # Weight decay is as stated here, and falls with the square root of the rows.
_WORTH_OF_A_TIMELINE = 1 / 8  # of a labelled row
_STRONGEST_DECAY = 5
_ROWS_A_SHARD = 900
_ROWS_FOR_MEANS, _LEAST_MEAN = 5000, 0.002
_LEAST_SHARE = 0.006  # of one step in the running average
_SMALL_SHARE, _STEPS_AN_AVERAGE = 0.05, 4
_BATCH = 1.65  # times the square root of the rows

type Shard = tuple[dict[int, tuple[Ints, float]], np.random.Generator]  # by task, rows and each one's weight
type Mapper = Callable[[Callable[[Shard], dict[str, Tensor]], list[Shard]], Iterator[dict[str, Tensor]]]


@frozen
class Architecture:
    units: int
    fill_in: bool
    recall: bool
    averaging: bool
    device: str


class Team:
    """Each network learns from the rows that its row of `allowed` marks: all of a patient's, or none.

    Where the data is `scale` times what the sampler holds, `feed` it one part after another.
    """

    def __init__(
        self, sampler: Sampler, allowed: Bools, architecture: Architecture, rng: np.random.Generator, scale: int = 1
    ):
        self._architecture, self._scale, self.steps = architecture, scale, 0
        data = sampler.data
        self.regularisation = given = Regularisation.for_cases(len(data.labelled) * scale)
        self._task_weights = 1, given.fill_in_weight, given.recall_weight
        self.feed(sampler, rng)
        self.learn_from(allowed)
        self._easing, self._eased_until = max(given.easing * self._batch_size(data.labelled), 25), np.inf
        _, outcomes, intervals = data.hazards.values.shape
        by_output = _output_weights(data, allowed.all(axis=0))
        forecast = np.r_[by_output[:outcomes].repeat(intervals), by_output[outcomes:]]
        self._output_weights = [forecast if task == FORECAST else by_output for task in TASKS]

        # Uncentred, the columns that most patients have would act as one huge bias.
        rows = data.inputs[rng.permutation(data.labelled)[:_ROWS_FOR_MEANS]]
        means = damping(rows.power(2).sum(axis=1)) @ rows / np.float32(rows.shape[0])
        means = sparse.csr_array(means[None] * (abs(means) > _LEAST_MEAN))
        self._layers = Layers.of(sampler.links, means, outcomes, intervals, architecture.device)
        self._weights = self._start(data, allowed)
        self.remember()

    def _start(self, data: TrainingSet, allowed: Bools) -> dict[str, Weights]:
        starts = []
        for rows in map(data.labelled.compress, allowed[:, data.labelled]):
            positives, at_risk = (flags[rows].sum(axis=0) for flags in (data.others_next, data.others_at_risk))
            log_odds = data.hazards.take(rows).base_log_odds(), np.log((positives + 0.5) / (at_risk - positives + 0.5))
            starts.append(self._layers.start(self._architecture.units, *log_odds, self._rng))
        worth = len(data.labelled) + _WORTH_OF_A_TIMELINE * len(data.timelines) * self._architecture.fill_in
        worth *= self._scale * allowed[:, data.labelled].mean()
        decay = min(self.regularisation.decay * (_AT_ROWS / worth) ** 0.5, _STRONGEST_DECAY)
        rate, weights = _LEARNING_RATE * min(self._batch_size(data.labelled) / _AT_BATCH, 1) ** 0.5, {}
        for name, (rate_factor, decay_factor) in PACE.items():
            stacked = np.stack([start[name] for start in starts], axis=int(name in BY_COLUMN), dtype=np.float32)
            value, epsilon = (
                torch.as_tensor(stacked, device=self._architecture.device),
                _EPSILON * (1 + (name in BY_COLUMN)),
            )
            weights[name] = Weights(value, rate * rate_factor, decay * decay_factor, epsilon)
        return weights

    def feed(self, sampler: Sampler, rng: np.random.Generator) -> None:
        """Learn from all of this part of the data. Every part has the same columns and outputs."""
        self._sampler, self._rng = sampler, rng
        data, architecture = sampler.data, self._architecture
        batch = self._batch_size(data.labelled)
        self.steps_an_epoch = len(data.labelled) / batch
        fill_in = np.clip(self.regularisation.fill_in_batch * self._batch_size(data.timelines), batch, 3 * batch)
        wanted = (data.labelled, batch, True), (data.timelines, fill_in, architecture.fill_in)
        self._batches = {
            task: _shuffled(items, size, rng)
            for task, (items, size, used) in enumerate([*wanted, (data.pairs, 0.4 * batch, architecture.recall)])
            if used and len(items)
        }
        self.learn_from(np.ones((1, len(data.hazards.values)), np.bool_))

    def learn_from(self, allowed: Bools) -> None:
        """A network that may use only some of a batch weighs those rows more."""
        used = allowed[:, self._sampler.data.labelled].mean(axis=1, keepdims=True, dtype=np.float32)
        self._shares = allowed / used.clip(0.1)

    def _batch_size(self, rows: Ints) -> float:
        return _BATCH * float(np.sqrt(max(len(rows), 1) * self._scale))

    def state(self) -> dict[str, Any]:
        """What training has changed, as plain data."""
        return {"steps": self.steps, "weights": {name: weights.state() for name, weights in self._weights.items()}}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for name, weights in self._weights.items():
            weights.restore(state["weights"][name])

    def remember(self) -> None:
        self._remembered = self.steps, deepcopy(self._weights)

    def go_back(self) -> None:
        """To the state last remembered. From there, weight decay eases no further."""
        self.steps, self._weights = self._remembered
        self._eased_until = self.steps

    def step(self, mapper: Mapper = map, rate_factor: float = 1) -> None:
        """The shards are the same, and are summed in the same order, however many threads `mapper` has."""
        drawn = {task: next(batches) for task, batches in self._batches.items()}
        count = min(-(-sum(map(len, drawn.values())) // _ROWS_A_SHARD), *map(len, drawn.values()))
        shards = [
            ({task: (rows[number::count], self._task_weights[task] / len(rows)) for task, rows in drawn.items()}, rng)
            for number, rng in enumerate(self._rng.spawn(count))
        ]
        first, *others = mapper(self._gradients, shards)
        self.steps += 1
        # The average covers the last third of the steps, and at most a few hundred.
        share = max(_LEAST_SHARE, 3 / (self.steps + 2)) if self._architecture.averaging else 1
        if share < _SMALL_SHARE:  # Neighbouring steps are alike, and a pass over the weights is dear.
            share *= _STEPS_AN_AVERAGE * (self.steps % _STEPS_AN_AVERAGE == 0)
        # Weight decay eases as training goes on, so that early stopping also chooses its strength.
        eased = min(self.steps, self._eased_until) / self._easing
        decay_factor = 2 / (1 + eased + (eased / 3) ** 2)
        for name, gradient in first.items():
            for more in others:
                gradient.add_(more[name])
            self._weights[name].descend(gradient, rate_factor, decay_factor, share)

    def _gradients(self, shard: Shard) -> dict[str, Tensor]:
        parts, rng = shard
        lessons = [self._lesson(task, rows, weight, rng) for task, (rows, weight) in parts.items()]
        weights = {name: part.value for name, part in self._weights.items()}
        return self._layers.gradients(weights, lessons, self.regularisation.unit_dropout, rng)

    def _lesson(self, task: int, items: Ints, weight: float, rng: np.random.Generator) -> Lesson:
        given, batch = self.regularisation, self._sampler.draw(task, items, rng)
        dropout = given.forecast_dropout if task == FORECAST else given.other_dropout
        inputs, related = thinned(batch.inputs, self._layers.related, dropout, rng)
        weights = batch.weights * (self._output_weights[task] * np.float32(weight))
        rows = items if items.ndim == 1 else items[:, 0]
        return Lesson(task, inputs, related, batch.truth.astype(np.float32), weights, self._shares[:, rows])

    def networks(self) -> list[Network]:
        """From the averaged weights."""
        return list(self._layers.networks({name: part.average for name, part in self._weights.items()}))


def _output_weights(data: TrainingSet, rows: Bools) -> Floats:
    """The mean positive of the study's own outcomes weighs 1."""
    own = data.hazards.values[rows].sum(axis=(0, 2)) + 5.0
    weights = np.r_[own**-_RARITY, _OTHER_OUTPUT_WEIGHT * (data.others_next[rows].sum(axis=0) + 5.0) ** -_RARITY]
    return np.asarray(weights / np.average(own**-_RARITY, weights=own), np.float32)


def _shuffled(items: Ints, size: float, rng: np.random.Generator) -> Iterator[Ints]:
    """Batches without end, of about this size, which use every item once before any twice."""
    while True:
        yield from np.array_split(rng.permutation(items), int(np.clip(round(len(items) / size), 1, len(items))))
