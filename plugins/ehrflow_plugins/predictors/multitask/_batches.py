"""Batches of the three tasks, drawn from the training set."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ehrflow_core import Bools, Floats, Ints, Matrix
from ehrflow_plugins.predictors.multitask.families import Families
from ehrflow_plugins.predictors.multitask.model import damping
from ehrflow_plugins.predictors.multitask.training_set import TrainingSet

TASKS = FORECAST, FILL_IN, RECALL = range(3)
_HIDDEN_SHARE = 0.15


class Batch(NamedTuple):
    inputs: Matrix  # CSR, the batch's own; a hidden entry is a stored zero
    truth: Bools  # rows x outputs
    weights: Bools | Floats


class Lesson(NamedTuple):
    """A batch as the layers take it."""

    task: int
    inputs: Matrix  # of the first layer
    related: Floats  # the inputs of the direct path
    truth: Floats
    weights: Floats
    shares: Floats  # networks x rows: 0 where a network holds the row aside


class Sampler:
    """Shared by all networks, and never changed."""

    def __init__(self, data: TrainingSet, links: Families) -> None:
        self.data, self.links = data, links
        self._slot_of_column, self._slots_of_family = links.slots()
        self._slots = links.outputs.shape[1] + sum(links.spans.shape) + 1
        self._is_diagnosis = links.outputs.sum(axis=0) > 0  # Death, say, is never filled in or recalled.

    def draw(self, task: int, items: Ints, rng: np.random.Generator) -> Batch:
        if task == FORECAST:
            return self.forecast(items)
        return (self.fill_in if task == FILL_IN else self.recall)(items, rng)

    def forecast(self, rows: Ints) -> Batch:
        """Its outputs are each outcome in each interval, then the other diagnoses."""
        data = self.data
        truth = np.hstack([data.hazards.values[rows].reshape(len(rows), -1), data.others_next[rows]])
        weights = np.hstack([data.hazards.weights[rows].reshape(len(rows), -1), data.others_at_risk[rows]])
        return Batch(data.inputs[rows], truth, weights)

    def recall(self, pairs: Ints, rng: np.random.Generator) -> Batch:
        _, earlier, following = pairs.T
        later, has = earlier + 1 + rng.integers(following), self.data.has
        return Batch(self.data.inputs[later], has[earlier], ~has[later] & self._is_diagnosis)

    def fill_in(self, rows: Ints, rng: np.random.Generator) -> Batch:
        """Hide some of each row's families, one at least, and the broad concepts that only they gave rise to."""
        families, inputs = self.data.families[rows], self.data.inputs[rows]
        firsts, counts = np.arange(len(rows)) * self._slots, np.diff(families.indptr)
        draws = rng.random(families.nnz)
        visible = draws > np.repeat(np.minimum.reduceat(draws, families.indptr[:-1]).clip(_HIDDEN_SHARE), counts)
        shown = np.zeros((len(rows), self._slots), np.bool_)
        shown.put(np.repeat(firsts, counts)[visible, None] + self._slots_of_family[families.indices[visible]], True)
        shown[:, -1] = True
        inputs.data *= shown.take(np.repeat(firsts, np.diff(inputs.indptr)) + self._slot_of_column.take(inputs.indices))
        return Batch(inputs, self.data.has[rows], ~shown[:, : len(self._is_diagnosis)] & self._is_diagnosis)


def thinned(inputs: Matrix, related: Matrix, dropout: float, rng: np.random.Generator) -> tuple[Matrix, Floats]:
    """The first layer's inputs after dropout, made in place, and the direct path's."""
    squares = sparse.csr_array((np.square(inputs.data), inputs.indices, inputs.indptr), shape=inputs.shape)
    factors = damping(squares @ np.ones(inputs.shape[1], np.float32))
    inputs.data *= dropout_factors(inputs.nnz, dropout, rng)
    inputs.eliminate_zeros()
    direct = (inputs @ related).toarray()
    inputs.data *= factors.repeat(np.diff(inputs.indptr))
    return inputs, direct


def dropout_factors(count: int, share: float, rng: np.random.Generator) -> Floats:
    """Their mean is 1. Random bytes are several times cheaper than random floats."""
    draws = rng.bit_generator.random_raw(-(-count // 8)).view(np.uint8)[:count]
    least = round(256 * share)
    return (draws >= least) * np.float32(256 / (256 - least))
