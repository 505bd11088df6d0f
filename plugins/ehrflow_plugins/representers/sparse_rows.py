"""Building a sparse matrix that is too large to hold twice."""

from collections.abc import Iterable

import numpy as np

from ehrflow_core import Matrix


def stack_rows(blocks: Iterable[Matrix], shape: tuple[int, int], most_values: int) -> Matrix:
    """CSR blocks one below another, holding one block at a time.

    `most_values` bounds the non-zeros of all the blocks. It may be generous: pages never written take no memory.
    """
    from scipy import sparse

    values, columns = np.empty(most_values, np.float32), np.empty(most_values, np.int32)
    offsets = np.zeros(shape[0] + 1, np.int64)
    row = filled = 0
    for block in blocks:
        values[filled : filled + block.nnz] = block.data
        columns[filled : filled + block.nnz] = block.indices
        offsets[row + 1 : row + 1 + block.shape[0]] = block.indptr[1:] + np.int64(filled)
        row, filled = row + block.shape[0], filled + block.nnz
    values.resize(filled, refcheck=False)
    columns.resize(filled, refcheck=False)
    return sparse.csr_array((values, columns, offsets.astype(sparse.get_index_dtype(maxval=filled))), shape=shape)
