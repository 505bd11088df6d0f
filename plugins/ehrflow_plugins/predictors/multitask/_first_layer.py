"""The first layer on one sparse batch. Its gradient is written out, since autograd's is several times slower."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from ehrflow_core import Matrix


class Centred:
    """Sparse rows less their columns' means, which are kept as one more row."""

    def __init__(self, rows: Matrix, means: Matrix, device: str) -> None:
        parts = (
            np.r_[rows.data, means.data],
            np.r_[rows.indices, means.indices],
            np.r_[rows.indptr, rows.nnz + means.nnz],
        )
        self._rows, self._device = sparse.csr_array(parts, shape=(rows.shape[0] + 1, rows.shape[1])), device

    def times(self, weights: Tensor, gates: Tensor | None = None) -> Tensor:
        """`gates` multiply the columns."""
        sums = self._product(self._rows, weights, gates)
        return sums[:-1] - sums[-1]

    def transposed_times(self, slopes: Tensor) -> Tensor:
        return self._product(self._rows.tocsc(), torch.cat([slopes, -slopes.sum(0, keepdim=True)]))

    def _product(self, compressed: Matrix, matrix: Tensor, gates: Tensor | None = None) -> Tensor:
        """A CSR matrix, or the transpose of a CSC one, times a dense one."""
        parts = compressed.indices, compressed.indptr[:-1], compressed.data
        places, starts, values = (torch.as_tensor(part, device=self._device) for part in parts)
        values = values if gates is None else values * gates.index_select(0, places)
        return functional.embedding_bag(places, matrix, starts, mode="sum", per_sample_weights=values)
