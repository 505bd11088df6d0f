"""The first layer on one sparse batch. Its gradient is written out, since autograd's is several times slower."""

import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from ehrflow_core import Matrix


class Centred:
    """Sparse rows less their columns' means, which are kept as one more row."""

    def __init__(self, blocks: list[Matrix], means: Matrix, device: str) -> None:
        self._rows, self._device = sparse.vstack([*blocks, means], format="csr"), device

    def times(self, weights: Tensor) -> Tensor:
        sums = self._product(self._rows, weights)
        return sums[:-1].sub_(sums[-1])

    def transposed_times(self, slopes: Tensor) -> Tensor:
        return self._product(self._rows.tocsc(), torch.cat([slopes, -slopes.sum(0, keepdim=True)]))

    def _product(self, compressed: Matrix, dense: Tensor) -> Tensor:
        """A CSR matrix, or the transpose of a CSC one, times the first axis of a dense tensor."""
        parts = compressed.indices, compressed.indptr[:-1], compressed.data
        places, starts, values = (torch.as_tensor(part, device=self._device) for part in parts)
        sums = functional.embedding_bag(places, dense.flatten(1), starts, mode="sum", per_sample_weights=values)
        return sums.view(-1, *dense.shape[1:])
