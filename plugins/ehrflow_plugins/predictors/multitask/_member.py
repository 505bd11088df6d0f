"""One network in training."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from attrs import frozen
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from ehrflow_core import Bools, Floats, Ints, Matrix
from ehrflow_plugins.predictors.linear.solver import Linear
from ehrflow_plugins.predictors.multitask._batches import Batch, Sampler
from ehrflow_plugins.predictors.multitask._first_layer import Centred
from ehrflow_plugins.predictors.multitask._weights import Weights
from ehrflow_plugins.predictors.multitask.families import RELATIONS
from ehrflow_plugins.predictors.multitask.model import Network, SecondLayer, damping
from ehrflow_plugins.predictors.multitask.regularisation import Regularisation
from ehrflow_plugins.predictors.multitask.training_set import TrainingSet

_TASKS = _FORECAST, _FILL_IN, _RECALL = range(3)
_OTHER_OUTPUT_WEIGHT = 0.85
_RARITY = 0.1  # An output weighs as its positives to the minus this power, so that common ones do not rule the layers.
_LEARNING_RATE, _AT_BATCH = 0.014, 240  # Smaller batches are noisier, and get a lower rate.
_EPSILON = 1.5e-3  # Large, and twice that in the first layer, so that rare codes do not get the steps of common ones.
_AT_ROWS = 34_000  # Weight decay is as stated here, and falls with the square root of the rows.
_WORTH_OF_A_TIMELINE = 1 / 8  # of a labelled row
_STRONGEST_DECAY = 5
_ROWS_A_SHARD = 1000
_ROWS_FOR_MEANS, _LEAST_MEAN = 5000, 0.002
_LEAST_SHARE = 0.006
_BATCH = 1.65  # times the square root of the rows

type Shard = tuple[dict[int, tuple[Ints, float]], np.random.Generator]  # by task, rows and each one's weight
type Mapper = Callable[[Callable[[Shard], list[Tensor | None]], list[Shard]], Iterator[list[Tensor | None]]]


@frozen
class Architecture:
    units: int
    fill_in: bool
    recall: bool
    averaging: bool
    device: str


class Member:
    """Learns from the `allowed` rows. All the rows of a patient must be allowed, or none.

    Where the data is `scale` times what the sampler holds, `feed` it one part after another.
    """

    def __init__(
        self, sampler: Sampler, allowed: Bools, architecture: Architecture, rng: np.random.Generator, scale: int = 1
    ):
        self._sampler, self._architecture, self._rng, self.steps = sampler, architecture, rng, 0
        self._scale = scale
        data, links = sampler.data, sampler.links
        self.regularisation = given = Regularisation.for_cases(len(data.labelled) * scale)
        self._task_weights = 1, given.fill_in_weight, given.recall_weight
        labelled, timelines = self.learn_from(allowed)
        self._easing = max(given.easing * self._batch_size(labelled), 25)
        self._eased_until = np.inf
        _, self._outcomes, self._intervals = data.hazards.values.shape

        self._output_weights = _output_weights(data, labelled)
        own, others = np.split(self._output_weights, [self._outcomes])
        self._forecast_weights = np.r_[own.repeat(self._intervals), others]

        # Outputs under one broad concept share part of their weights.
        above = (links.outputs.T @ links.spans).astype(np.bool_).toarray()
        self._above = self._tensor(above[:, above.sum(axis=0) > 1].astype(np.float32))
        self._related = links.related
        # Uncentred, the columns that most patients have would act as one huge bias.
        rows = data.inputs[rng.permutation(labelled)[:_ROWS_FOR_MEANS]]
        means = damping(rows.power(2).sum(axis=1)) @ rows / np.float32(rows.shape[0])
        self._means = sparse.csr_array(means[None] * (abs(means) > _LEAST_MEAN))
        worth = scale * (len(labelled) + _WORTH_OF_A_TIMELINE * len(timelines))
        self._weights = self._start(labelled, min(given.decay * (_AT_ROWS / worth) ** 0.5, _STRONGEST_DECAY))
        self.remember()

    def learn_from(self, allowed: Bools) -> tuple[Ints, Ints]:
        """Draw batches from these rows from now on. Returns the labelled ones, and the timelines to fill in."""
        data, architecture = self._sampler.data, self._architecture
        labelled = data.labelled[allowed[data.labelled]]
        timelines = data.timelines[allowed[data.timelines] & architecture.fill_in]
        pairs = data.pairs[allowed[data.pairs[:, 0]] & architecture.recall]
        batch = self._batch_size(labelled)
        self.steps_an_epoch = len(labelled) / batch
        sizes = (
            batch,
            np.clip(self.regularisation.fill_in_batch * self._batch_size(timelines), batch, 3 * batch),
            0.4 * batch,
        )
        self._batches = {
            task: _shuffled(items, size, self._rng)
            for task, items, size in zip(_TASKS, (labelled, timelines, pairs), sizes, strict=True)
            if len(items)
        }
        return labelled, timelines

    def _batch_size(self, rows: Ints) -> float:
        return _BATCH * float(np.sqrt(max(len(rows), 1) * self._scale))

    def feed(self, sampler: Sampler, rng: np.random.Generator) -> None:
        """Learn from all of another part of the data, with the same columns and outputs."""
        self._sampler, self._rng = sampler, rng
        self.learn_from(np.ones(len(sampler.data.hazards.values), np.bool_))

    def state(self) -> dict[str, Any]:
        """What training has changed, as plain data."""
        arrays = {name: list(map(_array, weights.tensors())) for name, weights in self._weights.items()}
        return {"steps": self.steps, "weights": arrays}

    @torch.no_grad()
    def restore(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for name, weights in self._weights.items():
            for tensor, array in zip(weights.tensors(), state["weights"][name], strict=True):
                tensor.copy_(self._tensor(array))

    def remember(self) -> None:
        self._remembered = self.steps, deepcopy(self._weights)

    def go_back(self) -> None:
        """To the state last remembered. From there, weight decay eases no further."""
        self.steps, self._weights = self._remembered
        self._eased_until = self.steps

    def _start(self, labelled: Ints, decay: float) -> dict[str, Weights]:
        data, units, tasks = self._sampler.data, self._architecture.units, len(_TASKS)
        by_interval = data.hazards.take(labelled).base_log_odds()
        positives, at_risk = (flags[labelled].sum(axis=0) for flags in (data.others_next, data.others_at_risk))
        log_odds = np.r_[by_interval[:, 0], np.log((positives + 0.5) / (at_risk - positives + 0.5))]
        inputs, second, outputs = data.inputs.shape[1], -(-units // 2), len(log_odds)
        start = {  # the value, the relative learning rate, and the weight decay
            "hidden": (self._rng.normal(0, 0.04, (inputs, units)), 1, decay),
            # How much more each column counts in a forecast than in the other tasks.
            "gate": (np.zeros(inputs), 3, decay / 10),
            "hidden_bias": (np.zeros((tasks, units)), 1, 0),
            "second": (self._rng.normal(0, 0.1, (units, second)), 1, 0.85 * decay),
            "second_bias": (np.zeros((tasks, second)), 1, 0),
            "second_to_first": (np.zeros((second, units)), 1, 0.85 * decay),
            "output": (self._rng.normal(0, 0.02, (outputs, units)), 1, decay),
            "output_above": (np.zeros((self._above.shape[1], units)), 1, decay),
            "output_over_time": (np.zeros((outputs, units)), 0.3, decay),
            "gain": (np.ones((tasks, outputs)), 1, 0),
            "bias": (np.tile(log_odds, (tasks, 1)), 1, 0),
            "related": (np.zeros((tasks, RELATIONS, 1)), 3, 0),
            "related_by_outcome": (np.zeros((tasks, RELATIONS, self._outcomes)), 1, decay),
            # How each interval's hazard departs from its outcome's.
            "interval": (np.zeros((by_interval.size, units)), 0.3, decay),
            "interval_bias": ((by_interval - by_interval[:, :1]).ravel(), 1, 0),
        }
        epsilons = dict.fromkeys(("hidden", "gate"), 2 * _EPSILON)
        base_rate = _LEARNING_RATE * min(self._batch_size(labelled) / _AT_BATCH, 1) ** 0.5
        return {
            name: Weights(self._tensor(value.astype(np.float32)), base_rate * rate, decay, epsilons.get(name, _EPSILON))
            for name, (value, rate, decay) in start.items()
        }

    def step(self, mapper: Mapper = map, rate_factor: float = 1) -> None:
        """The shards are the same, and are summed in the same order, however many threads `mapper` has."""
        drawn = {task: next(batches) for task, batches in self._batches.items()}
        count = min(-(-sum(map(len, drawn.values())) // _ROWS_A_SHARD), *map(len, drawn.values()))
        shards = [
            ({task: (rows[number::count], self._task_weights[task] / len(rows)) for task, rows in drawn.items()}, rng)
            for number, rng in enumerate(self._rng.spawn(count))
        ]
        by_shard = list(mapper(self._gradients, shards))
        self.steps += 1
        # The average covers the last third of the steps, and at most a few hundred.
        share = max(_LEAST_SHARE, 3 / (self.steps + 2)) if self._architecture.averaging else 1
        # Weight decay eases as training goes on, so that early stopping also chooses its strength.
        eased = min(self.steps, self._eased_until) / self._easing
        decay_factor = 2 / (1 + eased + (eased / 3) ** 2)
        for weights, parts in zip(self._weights.values(), zip(*by_shard, strict=True), strict=True):
            if gradients := [part for part in parts if part is not None]:
                for more in gradients[1:]:
                    gradients[0] += more
                weights.descend(gradients[0], rate_factor, decay_factor, share)

    def _draw(self, task: int, rows: Ints, rng: np.random.Generator) -> Batch:
        if task == _FORECAST:
            return self._sampler.forecast(rows)
        return (self._sampler.fill_in if task == _FILL_IN else self._sampler.recall)(rows, rng)

    def _gradients(self, shard: Shard) -> list[Tensor | None]:
        """All tasks pass through the layers together. The forecasts' rows come first."""
        parts, rng = shard
        batches = {task: self._draw(task, rows, rng) for task, (rows, _) in parts.items()}
        sizes = [len(batch.truth) for batch in batches.values()]
        weights = {name: part.value for name, part in self._weights.items()}
        hidden, gates, *rest = weights.values()
        hidden, gates = hidden.detach(), 1 + gates.detach()
        forecasts, *others = (batch.inputs for batch in batches.values())
        thinned = [self._thinned(forecasts, self.regularisation.forecast_dropout, rng)]
        if others:
            thinned.append(self._thinned(sparse.vstack(others, format="csr"), self.regularisation.other_dropout, rng))
        centred, relations = zip(*thinned, strict=True)
        related = self._tensor(np.vstack(relations)).view(sum(sizes), RELATIONS, -1)

        tasks = self._tensor(np.eye(len(_TASKS), dtype=np.float32)[list(batches)].repeat(sizes, axis=0))
        sums = torch.cat([centred[0].times(hidden, gates), *(rows.times(hidden) for rows in centred[1:])])
        sums.requires_grad_()
        units = functional.gelu(torch.addmm(sums, tasks, weights["hidden_bias"]))
        units = units * self._tensor(_dropout(units.numel(), self.regularisation.unit_dropout, rng)).view_as(units)
        second = functional.gelu(torch.addmm(tasks @ weights["second_bias"], units, weights["second"]))
        units = torch.addmm(units, second, weights["second_to_first"])
        layers, surrogate = self._output_layers(weights, batches), sums.new_zeros(())
        for (task, batch), layer, own_units, own_related in zip(
            batches.items(), layers, units.split(sizes), related.split(sizes), strict=True
        ):
            found = functional.linear(own_units, *layer)
            direct = (own_related * (weights["related"][task] + weights["related_by_outcome"][task])).sum(1)
            if task == _FORECAST and self._intervals > 1:
                direct = direct.repeat_interleave(self._intervals, 1)
            # The slope of the log loss; its value is never needed.
            slope, own = found.detach().clone(), direct.shape[1]
            slope[:, :own] += direct.detach()
            slope.sigmoid_().sub_(self._tensor(batch.truth.astype(np.float32)))
            by_output = self._forecast_weights if task == _FORECAST else self._output_weights
            slope.mul_(self._tensor(batch.weights * (by_output * np.float32(parts[task][1]))))
            # Handed the slopes themselves, autograd would spend seconds importing sympy.
            surrogate = surrogate + torch.dot(found.view(-1), slope.view(-1)) + (direct * slope[:, :own]).sum()
        of_sums, *gradients = torch.autograd.grad(surrogate, [sums, *rest], allow_unused=True)
        gated = centred[0].transposed_times(of_sums[: sizes[0]])
        of_gates = torch.linalg.vecdot(gated, hidden)
        if not others:
            return [gated.mul_(gates[:, None]), of_gates, *gradients]
        of_hidden = centred[1].transposed_times(of_sums[sizes[0] :]).addcmul_(gated, gates[:, None])
        return [of_hidden, of_gates, *gradients]

    def _thinned(self, inputs: Matrix, dropout: float, rng: np.random.Generator) -> tuple[Centred, Floats]:
        """The first layer's inputs after dropout, and the direct path's."""
        squares = sparse.csr_array((np.square(inputs.data), inputs.indices, inputs.indptr), shape=inputs.shape)
        factors = damping(squares @ np.ones(inputs.shape[1], np.float32))
        inputs.data *= _dropout(inputs.nnz, dropout, rng)
        inputs.eliminate_zeros()
        related = (inputs @ self._related).toarray()
        inputs.data *= factors.repeat(np.diff(inputs.indptr))
        return Centred(inputs, self._means, self._architecture.device), related

    def _output_layers(self, weights: dict[str, Tensor], tasks: Iterable[int]) -> Iterator[tuple[Tensor, Tensor]]:
        """What goes with a disease is the first guess at what comes before or after it."""
        together = torch.addmm(weights["output"], self._above, weights["output_above"], alpha=0.5)
        over_time = together + weights["output_over_time"]

        def by_interval(whole: Tensor, departures: Tensor) -> Tensor:
            own, others = whole[: self._outcomes], whole[self._outcomes :]
            return torch.cat([own.repeat_interleave(self._intervals, 0) + departures, others])

        for task in tasks:
            layer = (together if task == _FILL_IN else over_time) * weights["gain"][task, :, None]
            bias = weights["bias"][task]
            if task == _FORECAST and self._intervals > 1:
                layer, bias = by_interval(layer, weights["interval"]), by_interval(bias, weights["interval_bias"])
            yield layer, bias

    def _tensor(self, array: Matrix) -> Tensor:
        return torch.as_tensor(array, device=self._architecture.device)

    def network(self) -> Network:
        """The forecasting part of the averaged weights, as arrays of its own."""
        weights, own = {name: part.average for name, part in self._weights.items()}, self._outcomes * self._intervals
        output, bias = (part[:own] for part in next(self._output_layers(weights, [_FORECAST])))
        related = _array(weights["related"][_FORECAST] + weights["related_by_outcome"][_FORECAST])
        direct = self._related @ sparse.vstack([sparse.diags_array(relation) for relation in related], format="csr")
        hidden = weights["hidden"] * (1 + weights["gate"][:, None])
        return Network(
            Linear(
                _array(hidden),
                _array(weights["hidden_bias"][_FORECAST] - self._tensor(self._means.toarray()[0]) @ hidden),
            ),
            Linear(_array(output.T), _array(bias)),
            direct[:, np.arange(own) // self._intervals],
            SecondLayer(
                Linear(_array(weights["second"]), _array(weights["second_bias"][_FORECAST])),
                _array(weights["second_to_first"] @ output.T),
            ),
        )


def _output_weights(data: TrainingSet, rows: Ints) -> Floats:
    """The mean positive of the study's own outcomes weighs 1."""
    own = data.hazards.values[rows].sum(axis=(0, 2)) + 5.0
    weights = np.r_[own**-_RARITY, _OTHER_OUTPUT_WEIGHT * (data.others_next[rows].sum(axis=0) + 5.0) ** -_RARITY]
    return np.asarray(weights / np.average(own**-_RARITY, weights=own), np.float32)


def _dropout(count: int, share: float, rng: np.random.Generator) -> Floats:
    """Factors whose mean is 1. Random bytes are several times cheaper than random floats."""
    draws = rng.bit_generator.random_raw(-(-count // 8)).view(np.uint8)[:count]
    least = round(256 * share)
    return (draws >= least) * np.float32(256 / (256 - least))


def _array(tensor: Tensor) -> Floats:
    return tensor.cpu().numpy().copy()


def _shuffled(items: Ints, size: float, rng: np.random.Generator) -> Iterator[Ints]:
    """Batches without end, of about this size, which use every item once before any twice."""
    while True:
        yield from np.array_split(rng.permutation(items), int(np.clip(round(len(items) / size), 1, len(items))))
