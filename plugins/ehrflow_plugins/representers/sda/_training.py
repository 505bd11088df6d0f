"""Training one layer after another, each until its loss on held-out rows stops falling."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import call

import torch
from attrs import astuple
from torch import Tensor

from ehrflow_core import Context, Matrix, OptionError, one_core
from ehrflow_plugins.representers.sda import Layer, Sda
from ehrflow_plugins.representers.sda._autoencoder import Autoencoder, Gradient, Map, Noisy, Piece, Sample, corrupt
from ehrflow_plugins.representers.sda._inputs import Inputs

_HELD_OUT = 512
_FEWEST_BATCHES, _SMALLEST_BATCH = 12, 16  # Small data gets smaller batches, and so enough steps.
_CHECKS = 12
_PATIENCE = 3
_LEAST_GAIN = 0.002  # of all that the layer has gained, over the last `_PATIENCE` checks
_CODED_VALUES = 100_000_000  # bounds the rows that the deeper layers learn from
_CODED_ROWS = 1024


class Trainer:
    """Row-wise Adagrad: one step size for each column, so that a step changes only the columns that it touched."""

    def __init__(self, inputs: Inputs, options: Sda, generator: torch.Generator) -> None:
        self.model = model = Autoencoder.start(inputs, options.units, options.noise, options.activity, generator)
        self._inputs, self.options, self._generator = inputs, options, generator
        self._chances = sampling_chances(inputs.means[inputs.head :], options.sampled_columns)
        self._squares, self._visible_squares, self._hidden_squares = (
            torch.full_like(like, 1e-6) for like in (inputs.means, model.visible_bias, model.hidden_bias)
        )

    def steps(self, rows: Tensor, each: Map = map) -> Iterator[int]:
        """Pass over these rows for ever, yielding the size of each batch once it has been learned from."""
        batches = self._batches(rows)
        noisy, sample = next(batches)
        while True:
            gradient, size = self.model.gradient(noisy, sample, each), len(noisy.head)
            # Drawing the next batch cannot be split, so it goes on beside the updates.
            updates: list[Callable[[], None]] = [partial(self._update_weights, piece) for piece in gradient.weights]
            (noisy, sample), *_ = each(call, [batches.__next__, *updates])
            self._update_biases(gradient)
            yield size

    def noisy(self, rows: Tensor) -> Noisy:
        return corrupt(self._inputs.batch(rows), self.options.noise, self._generator)

    def _batches(self, rows: Tensor) -> Iterator[tuple[Noisy, Sample]]:
        batches = max(len(rows) // self.options.batch_size, min(_FEWEST_BATCHES, len(rows) // _SMALLEST_BATCH), 1)
        while True:
            order = torch.randperm(len(rows), generator=self._generator, device=rows.device)
            for batch in rows[order].tensor_split(batches):
                yield self.noisy(batch), draw_sample(self._chances, self._generator)

    def _update_weights(self, piece: Piece) -> None:
        columns, gradient = piece()
        self._squares[columns] += torch.linalg.vector_norm(gradient, dim=1).square_() / gradient.shape[1]
        sizes = -self.options.learning_rate * self._squares[columns].rsqrt()[:, None]
        if isinstance(columns, slice):
            self.model.weights[columns].addcmul_(gradient, sizes)
        else:
            self.model.weights.index_add_(0, columns, gradient.mul_(sizes))

    def _update_biases(self, gradient: Gradient) -> None:
        model, rate = self.model, self.options.learning_rate
        for bias, slope, squares in (
            (model.visible_bias, gradient.visible_bias, self._visible_squares),
            (model.hidden_bias, gradient.hidden_bias, self._hidden_squares),
        ):
            bias.addcdiv_(slope, squares.addcmul_(slope, slope).sqrt(), value=-rate)
        model.code_centre.lerp_(gradient.mean_code, 0.5)


def sampling_chances(means: Tensor, columns: int) -> Tensor:
    """Each column's chance of being reconstructed. They sum to about `columns`, and the most frequent are certain."""
    if len(means) <= columns:
        return torch.ones_like(means)
    importance = (means + 1e-9).sqrt()
    chances = torch.zeros_like(means)
    for _ in range(8):  # What the certain columns cannot use goes to the others.
        uncertain = chances < 1
        chances = torch.where(
            uncertain, importance * (columns - (~uncertain).sum()).clamp(min=1) / (importance * uncertain).sum(), 1
        )
    return chances.clamp_(max=1)


def draw_sample(chances: Tensor, generator: torch.Generator) -> Sample:
    columns = (torch.rand(len(chances), generator=generator, device=chances.device) < chances).nonzero()[:, 0]
    return Sample(columns, chances[columns].reciprocal())


def train_layers(matrix: Matrix, options: Sda, context: Context) -> tuple[Layer, ...]:
    device = context.torch_device()
    generator = torch.Generator(device).manual_seed(context.draw_seed("sda"))
    inputs = Inputs.of(matrix, device)
    # The first of these rows are held out of every layer.
    order = torch.randperm(len(inputs), generator=generator, device=device)
    layers = []
    # One pool serves every step: starting threads for each would take as long as a step.
    with one_core(), ThreadPoolExecutor(context.jobs, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        each: Map = pool.map if context.jobs > 1 and device == "cpu" else map
        for depth in range(1, options.layers + 1):
            trainer = Trainer(inputs, options, generator)
            model, losses = _train(trainer, order, each, context, f"Training autoencoder layer {depth}")
            layers.append(_export(model, inputs, losses))
            if depth < options.layers:
                inputs = _codes(model, inputs, order[: _CODED_VALUES // options.units], each, context)
                order = torch.arange(len(inputs), device=device)
    return tuple(layers)


def _train(
    trainer: Trainer, order: Tensor, each: Map, context: Context, description: str
) -> tuple[Autoencoder, dict[float, float]]:
    """The model at its lowest held-out loss, and that loss by epoch."""
    held_out = min(_HELD_OUT, -(-len(order) // 10))
    watched = trainer.noisy(order[:held_out])
    training = order[held_out:] if len(order) > held_out else order
    model, steps, most = trainer.model, trainer.steps(training, each), trainer.options.most_rows(len(training))
    losses, shown = {0.0: float(model.loss(watched, each)) / held_out}, 0
    parts = astuple(model, recurse=False)
    best = [torch.empty_like(part) for part in parts]
    lowest = torch.inf
    with context.progress.task(description, most) as advance:
        while shown < most and not _stalled(list(losses.values())):
            next_check = min(shown + most / _CHECKS, most)
            while shown < next_check:
                shown += (size := next(steps))
                advance(size)
            losses[shown / len(training)] = loss = float(model.loss(watched, each)) / held_out
            if loss < lowest:
                lowest = loss
                for kept, part in zip(best, parts, strict=True):
                    kept.copy_(part)
    if lowest == torch.inf:
        raise OptionError("The autoencoder's loss is not finite. Lower --sda.learning-rate, or check its input.")
    return Autoencoder(*best), losses


def _stalled(losses: list[float]) -> bool:
    """The loss before training does not count as a record: the first steps may well raise it."""
    earlier, latest = losses[1:-_PATIENCE], losses[-_PATIENCE:]
    return bool(earlier) and min(earlier) - min(latest) <= _LEAST_GAIN * abs(losses[0] - min(earlier))


def _codes(model: Autoencoder, inputs: Inputs, rows: Tensor, each: Map, context: Context) -> Inputs:
    codes = model.weights.new_empty(len(rows), len(model.hidden_bias))

    def encode(start: int) -> int:
        some = slice(start, start + _CODED_ROWS)
        return len(codes[some].copy_(model.encode(inputs.batch(rows[some]))))

    with context.progress.task("Encoding for the next layer", len(rows)) as advance:
        for size in each(encode, range(0, len(rows), _CODED_ROWS)):
            advance(size)
    return Inputs.of_dense(codes)


def _export(model: Autoencoder, inputs: Inputs, losses: dict[float, float]) -> Layer:
    low, high, weights = (part[inputs.places].cpu().numpy() for part in (inputs.low, inputs.high, model.weights))
    bias = model.hidden_bias - model.input_centre @ model.weights[: inputs.head]
    return Layer(low, high, weights, bias.cpu().numpy(), tuple(losses), tuple(losses.values()))
