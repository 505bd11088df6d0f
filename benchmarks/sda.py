"""The first layer of `sda` at 41,072 columns: time to the held-out loss that dense PyTorch with Adam reaches.

Both sides train the same model, from the same start, with the paper's noise, on one core. The loss is exact, on the
same masked rows, and its measurement is not timed.
"""

from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.timing import Cost, Row, time_call
from benchmarks.wide_data import wide_counts
from ehrflow_core import Matrix, one_core
from ehrflow_plugins.representers.sda import Sda
from ehrflow_plugins.representers.sda._inputs import Inputs
from ehrflow_plugins.representers.sda._training import Trainer

OPTIONS = Sda(noise=0.05)
ROWS, HELD_OUT = 25_600, 512
ADAM_RATE = 0.01  # 0.001, 0.003 and 0.03 reached a higher loss in short trials
STEPS_BETWEEN_CHECKS = 2

Parameters = tuple[Tensor, Tensor, Tensor]  # weights, hidden bias, visible bias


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


def train_densely(matrix: Matrix, start: Parameters, rate: float = ADAM_RATE) -> Parameters:
    """One pass over the rows."""
    weights, hidden, visible = parameters = tuple(part.clone().requires_grad_() for part in start)
    adam, generator = torch.optim.Adam(parameters, lr=rate, fused=True), torch.Generator().manual_seed(0)
    for first in range(0, matrix.shape[0], OPTIONS.batch_size):
        batch = torch.from_numpy(matrix[first : first + OPTIONS.batch_size].toarray())
        adam.zero_grad()
        dense_loss(parameters, batch, generator).backward()
        adam.step()
    return weights.detach(), hidden.detach(), visible.detach()


def measure(scale: float = 1.0) -> list[Row]:
    matrix = wide_counts(max(round(ROWS * scale), 1024) + HELD_OUT)
    # Scaled beforehand as `sda` would, so that both sides reconstruct the same numbers.
    highest = matrix[HELD_OUT:].max(axis=0).toarray()
    matrix.data = np.minimum(matrix.data / np.maximum(highest, 1e-9)[matrix.indices], 1)
    watched, training = torch.from_numpy(matrix[:HELD_OUT].toarray()), matrix[HELD_OUT:]

    def held_out_loss(parameters: Parameters) -> float:
        return float(dense_loss(parameters, watched, torch.Generator().manual_seed(1)))

    with one_core():
        inputs, preparing = time_call(lambda: Inputs.of(training, "cpu"))
        trainer = Trainer(inputs, OPTIONS, torch.Generator().manual_seed(0))
        start = plain(trainer, inputs)
        reached, peer = time_call(lambda: train_densely(training, start))
        target, loss = held_out_loss(reached), held_out_loss(start)
        quality, ours, steps = f"held-out loss from {loss:.0f} to", preparing, trainer.steps(torch.arange(len(inputs)))
        while loss > target and ours.cpu < peer.cpu:
            _, cost = time_call(lambda: list(islice(steps, STEPS_BETWEEN_CHECKS)))
            ours, loss = Cost(ours.wall + cost.wall, ours.cpu + cost.cpu), held_out_loss(plain(trainer, inputs))
    work = f"SDA layer, {len(inputs):,} x {matrix.shape[1]:,}"
    return [Row(work, ours, "dense PyTorch with Adam, one epoch", peer, f"{quality} {loss:.1f} against {target:.1f}")]
