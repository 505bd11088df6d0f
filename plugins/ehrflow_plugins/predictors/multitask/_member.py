"""One network of the ensemble, in training."""

from collections.abc import Iterator

import numpy as np
import torch
from attrs import frozen
from scipy import sparse
from torch import Tensor
from torch.nn import functional
from torch.optim.adamw import adamw

from ehrflow_core import Bools, Floats, Ints
from ehrflow_plugins.predictors.linear_solver import Linear
from ehrflow_plugins.predictors.multitask._batches import Batch, Entries, Source
from ehrflow_plugins.predictors.multitask.families import RELATIONS
from ehrflow_plugins.predictors.multitask.lessons import Lessons
from ehrflow_plugins.predictors.multitask.model import Network, damping

_TASKS = _FORECAST, _FILL_IN, _RECALL = range(3)
_LEARNING_RATE = 4e-3
_EPSILON = 3e-4  # Large, so that AdamW does not give rare codes the steps of common ones.
_DECAY, _AT_ROWS = 1.5, 34_000  # Weight decay falls with the square root of the rows.
_WORTH_OF_A_TIMELINE = 1 / 8  # of a labelled row
_STRONGEST_DECAY = 10
_INPUT_DROPOUT, _UNIT_DROPOUT = 0.25, 0.25
_LARGEST_BATCH = 256
_ROWS_FOR_MEANS = 5000
_FILL_IN_WEIGHT, _RECALL_WEIGHT, _OTHER_OUTPUT_WEIGHT = 1.5, 0.5, 0.7


@frozen
class Recipe:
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
    def descend(self, strictness: float, share: float) -> None:
        assert self.value.grad is not None
        adamw(
            [self.value],
            [self.value.grad],
            *self._state,
            lr=self._rate,
            weight_decay=self._decay * strictness,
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

    def __init__(self, source: Source, lessons: Lessons, allowed: Bools, recipe: Recipe, rng: np.random.Generator):
        self._source, self._recipe, self._rng, self._steps = source, recipe, rng, 0
        self._generator = torch.Generator(source.device).manual_seed(int(rng.integers(2**62)))
        labelled = lessons.labelled[allowed[lessons.labelled]]
        timelines = lessons.timelines[allowed[lessons.timelines] & recipe.fill_in]
        pairs = lessons.pairs[allowed[lessons.pairs[:, 0]] & recipe.recall]
        batch = min(2 * np.sqrt(len(labelled)), _LARGEST_BATCH)
        fill_batch = np.clip(2 * np.sqrt(len(timelines)), 2 * batch, 2 * _LARGEST_BATCH)
        self._easing = max(1.5 * float(batch), 50)  # steps until the weight decay has halved
        self._labelled = _shuffled(labelled, batch, rng)
        self._timelines = _shuffled(timelines, fill_batch, rng) if len(timelines) else None
        self._pairs = _shuffled(pairs, 0.5 * batch, rng) if len(pairs) else None

        is_open = lessons.open[labelled]
        rates = ((lessons.coming[labelled] & is_open).sum(axis=0) + 0.5) / (is_open.sum(axis=0) + 1)
        # Every disease counts alike in the mean AUC, so common ones must not take over the units.
        usual = np.median(rates[: recipe.diseases])
        emphasis = (np.maximum(rates, usual / 2) / (2 * usual)) ** -0.3
        emphasis[recipe.diseases :] *= _OTHER_OUTPUT_WEIGHT
        self._emphasis = source.tensor(emphasis.astype(np.float32))
        decay = min(
            _DECAY * (_AT_ROWS / (len(labelled) + _WORTH_OF_A_TIMELINE * len(timelines))) ** 0.5, _STRONGEST_DECAY
        )
        # Uncentred, the columns that most patients have would act as one huge bias.
        rows = lessons.inputs[rng.permutation(labelled)[:_ROWS_FOR_MEANS]]
        self._means = source.tensor(damping(rows.power(2).sum(axis=1)) @ rows / np.float32(rows.shape[0]))
        self._start(lessons.inputs.shape[1], np.log(rates / (1 - rates)), decay)

    def _start(self, inputs: int, log_odds: Floats, decay: float) -> None:
        units, outputs, tasks = self._recipe.units, len(log_odds), len(_TASKS)
        start = {  # the value, the relative learning rate, and the weight decay
            "hidden": (self._rng.normal(0, 0.05, (inputs, units)), 1, decay),
            "hidden_bias": (np.zeros((tasks, units)), 1, 0),
            "output": (self._rng.normal(0, 0.02, (outputs, units)), 1, decay),
            "output_above": (np.zeros((self._source.above.shape[1], units)), 1, decay),
            "output_over_time": (np.zeros((outputs, units)), 0.3, decay),
            "gain": (np.ones((tasks, outputs)), 1, 0),
            "bias": (np.tile(log_odds, (tasks, 1)), 1, 0),
            "kin": (np.zeros((tasks, RELATIONS, 1)), 3, 0),
            "kin_by_disease": (np.zeros((tasks, RELATIONS, self._recipe.diseases)), 1, decay),
        }
        self._weights = {
            name: _Weights(self._source.tensor(value.astype(np.float32)), _LEARNING_RATE * rate, decay)
            for name, (value, rate, decay) in start.items()
        }

    def step(self) -> None:
        self._find_gradients(list(self._draw()))
        self._steps += 1
        # The average covers the last third of the steps, and at most about a hundred.
        share = max(0.01, 3 / (self._steps + 2)) if self._recipe.averaging else 1
        # Weight decay eases as training goes on, so that early stopping also chooses its strength.
        strictness = 2 / (1 + self._steps / self._easing)
        for weights in self._weights.values():
            weights.descend(strictness, share)

    def _draw(self) -> Iterator[tuple[int, float, Batch]]:
        """Each task, the weight of its loss, and a batch of it."""
        yield _FORECAST, 1.0, self._source.forecast(next(self._labelled))
        if self._timelines is not None:
            yield _FILL_IN, _FILL_IN_WEIGHT, self._source.fill_in(next(self._timelines), self._generator)
        if self._pairs is not None:
            _, earlier, following = next(self._pairs).T
            yield _RECALL, _RECALL_WEIGHT, self._source.recall(earlier + 1 + self._rng.integers(following), earlier)

    def _find_gradients(self, lessons: list[tuple[int, float, Batch]]) -> None:
        weights, diseases = {name: part.value for name, part in self._weights.items()}, self._recipe.diseases
        sizes = [len(batch.truth) for *_, batch in lessons]
        whole = Entries.stack([batch.entries for *_, batch in lessons], sizes)
        factors = damping(whole.values.new_zeros(sum(sizes)).index_add_(0, whole.rows, whole.values.square()))
        entries = whole._replace(values=whole.values * self._dropout(whole.values.shape, _INPUT_DROPOUT))
        sums = entries.times(weights["hidden"].detach(), sum(sizes)).requires_grad_()
        centre = (self._means @ weights["hidden"].detach()).requires_grad_()
        parts = (
            (sums * factors[:, None] - centre).split_with_sizes(sizes),
            self._source.kin(entries, sum(sizes)).split_with_sizes(sizes),
        )

        outputs, slopes, layers = [], [], self._output_layers(weights)
        for (task, share, batch), units, kin in zip(lessons, *parts, strict=True):
            units = functional.gelu(units + weights["hidden_bias"][task]) * self._dropout(units.shape, _UNIT_DROPOUT)
            found = functional.linear(units, layers[task] * weights["gain"][task, :, None], weights["bias"][task])
            direct = (kin * (weights["kin"][task] + weights["kin_by_disease"][task])).sum(1)
            # The slope of the log loss; its value is never needed.
            slope = found.detach()
            slope[:, :diseases] += direct.detach()
            slope.sigmoid_().sub_(batch.truth).mul_(batch.counted).mul_(self._emphasis * (share / len(slope)))
            outputs += [found, direct]
            slopes += [slope, slope[:, :diseases]]
        torch.autograd.backward(outputs, slopes)
        assert sums.grad is not None
        assert centre.grad is not None
        # Twice as fast as the gradient of `embedding_bag`.
        weights["hidden"].grad = (
            entries.transposed().times(sums.grad, len(weights["hidden"])).addr_(self._means, centre.grad)
        )

    def _dropout(self, shape: torch.Size, share: float) -> Tensor:
        draws = torch.rand(shape, generator=self._generator, device=self._source.device)
        return draws.gt_(share).div_(1 - share)

    def _output_layers(self, weights: dict[str, Tensor]) -> tuple[Tensor, ...]:
        """For each task. What goes with a disease is the first guess at what comes before or after it."""
        together = torch.addmm(weights["output"], self._source.above, weights["output_above"], alpha=0.5)
        over_time = together + weights["output_over_time"]
        return over_time, together, over_time

    def network(self) -> Network:
        """The forecasting part of the averaged weights, as arrays of its own."""
        weights, diseases = {name: part.average for name, part in self._weights.items()}, self._recipe.diseases
        output = self._output_layers(weights)[_FORECAST] * weights["gain"][_FORECAST, :, None]
        kin = _array(weights["kin"][_FORECAST] + weights["kin_by_disease"][_FORECAST])
        return Network(
            Linear(
                _array(weights["hidden"]), _array(weights["hidden_bias"][_FORECAST] - self._means @ weights["hidden"])
            ),
            Linear(_array(output[:diseases].T), _array(weights["bias"][_FORECAST, :diseases])),
            self._source.links.kin @ sparse.vstack([sparse.diags_array(relation) for relation in kin], format="csr"),
        )


def _array(tensor: Tensor) -> Floats:
    return tensor.cpu().numpy().copy()


def _shuffled(items: Ints, size: float, rng: np.random.Generator) -> Iterator[Ints]:
    """Batches without end, of about this size, which use every item once before any twice."""
    while True:
        yield from np.array_split(rng.permutation(items), int(np.clip(round(len(items) / size), 1, len(items))))
