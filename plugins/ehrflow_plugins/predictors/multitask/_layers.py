"""The weights of several networks, stacked so that one operation serves them all, and their gradients."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import torch
from attrs import frozen
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from ehrflow_core import Floats, Matrix
from ehrflow_plugins.predictors.linear.solver import Linear
from ehrflow_plugins.predictors.multitask._batches import FILL_IN, FORECAST, TASKS, Lesson, dropout_factors
from ehrflow_plugins.predictors.multitask._first_layer import Centred
from ehrflow_plugins.predictors.multitask.families import RELATIONS, Families
from ehrflow_plugins.predictors.multitask.model import Network, SecondLayer

type Tensors = Mapping[str, Tensor]
# For each tensor, its learning rate and its weight decay, as multiples of the usual.
PACE = {
    "hidden": (1, 1),
    "gate": (3, 0.1),  # How much more each column counts in a forecast than in the other tasks.
    "hidden_bias": (1, 0),
    "second": (1, 0.85),
    "second_bias": (1, 0),
    "second_to_first": (1, 0.85),
    "output": (1, 1),
    "output_above": (1, 1),  # Outputs under one broad concept share part of their weights.
    "output_over_time": (0.3, 1),
    "gain": (1, 0),
    "bias": (1, 0),
    "related": (3, 0),
    "related_by_outcome": (1, 1),
    "interval": (0.3, 1),  # How each interval's hazard departs from its outcome's.
    "interval_bias": (1, 0),
}
BY_COLUMN = ("hidden", "gate")  # These have the networks on their second axis, and the rest on their first.


@frozen(eq=False)
class Layers:
    """What the networks have in common, and no training changes."""

    related: Matrix  # see `Families`
    above: Tensor  # outputs x broad concepts
    means: Matrix  # one sparse row
    outcomes: int
    intervals: int
    device: str

    @classmethod
    def of(cls, links: Families, means: Matrix, outcomes: int, intervals: int, device: str) -> Layers:
        above = (links.outputs.T @ links.spans).astype(np.bool_).toarray()
        shared = torch.as_tensor(above[:, above.sum(axis=0) > 1].astype(np.float32), device=device)
        return cls(links.related, shared, means, outcomes, intervals, device)

    def start(self, units: int, by_interval: Floats, others: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        """One network, given the base log-odds of each outcome in each interval, and of the other outputs."""
        log_odds = np.r_[by_interval[:, 0], others]
        inputs, second, outputs, tasks = self.means.shape[1], -(-units // 2), len(log_odds), len(TASKS)
        return {
            "hidden": rng.normal(0, 0.04, (inputs, units)),
            "gate": np.zeros((inputs, 1)),
            "hidden_bias": np.zeros((tasks, units)),
            "second": rng.normal(0, 0.1, (units, second)),
            "second_bias": np.zeros((tasks, second)),
            "second_to_first": np.zeros((second, units)),
            "output": rng.normal(0, 0.02, (outputs, units)),
            "output_above": np.zeros((self.above.shape[1], units)),
            "output_over_time": np.zeros((outputs, units)),
            "gain": np.ones((tasks, outputs)),
            "bias": np.tile(log_odds, (tasks, 1)),
            "related": np.zeros((tasks, RELATIONS, 1)),
            "related_by_outcome": np.zeros((tasks, RELATIONS, self.outcomes)),
            "interval": np.zeros((by_interval.size, units)),
            "interval_bias": (by_interval - by_interval[:, :1]).ravel(),
        }

    def gradients(
        self, weights: Tensors, lessons: list[Lesson], dropout: float, rng: np.random.Generator
    ) -> dict[str, Tensor]:
        """Of the weighted log loss. The forecast is the first lesson, and all pass through the layers together."""
        hidden, gates = weights["hidden"].detach(), 1 + weights["gate"].detach()
        forecast, *others = lessons
        gated = Centred([forecast.inputs], self.means, self.device)
        plain = [Centred([lesson.inputs for lesson in others], self.means, self.device)] if others else []
        scratch = hidden * gates
        products = gated.times(scratch), *(rows.times(hidden) for rows in plain)
        sums = torch.cat([product.transpose(0, 1) for product in products], 1).requires_grad_()

        sizes, tasks = [len(lesson.truth) for lesson in lessons], [lesson.task for lesson in lessons]
        marks = self._tensor(np.eye(len(TASKS), dtype=np.float32)[tasks].repeat(sizes, axis=0))
        marks = marks.expand(len(sums), -1, -1)
        units = functional.gelu(torch.baddbmm(sums, marks, weights["hidden_bias"]))
        units = units * self._tensor(dropout_factors(units.numel(), dropout, rng)).view_as(units)
        second = functional.gelu(torch.baddbmm(marks @ weights["second_bias"], units, weights["second"]))
        units = torch.baddbmm(units, second, weights["second_to_first"])

        ends, slopes, of_units = [units], [], []
        for lesson, own, output in zip(
            lessons, torch.split(units, sizes, 1), self._outputs(weights, tasks), strict=True
        ):
            of_own, *of_output = self._output_gradients(lesson, own, *output)
            ends += output
            slopes += of_output
            of_units.append(of_own)
        # Handed the slopes themselves, autograd would spend seconds importing sympy.
        pairs = zip(ends, [torch.cat(of_units, 1), *slopes], strict=True)
        surrogate = torch.stack([torch.dot(end.flatten(), slope.flatten()) for end, slope in pairs]).sum()
        names = [name for name in weights if name not in BY_COLUMN]
        of_sums, *rest = torch.autograd.grad(surrogate, [sums, *map(weights.__getitem__, names)], allow_unused=True)

        of_gated = gated.transposed_times(of_sums[:, : sizes[0]].transpose(0, 1))
        found = {name: gradient for name, gradient in zip(names, rest, strict=True) if gradient is not None}
        found["gate"] = torch.mul(of_gated, hidden, out=scratch).sum(2, keepdim=True)
        if not plain:
            return found | {"hidden": of_gated.mul_(gates)}
        of_plain = plain[0].transposed_times(of_sums[:, sizes[0] :].transpose(0, 1))
        return found | {"hidden": of_plain.addcmul_(of_gated, gates)}

    @torch.no_grad()
    def _output_gradients(
        self, lesson: Lesson, units: Tensor, layer: Tensor, bias: Tensor, direct: Tensor
    ) -> tuple[Tensor, ...]:
        """Of the last four arguments. The log-odds turn into their slopes in place; the loss is never needed."""
        slopes = torch.baddbmm(bias[:, None], units, layer.transpose(1, 2))
        intervals = self.intervals if lesson.task == FORECAST else 1
        own = torch.unflatten(slopes[:, :, : self.outcomes * intervals], 2, (self.outcomes, intervals))
        related = self._tensor(lesson.related).view(-1, RELATIONS, self.outcomes).unbind(1)
        for counts, weights in zip(related, direct.unbind(1), strict=True):
            own.addcmul_(counts[:, :, None], weights[:, None, :, None])
        slopes.sigmoid_().sub_(self._tensor(lesson.truth)).mul_(self._tensor(lesson.weights))
        slopes.mul_(self._tensor(lesson.shares)[:, :, None])
        by_outcome = own.sum(3) if intervals > 1 else own[:, :, :, 0]
        of_direct = torch.stack([(by_outcome * counts).sum(1) for counts in related], 1)
        return slopes @ layer, slopes.transpose(1, 2) @ units, slopes.sum(1), of_direct

    def _outputs(self, weights: Tensors, tasks: Iterable[int]) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Each task's layer, bias and direct path. What goes with a disease is the first guess at what follows it."""
        above = self.above.expand(len(weights["output"]), -1, -1)
        together = torch.baddbmm(weights["output"], above, weights["output_above"], alpha=0.5)
        over_time, direct = together + weights["output_over_time"], weights["related"] + weights["related_by_outcome"]

        def by_interval(whole: Tensor, departures: Tensor) -> Tensor:
            own, others = whole[:, : self.outcomes], whole[:, self.outcomes :]
            return torch.cat([own.repeat_interleave(self.intervals, 1) + departures, others], 1)

        for task in tasks:
            layer = (together if task == FILL_IN else over_time) * weights["gain"][:, task, :, None]
            bias = weights["bias"][:, task]
            if task == FORECAST and self.intervals > 1:
                layer, bias = by_interval(layer, weights["interval"]), by_interval(bias, weights["interval_bias"])
            yield layer, bias, direct[:, task]

    def networks(self, weights: Tensors) -> Iterator[Network]:
        """The forecasting part of each, as arrays of its own."""
        own = self.outcomes * self.intervals
        layers, biases, directs = map(_array, next(self._outputs(weights, [FORECAST])))
        arrays = {name: _array(tensor) for name, tensor in weights.items()}
        for number, (layer, bias, direct) in enumerate(zip(layers[:, :own], biases[:, :own], directs, strict=True)):
            one = {name: array.take(number, axis=int(name in BY_COLUMN)) for name, array in arrays.items()}
            hidden, output = one["hidden"] * (1 + one["gate"]), np.ascontiguousarray(layer.T)
            paths = self.related @ sparse.vstack([sparse.diags_array(relation) for relation in direct], format="csr")
            yield Network(
                Linear(hidden, one["hidden_bias"][FORECAST] - (self.means @ hidden)[0]),
                Linear(output, bias),
                paths[:, np.arange(own) // self.intervals],
                SecondLayer(Linear(one["second"], one["second_bias"][FORECAST]), one["second_to_first"] @ output),
            )

    def _tensor(self, array: Matrix) -> Tensor:
        return torch.as_tensor(array, device=self.device)


def _array(tensor: Tensor) -> Floats:
    return tensor.cpu().numpy().copy()
