"""The whole default training of `sda` at 41,072 columns, beside ten dense epochs of its first layer alone.

The peer is PyTorch with Adam, from the same kind of start and with the same noise. Both sides use every core. The first
layers' losses are exact, on the same held-out rows. Every dense step takes the same time, so `epochs` lets the peer run
fewer and have its time scaled; its loss is then that of the epochs run.
"""

from itertools import cycle, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.timing import Cost, Row, time_call
from benchmarks.wide_data import wide_counts
from ehrflow_core import Context, Features, Matrix, usable_cores
from ehrflow_plugins.representers.sda import Sda
from ehrflow_plugins.representers.sda._inputs import Inputs
from ehrflow_plugins.representers.sda._training import Trainer

OPTIONS = Sda()
ROWS, HELD_OUT = 25_600, 512
ADAM_RATE = 0.01  # 0.001, 0.003 and 0.03 reached a higher loss in short trials
DENSE_EPOCHS = 10

type Parameters = tuple[Tensor, Tensor, Tensor]  # weights, hidden bias, visible bias


def dense_loss(parameters: Parameters, clean: Tensor, generator: torch.Generator) -> Tensor:
    weights, hidden, visible = parameters
    rows, columns = clean.nonzero().T
    masked = torch.rand(len(rows), generator=generator) < OPTIONS.noise
    noisy = clean.index_put((rows[masked], columns[masked]), torch.zeros(()))
    logits = torch.addmm(visible, torch.addmm(hidden, noisy, weights).sigmoid(), weights.T)
    return binary_cross_entropy_with_logits(logits, clean, reduction="sum") / len(clean)


def plain(trainer: Trainer, inputs: Inputs) -> Parameters:
    """Our model without its centres, in the matrix's order of columns."""
    model = trainer.model
    hidden = model.hidden_bias - model.input_centre @ model.weights[: inputs.head]
    return model.weights[inputs.places], hidden, (model.visible_bias - model.weights @ model.code_centre)[inputs.places]


def train_densely(matrix: Matrix, start: Parameters, epochs: float) -> Parameters:
    weights, hidden, visible = parameters = tuple(part.clone().requires_grad_() for part in start)
    adam, generator = torch.optim.Adam(parameters, lr=ADAM_RATE, fused=True), torch.Generator().manual_seed(0)
    starts = range(0, matrix.shape[0], OPTIONS.batch_size)
    for first in islice(cycle(starts), round(epochs * len(starts))):
        batch = torch.from_numpy(matrix[first : first + OPTIONS.batch_size].toarray())
        adam.zero_grad()
        dense_loss(parameters, batch, generator).backward()
        adam.step()
    return weights.detach(), hidden.detach(), visible.detach()


def measure(scale: float = 1.0, epochs: float = DENSE_EPOCHS) -> list[Row]:
    matrix, context = wide_counts(max(round(ROWS * scale), 10 * HELD_OUT) + HELD_OUT), Context(jobs=usable_cores())
    # Scaled beforehand as `sda` would, so that both sides reconstruct the same numbers.
    matrix.data /= matrix.max(axis=0).toarray()[matrix.indices]
    features = Features(matrix, tuple(map(str, range(matrix.shape[1]))))
    fitted, ours = time_call(lambda: OPTIONS.fit(features, context))

    # The first draw of `sda`'s generator picks the rows that it holds out.
    generator = torch.Generator().manual_seed(context.draw_seed("sda"))
    watched, training = np.split(torch.randperm(matrix.shape[0], generator=generator).numpy(), [HELD_OUT])
    inputs = Inputs.of(matrix, "cpu")
    start = plain(Trainer(inputs, OPTIONS, generator), inputs)
    reached, cost = time_call(lambda: train_densely(matrix[training], start, epochs))
    peer = Cost(cost.wall * DENSE_EPOCHS / epochs, cost.cpu * DENSE_EPOCHS / epochs)
    loss = float(dense_loss(reached, torch.from_numpy(matrix[watched].toarray()), generator))

    work = f"`sda`, {OPTIONS.layers} layers, {len(training):,} x {matrix.shape[1]:,}"
    quality = f"first layer's held-out loss {min(fitted.layers[0].losses):.0f} against {loss:.0f} at epoch {epochs}"
    return [Row(work, ours, f"{DENSE_EPOCHS} dense epochs of one layer", peer, quality)]
