"""A layer's training rows, kept on the device and served in batches scaled to [0, 1]."""

from typing import Self

import numpy as np
import torch
from attrs import frozen
from torch import Tensor

from ehrflow_core import Matrix
from ehrflow_plugins.representers.row_batches import row_batches

# A matrix product beats gathering rows for a column that this share of cases have.
_DENSE_SHARE = 0.1


@frozen(eq=False)
class Entries:
    """Non-zero values, in order of row."""

    rows: Tensor
    columns: Tensor
    values: Tensor

    def __getitem__(self, chosen: Tensor) -> Entries:
        return Entries(*(part.index_select(0, chosen) for part in (self.rows, self.columns, self.values)))


@frozen(eq=False)
class Batch:
    """The head's columns in full, and the non-zeros of the tail, whose columns are counted from its first."""

    head: Tensor
    tail: Entries


@frozen(eq=False, kw_only=True)
class Inputs:
    """Rows whose columns are reordered: first the head, which is frequent or signed, then the sparse tail."""

    values: Tensor  # a dense matrix, or with `columns` and `offsets` a CSR matrix
    columns: Tensor | None = None
    offsets: Tensor | None = None
    low: Tensor  # This and the rest are in the new order.
    high: Tensor
    scale: Tensor
    means: Tensor  # after scaling
    places: Tensor  # of the original columns
    head: int

    def __len__(self) -> int:
        return len(self.values) if self.offsets is None else len(self.offsets) - 1

    @classmethod
    def of_dense(cls, values: Tensor) -> Self:
        low, high = values.amin(dim=0), values.amax(dim=0)
        scale = _scale(low, high)
        places = torch.arange(len(low), device=low.device)
        means = ((values.mean(dim=0) - low) * scale).clamp_(0, 1)
        return cls(values=values, low=low, high=high, scale=scale, means=means, places=places, head=len(low))

    @classmethod
    def of(cls, matrix: Matrix, device: str) -> Self:
        """On the CPU this shares the matrix's memory."""

        def placed(array: Matrix) -> Tensor:
            return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(device)

        if isinstance(matrix, np.ndarray):
            return cls.of_dense(placed(np.ascontiguousarray(matrix, np.float32)))
        rows, width = matrix.shape
        low, high, totals, filled = np.zeros(width, np.float32), np.zeros(width, np.float32), *np.zeros((2, width))
        for block in (matrix[some] for some in row_batches(matrix)):
            np.minimum.at(low, block.indices, block.data)
            np.maximum.at(high, block.indices, block.data)
            totals += np.bincount(block.indices, block.data, width)
            filled += np.bincount(block.indices, minlength=width)
        in_head = (filled >= _DENSE_SHARE * rows) | (low < 0)
        order = np.argsort(~in_head, kind="stable")
        lows, highs, means = (placed(part[order].astype(np.float32)) for part in (low, high, totals / rows))
        scale = _scale(lows, highs)
        return cls(
            values=placed(matrix.data.astype(np.float32, copy=False)),
            columns=placed(matrix.indices),
            offsets=placed(matrix.indptr.astype(np.int64)),
            low=lows,
            high=highs,
            scale=scale,
            means=(means - lows) * scale,
            places=placed(np.argsort(order)),
            head=int(in_head.sum()),
        )

    def batch(self, rows: Tensor) -> Batch:
        if self.columns is None or self.offsets is None:
            head, tail = self.values.index_select(0, rows), Entries(rows[:0], rows[:0], self.low[:0])
        else:
            starts = self.offsets[rows]
            lengths = self.offsets[rows + 1] - starts
            owners = torch.repeat_interleave(lengths)
            stored = (starts - lengths.cumsum(0) + lengths).index_select(0, owners)
            stored += torch.arange(len(stored), device=rows.device)
            places = self.places.index_select(0, self.columns.index_select(0, stored))
            found = Entries(owners, places, self.values.index_select(0, stored))
            frequent, rare = found[(places < self.head).nonzero()[:, 0]], found[(places >= self.head).nonzero()[:, 0]]
            head = self.values.new_zeros(len(rows), self.head)
            head.view(-1).index_copy_(0, frequent.rows * self.head + frequent.columns, frequent.values)
            tail = Entries(rare.rows, rare.columns - self.head, rare.values * self.scale.index_select(0, rare.columns))
        return Batch(head.sub_(self.low[: self.head]).mul_(self.scale[: self.head]), tail)


def _scale(low: Tensor, high: Tensor) -> Tensor:
    """A column that never varies becomes zero."""
    return (high - low).reciprocal().nan_to_num(posinf=0)
