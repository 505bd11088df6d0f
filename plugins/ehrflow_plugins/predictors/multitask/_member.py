"""One network of the ensemble, in training."""

from collections.abc import Iterator
from copy import deepcopy
from typing import cast

import numpy as np
import torch
from attrs import frozen
from scipy import sparse
from torch import Tensor
from torch.nn import functional
from torch.optim.adamw import adamw

from ehrflow_core import Bools, Floats, Ints
from ehrflow_plugins.predictors.linear.solver import Linear
from ehrflow_plugins.predictors.multitask._batches import Batch, Entries, Sampler
from ehrflow_plugins.predictors.multitask.families import RELATIONS
from ehrflow_plugins.predictors.multitask.model import Network, SecondLayer, damping
from ehrflow_plugins.predictors.multitask.training_set import TrainingSet

_TASKS = _FORECAST, _FILL_IN, _RECALL = range(3)
_LEARNING_RATE = 8e-3
_EPSILON = 1.5e-3  # Large, so that AdamW does not give rare codes the steps of common ones.
_DECAY, _AT_ROWS = 0.9, 34_000  # Weight decay falls with the square root of the rows.
_WORTH_OF_A_TIMELINE = 1 / 8  # of a labelled row
_STRONGEST_DECAY = 5
_INPUT_DROPOUT, _UNIT_DROPOUT = 0.25, 0.2
_LARGEST_BATCH = 256
_ROWS_FOR_MEANS = 5000
_FILL_IN_WEIGHT, _RECALL_WEIGHT, _OTHER_OUTPUT_WEIGHT = 3.0, 0.7, 0.7


@frozen
class Architecture:
    units: int
    diseases: int
    fill_in: bool
    recall: bool
    averaging: bool


class _Weights:
    """A tensor, its running average, and AdamW's state. `torch.optim`'s classes take seconds to import a compiler."""

    def __init__(self, value: Tensor, rate: float, decay: float) -> None:
        self.average, self.value = value.clone(), value.requires_grad_()
        self._state = [torch.zeros_like(value)], [torch.zeros_like(value)], list[Tensor](), [value.new_zeros(())]
        self._rate, self._decay = rate, decay

    @torch.no_grad()
    def descend(self, decay_factor: float, share: float) -> None:
        assert self.value.grad is not None
        adamw(
            [self.value],
            [self.value.grad],
            *self._state,
            lr=self._rate,
            weight_decay=self._decay * decay_factor,
            beta1=0.9,
            beta2=0.99,
            eps=_EPSILON,
            amsgrad=False,
            maximize=False,
            fused=True,
        )
        self.value.grad = None
        self.average.lerp_(self.value, share)


class Member:
    """Learns from the `allowed` rows. All the rows of a patient must be allowed, or none."""

    def __init__(
        self, sampler: Sampler, data: TrainingSet, allowed: Bools, architecture: Architecture, rng: np.random.Generator
    ):
        self._sampler, self._data, self._architecture, self._rng, self._steps = sampler, data, architecture, rng, 0
        self._generator = torch.Generator(sampler.device).manual_seed(int(rng.integers(2**62)))
        labelled, timelines = self._learn_from(allowed)
        self._easing = max(1.5 * _batch_size(labelled), 50)  # steps until the weight decay has halved

        at_risk = data.at_risk[labelled]
        rates = ((data.targets[labelled] & at_risk).sum(axis=0) + 0.5) / (at_risk.sum(axis=0) + 1)
        output_weights = np.where(np.arange(len(rates)) < architecture.diseases, 1, _OTHER_OUTPUT_WEIGHT)
        self._output_weights = sampler.tensor(output_weights.astype(np.float32))
        decay = min(
            _DECAY * (_AT_ROWS / (len(labelled) + _WORTH_OF_A_TIMELINE * len(timelines))) ** 0.5, _STRONGEST_DECAY
        )
        # Uncentred, the columns that most patients have would act as one huge bias.
        rows = data.inputs[rng.permutation(labelled)[:_ROWS_FOR_MEANS]]
        self._means = sampler.tensor(damping(rows.power(2).sum(axis=1)) @ rows / np.float32(rows.shape[0]))
        self._weights = self._start(data.inputs.shape[1], np.log(rates / (1 - rates)), decay)
        self.remember()

    def _learn_from(self, allowed: Bools) -> tuple[Ints, Ints]:
        """Draw batches from these rows from now on. Returns the labelled ones, and the timelines to fill in."""
        data, architecture, rng = self._data, self._architecture, self._rng
        labelled = data.labelled[allowed[data.labelled]]
        timelines = data.timelines[allowed[data.timelines] & architecture.fill_in]
        pairs = data.pairs[allowed[data.pairs[:, 0]] & architecture.recall]
        batch = _batch_size(labelled)
        fill_batch = np.clip(2 * np.sqrt(len(timelines)), 2 * batch, 2 * _LARGEST_BATCH)
        self._labelled = _shuffled(labelled, batch, rng)
        self._timelines = _shuffled(timelines, fill_batch, rng) if len(timelines) else None
        self._pairs = _shuffled(pairs, 0.5 * batch, rng) if len(pairs) else None
        return labelled, timelines

    def remember(self) -> None:
        self._remembered = self._steps, deepcopy(self._weights)

    def go_on_with_everyone(self) -> None:
        """Return to the state last remembered, and allow all rows."""
        self._steps, self._weights = self._remembered
        self._learn_from(np.ones(len(self._data.at_risk), np.bool_))

    def _start(self, inputs: int, log_odds: Floats, decay: float) -> dict[str, _Weights]:
        units, outputs, tasks = self._architecture.units, len(log_odds), len(_TASKS)
        second = -(-units // 2)
        start = {  # the value, the relative learning rate, and the weight decay
            "hidden": (self._rng.normal(0, 0.05, (inputs, units)), 1, decay),
            "hidden_bias": (np.zeros((tasks, units)), 1, 0),
            # How much more each column counts in a forecast than in the other tasks.
            "gate": (np.zeros(inputs), 3, decay / 10),
            "second": (self._rng.normal(0, 0.1, (units, second)), 1, decay),
            "second_bias": (np.zeros((tasks, second)), 1, 0),
            "second_to_first": (np.zeros((second, units)), 1, decay),
            "output": (self._rng.normal(0, 0.02, (outputs, units)), 1, decay),
            "output_above": (np.zeros((self._sampler.above.shape[1], units)), 1, decay),
            "output_over_time": (np.zeros((outputs, units)), 0.3, decay),
            "gain": (np.ones((tasks, outputs)), 1, 0),
            "bias": (np.tile(log_odds, (tasks, 1)), 1, 0),
            "related": (np.zeros((tasks, RELATIONS, 1)), 3, 0),
            "related_by_disease": (np.zeros((tasks, RELATIONS, self._architecture.diseases)), 1, decay),
        }
        return {
            name: _Weights(self._sampler.tensor(value.astype(np.float32)), _LEARNING_RATE * rate, decay)
            for name, (value, rate, decay) in start.items()
        }

    def step(self) -> None:
        self._find_gradients(list(self._draw()))
        self._steps += 1
        # The average covers the last third of the steps, and at most about a hundred.
        share = max(0.01, 3 / (self._steps + 2)) if self._architecture.averaging else 1
        # Weight decay eases as training goes on, so that early stopping also chooses its strength.
        decay_factor = 2 / (1 + self._steps / self._easing)
        for weights in self._weights.values():
            weights.descend(decay_factor, share)

    def _draw(self) -> Iterator[tuple[int, float, Batch]]:
        """Each task, the weight of its loss, and a batch of it."""
        yield _FORECAST, 1.0, self._sampler.forecast(next(self._labelled))
        if self._timelines is not None:
            yield _FILL_IN, _FILL_IN_WEIGHT, self._sampler.fill_in(next(self._timelines), self._generator)
        if self._pairs is not None:
            _, earlier, following = next(self._pairs).T
            yield _RECALL, _RECALL_WEIGHT, self._sampler.recall(earlier + 1 + self._rng.integers(following), earlier)

    def _find_gradients(self, batches: list[tuple[int, float, Batch]]) -> None:
        weights, diseases = {name: part.value for name, part in self._weights.items()}, self._architecture.diseases
        hidden, layers = weights["hidden"].detach(), self._output_layers(weights)
        outputs, slopes, inputs, means, sums, centres = [], [], [], [], [], []
        for task, share, (entries, truth, mask) in batches:
            factors = damping(truth.new_zeros(len(truth)).index_add_(0, entries.rows, entries.values.square()))
            entries = entries.where(self._draws(entries.values) > _INPUT_DROPOUT).scaled(1 / (1 - _INPUT_DROPOUT))
            related, mean = self._sampler.related(entries, len(truth)), self._means
            if task == _FORECAST:
                gates = 1 + weights["gate"]
                entries, mean = entries.scaled(gates.index_select(0, entries.columns)), mean * gates
            inputs.append(entries._replace(values=entries.values.detach()))
            means.append(mean.detach())
            sums.append(_watched(entries.times(hidden, len(truth))))
            centres.append(_watched(mean @ hidden))

            units = functional.gelu((weights["hidden_bias"][task] - centres[-1]).addcmul(sums[-1], factors[:, None]))
            units = units * self._draws(units).gt_(_UNIT_DROPOUT).div_(1 - _UNIT_DROPOUT)
            second = functional.gelu(torch.addmm(weights["second_bias"][task], units, weights["second"]))
            units = torch.addmm(units, second, weights["second_to_first"])
            found = functional.linear(units, layers[task] * weights["gain"][task, :, None], weights["bias"][task])
            direct = (related * (weights["related"][task] + weights["related_by_disease"][task])).sum(1)
            # The slope of the log loss; its value is never needed.
            slope = found.detach()
            slope[:, :diseases] += direct.detach()
            slope.sigmoid_().sub_(truth).mul_(mask).mul_(self._output_weights * (share / len(slope)))
            outputs += [found, direct]
            slopes += [slope, slope[:, :diseases]]
        torch.autograd.backward(outputs, slopes)
        # Twice as fast as the gradient of `embedding_bag`.
        by_column = Entries.stack(inputs, [len(part) for part in sums]).transposed()
        weights["hidden"].grad = by_column.times(torch.cat(_gradients(sums)), len(hidden)).addmm_(
            torch.stack(means, 1), torch.stack(_gradients(centres))
        )

    def _draws(self, like: Tensor) -> Tensor:
        return torch.rand(like.shape, generator=self._generator, device=self._sampler.device)

    def _output_layers(self, weights: dict[str, Tensor]) -> tuple[Tensor, ...]:
        """For each task. What goes with a disease is the first guess at what comes before or after it."""
        together = torch.addmm(weights["output"], self._sampler.above, weights["output_above"], alpha=0.5)
        over_time = together + weights["output_over_time"]
        return over_time, together, over_time

    def network(self) -> Network:
        """The forecasting part of the averaged weights, as arrays of its own."""
        weights, diseases = {name: part.average for name, part in self._weights.items()}, self._architecture.diseases
        output = self._output_layers(weights)[_FORECAST] * weights["gain"][_FORECAST, :, None]
        related = _array(weights["related"][_FORECAST] + weights["related_by_disease"][_FORECAST])
        hidden = weights["hidden"] * (1 + weights["gate"][:, None])
        return Network(
            Linear(_array(hidden), _array(weights["hidden_bias"][_FORECAST] - self._means @ hidden)),
            Linear(_array(output[:diseases].T), _array(weights["bias"][_FORECAST, :diseases])),
            self._sampler.links.related
            @ sparse.vstack([sparse.diags_array(relation) for relation in related], format="csr"),
            SecondLayer(
                Linear(_array(weights["second"]), _array(weights["second_bias"][_FORECAST])),
                _array(weights["second_to_first"] @ output[:diseases].T),
            ),
        )


def _batch_size(labelled: Ints) -> float:
    return min(2 * float(np.sqrt(len(labelled))), _LARGEST_BATCH)


def _watched(tensor: Tensor) -> Tensor:
    """The tensor, set to keep its gradient."""
    tensor.requires_grad_().retain_grad()
    return tensor


def _gradients(tensors: list[Tensor]) -> list[Tensor]:
    return [cast(Tensor, tensor.grad) for tensor in tensors]


def _array(tensor: Tensor) -> Floats:
    return tensor.cpu().numpy().copy()


def _shuffled(items: Ints, size: float, rng: np.random.Generator) -> Iterator[Ints]:
    """Batches without end, of about this size, which use every item once before any twice."""
    while True:
        yield from np.array_split(rng.permutation(items), int(np.clip(round(len(items) / size), 1, len(items))))
