"""One network of the ensemble, in training."""

from collections.abc import Iterator

import numpy as np
import torch
from attrs import frozen
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from ehrflow_core import Bools, Floats, Ints
from ehrflow_plugins.predictors.linear_solver import Linear
from ehrflow_plugins.predictors.multitask._batches import Batch, Entries, Source
from ehrflow_plugins.predictors.multitask.families import RELATIONS
from ehrflow_plugins.predictors.multitask.lessons import Lessons
from ehrflow_plugins.predictors.multitask.model import Network, damping

FORECAST, FILL_IN, RECALL = range(3)
P = dict(
    lr=4e-3,
    eps=2e-4,
    wd=1.5,
    do=0.3,
    ido=0.1,
    fw=1.0,
    rw=0.5,
    aux=0.7,
    dw=0.3,
    FB=2,
    RB=1,
    delta=0.3,
    ho=0.5,
    ema=0.01,
    init=0.05,
    klr=3,
    anext=1,
    wp=0.5,
    B=256,
    rd=1,
)


@frozen
class Recipe:
    units: int
    diseases: int
    fill_in: bool
    recall: bool
    averaging: bool


class Member:
    """Learns from the rows of the patients in `allowed`, and from nothing else of the others."""

    def __init__(self, source: Source, lessons: Lessons, allowed: Bools, recipe: Recipe, rng: np.random.Generator):
        self._source, self._recipe, self._rng, self._steps = source, recipe, rng, 0
        self._generator = torch.Generator(source.device).manual_seed(int(rng.integers(2**62)))
        labelled = lessons.labelled[allowed[lessons.labelled]]
        timelines = lessons.timelines[allowed[lessons.timelines] & recipe.fill_in]
        pairs = lessons.pairs[allowed[lessons.pairs[:, 0]] & recipe.recall]
        batch = P["B"]
        self._labelled = _shuffled(labelled, batch, rng)
        self._timelines = _shuffled(timelines, int(P["FB"] * batch), rng) if len(timelines) else None
        self._pairs = _shuffled(pairs, int(P["RB"] * batch), rng) if len(pairs) else None

        is_open = lessons.open[labelled]
        rates = ((lessons.coming[labelled] & is_open).sum(axis=0) + 0.5) / (is_open.sum(axis=0) + 1)
        # Every disease counts alike in the mean AUC, so common ones must not take over the units.
        usual = np.median(rates[: recipe.diseases])
        emphasis = (np.maximum(rates, usual / 2) / (2 * usual)) ** -P["dw"]
        emphasis[recipe.diseases :] *= P["aux"]
        self._emphasis = source.tensor(emphasis.astype(np.float32))
        self._start(lessons.inputs.shape[1], np.log(rates / (1 - rates)), len(labelled))

    def _start(self, inputs: int, log_odds: Floats, rows: int) -> None:
        units, outputs, diseases = self._recipe.units, len(log_odds), self._recipe.diseases
        decay = P["wd"] * (20_000 / max(rows, 1) * 1) ** P["wp"]
        decay = min(decay, 10)
        start = {  # the value, the relative learning rate, and the weight decay
            "hidden": (self._rng.normal(0, P["init"], (inputs, units)), 1, decay),
            "hidden_bias": (np.zeros((3, units)), 1, 0),
            "output": (self._rng.normal(0, 0.02, (outputs, units)), 1, decay),
            "output_above": (np.zeros((self._source.above.shape[1], units)), 1, decay),
            "output_over_time": (np.zeros((outputs, units)), P["delta"], decay),
            "gain": (np.ones((3, outputs)), 1, 0),
            "bias": (np.tile(log_odds, (3, 1)), 1, 0),
            "kin": (np.zeros((3, RELATIONS, 1)), P["klr"], 0),
            "kin_by_disease": (np.zeros((3, RELATIONS, diseases)), 1, decay),
        }
        self._weights = {
            name: self._source.tensor(value.astype(np.float32)).requires_grad_() for name, (value, *_) in start.items()
        }
        self._average = {name: weights.detach().clone() for name, weights in self._weights.items()}
        groups = [
            {"params": [self._weights[name]], "lr": P["lr"] * rate, "weight_decay": decay}
            for name, (_, rate, decay) in start.items()
        ]
        self._optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), eps=P["eps"], fused=True)

    def step(self) -> None:
        self._descend()
        self._steps += 1
        share = max(P["ema"], 3 / (self._steps + 2)) if self._recipe.averaging else 1
        for name, weights in self._weights.items():
            self._average[name].lerp_(weights.detach(), share)

    def _draw(self) -> Iterator[tuple[int, float, Batch]]:
        yield FORECAST, 1.0, self._source.forecast(next(self._labelled))
        if self._timelines is not None:
            yield FILL_IN, P["fw"], self._source.fill_in(next(self._timelines), self._generator)
        if self._pairs is not None:
            _, earlier, following = next(self._pairs).T
            yield RECALL, P["rw"], self._source.recall(earlier + 1 + self._rng.integers(following), earlier)

    def _descend(self) -> None:
        weights, diseases = self._weights, self._recipe.diseases
        tasks, shares, batches = zip(*self._draw(), strict=True)
        sizes = [len(batch.truth) for batch in batches]
        starts = np.cumsum([0, *sizes]).tolist()
        parts = (
            batch.entries._replace(rows=batch.entries.rows + start)
            for batch, start in zip(batches, starts, strict=False)
        )
        sums, kin = self._read(Entries(*map(torch.cat, zip(*parts, strict=True))), starts[-1])
        logits, slopes, shared = [], [], self._shared_output(weights)
        for task, share, batch, units, related in zip(
            tasks, shares, batches, sums.split(sizes), kin.split(sizes), strict=True
        ):
            units = functional.gelu(units + weights["hidden_bias"][task])
            units = units * self._kept(units.shape, P["do"])
            found = torch.addmm(weights["bias"][task], units, self._output(weights, shared, task).T)
            direct = (related * (weights["kin"][task] + weights["kin_by_disease"][task])).sum(1)
            # The slope of the log loss, whose value is never needed.
            slope = found.detach().clone()
            slope[:, :diseases] += direct.detach()
            slope.sigmoid_().sub_(batch.truth.float()).mul_(batch.counted).mul_(self._emphasis * (share / len(slope)))
            if task == FORECAST and not P["anext"]:
                slope[:, diseases:] = 0
            logits += [found, direct]
            slopes += [slope, slope[:, :diseases]]
        self._optimiser.zero_grad()
        torch.autograd.backward(logits, slopes)
        self._optimiser.step()

    def _read(self, entries: Entries, count: int) -> tuple[Tensor, Tensor]:
        """Each row's input to the units, and what it has of each disease's kin."""
        rows, columns, values = entries
        factors = damping(values.new_zeros(count).index_add_(0, rows, values * values)) / (1 - P["ido"])
        rows, columns, values = entries.where(self._kept(values.shape, P["ido"]))
        offsets = torch.searchsorted(rows, torch.arange(count, device=rows.device))
        sums, kin = (
            functional.embedding_bag(columns, table, offsets, mode="sum", per_sample_weights=values)
            for table in (self._weights["hidden"], self._source.kin)
        )
        return sums * factors[:, None], kin.view(count, RELATIONS, -1)

    def _kept(self, shape: torch.Size, dropped: float) -> Tensor:
        draws = torch.rand(shape, generator=self._generator, device=self._source.device)
        return draws.gt_(dropped).div_(1 - dropped)

    def _shared_output(self, weights: dict[str, Tensor]) -> Tensor:
        return torch.addmm(weights["output"], self._source.above, weights["output_above"], alpha=P["ho"])

    def _output(self, weights: dict[str, Tensor], shared: Tensor, task: int) -> Tensor:
        return (
            shared if task == FILL_IN or (task == RECALL and not P["rd"]) else shared + weights["output_over_time"]
        ) * weights["gain"][task, :, None]

    def network(self) -> Network:
        """The forecasting part of the averaged weights, as arrays of its own."""
        weights, diseases = self._average, self._recipe.diseases
        output = self._output(weights, self._shared_output(weights), FORECAST)[:diseases].T
        kin = _array(weights["kin"][FORECAST] + weights["kin_by_disease"][FORECAST])
        return Network(
            Linear(_array(weights["hidden"]), _array(weights["hidden_bias"][FORECAST])),
            Linear(_array(output), _array(weights["bias"][FORECAST, :diseases])),
            self._source.links.kin @ sparse.vstack([sparse.diags_array(relation) for relation in kin], format="csr"),
        )


def _array(tensor: Tensor) -> Floats:
    return tensor.cpu().numpy().copy()


def _shuffled(items: Ints, size: int, rng: np.random.Generator) -> Iterator[Ints]:
    """Batches without end, of about this size, which use every item once before any twice."""
    while True:
        yield from np.array_split(rng.permutation(items), max(round(len(items) / size), 1))
