"""The training set on the device, and batches drawn from them there."""

from typing import NamedTuple, Self

import numpy as np
import torch
from attrs import frozen
from torch import Tensor
from torch.nn import functional

from ehrflow_core import Ints, Matrix
from ehrflow_plugins.predictors.multitask.families import RELATIONS, Families
from ehrflow_plugins.predictors.multitask.training_set import TrainingSet

_HIDDEN_SHARE = 0.15


class Entries(NamedTuple):
    """The non-zeros of some rows, in order of row."""

    rows: Tensor
    columns: Tensor
    values: Tensor

    def where(self, kept: Tensor) -> "Entries":
        places = kept.nonzero().squeeze(1)
        return Entries(*(part.index_select(0, places) for part in self))

    def scaled(self, factors: Tensor | float) -> "Entries":
        return self._replace(values=self.values * factors)

    @staticmethod
    def stack(parts: "list[Entries]", heights: list[int]) -> "Entries":
        moved = (part._replace(rows=part.rows + sum(heights[:place])) for place, part in enumerate(parts))
        return Entries(*map(torch.cat, zip(*moved, strict=True)))

    def transposed(self) -> "Entries":
        columns, order = self.columns.sort(stable=True)
        return Entries(columns, self.rows.index_select(0, order), self.values.index_select(0, order))

    def times(self, matrix: Tensor, height: int) -> Tensor:
        starts = torch.searchsorted(self.rows, torch.arange(height, dtype=torch.int32, device=matrix.device))
        return functional.embedding_bag(self.columns, matrix, starts.int(), mode="sum", per_sample_weights=self.values)


class Batch(NamedTuple):
    entries: Entries
    truth: Tensor  # rows x outputs
    mask: Tensor


@frozen(eq=False)
class _Sparse:
    offsets: Tensor
    columns: Tensor
    values: Tensor

    @classmethod
    def of(cls, matrix: Matrix, device: str) -> Self:
        parts = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data
        return cls(*(torch.as_tensor(part, device=device) for part in parts))

    def take(self, rows: Tensor) -> Entries:
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        owners = torch.repeat_interleave(lengths)
        shifts = (starts - lengths.cumsum(0) + lengths).index_select(0, owners)
        places = shifts + torch.arange(len(owners), device=rows.device)
        return Entries(owners.int(), self.columns.index_select(0, places), self.values.index_select(0, places))


class Sampler:
    """Shared by all members, and never changed. Only row numbers travel to the device during training."""

    def __init__(self, data: TrainingSet, links: Families, device: str) -> None:
        self.device, self.links = device, links
        self._inputs, self._families = _Sparse.of(data.inputs, device), _Sparse.of(data.families, device)
        self._has, self._coming, self._at_risk = map(self.tensor, (data.has, data.targets, data.at_risk))
        self._slot_of_column, self._slots_of_family = map(self.tensor, links.slots())
        self._slots = links.outputs.shape[1] + sum(links.spans.shape) + 1
        has_related = np.diff(links.related.indptr) > 0
        self._related_rows = self.tensor(np.where(has_related, np.cumsum(has_related), 0).astype(np.int32))
        self._related = self.tensor(np.pad(links.related[has_related].toarray(), ((1, 0), (0, 0))))
        # Outputs under one broad concept share part of their weights.
        above = (links.outputs.T @ links.spans).astype(np.bool_).toarray()
        self.above = self.tensor(above[:, above.sum(axis=0) > 1].astype(np.float32))

    def tensor(self, array: Matrix) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def related(self, entries: Entries, height: int) -> Tensor:
        """What each row has of the codes related to each disease: rows x RELATIONS x diseases."""
        places = self._related_rows.index_select(0, entries.columns)
        return entries._replace(columns=places).where(places).times(self._related, height).view(height, RELATIONS, -1)

    def forecast(self, numbers: Ints) -> Batch:
        rows = self.tensor(numbers)
        return Batch(
            self._inputs.take(rows),
            _floats(self._coming.index_select(0, rows)),
            _floats(self._at_risk.index_select(0, rows)),
        )

    def recall(self, later: Ints, earlier: Ints) -> Batch:
        rows = self.tensor(later)
        return Batch(
            self._inputs.take(rows),
            _floats(self._has.index_select(0, self.tensor(earlier))),
            _floats(~self._has.index_select(0, rows)),
        )

    def fill_in(self, numbers: Ints, generator: torch.Generator) -> Batch:
        """Hide some of each row's families, one at least, and the broad concepts that only they gave rise to."""
        rows = self.tensor(numbers)
        families = self._families.take(rows)
        draws = torch.rand(len(families.rows), generator=generator, device=self.device)
        least = draws.new_ones(len(rows)).scatter_reduce_(0, families.rows.long(), draws, "amin")
        visible = families.where(draws > least.clamp_(min=_HIDDEN_SHARE)[families.rows])
        shown = torch.zeros(len(rows), self._slots, dtype=torch.bool, device=self.device)
        shown[visible.rows[:, None], self._slots_of_family[visible.columns]] = True
        shown[:, -1] = True
        entries = self._inputs.take(rows)
        places = entries.rows * self._slots + self._slot_of_column.index_select(0, entries.columns)
        kept = shown.view(-1).index_select(0, places)
        return Batch(
            entries.where(kept), _floats(self._has.index_select(0, rows)), _floats(~shown[:, : self._has.shape[1]])
        )


def _floats(flags: Tensor) -> Tensor:
    return flags.view(torch.uint8).float()  # Converting bytes is vectorised, and converting booleans is not.
