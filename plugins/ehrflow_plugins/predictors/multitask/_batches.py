"""Batches of the three tasks, drawn from the training set."""

from typing import NamedTuple

import numpy as np

from ehrflow_core import Bools, Floats, Ints, Matrix
from ehrflow_plugins.predictors.multitask.families import Families
from ehrflow_plugins.predictors.multitask.training_set import TrainingSet

_HIDDEN_SHARE = 0.15


class Batch(NamedTuple):
    inputs: Matrix  # CSR, the batch's own; a hidden entry is a stored zero
    truth: Bools  # rows x outputs
    weights: Bools | Floats


class Sampler:
    """Shared by all networks, and never changed."""

    def __init__(self, data: TrainingSet, links: Families) -> None:
        self.data, self.links = data, links
        self._slot_of_column, self._slots_of_family = links.slots()
        self._slots = links.outputs.shape[1] + sum(links.spans.shape) + 1
        self._is_diagnosis = links.outputs.sum(axis=0) > 0  # Death, say, is never filled in or recalled.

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
