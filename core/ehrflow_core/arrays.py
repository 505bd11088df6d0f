"""Names for the array types that plugins exchange, and index arithmetic on them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]
# A dense float32 array or a `scipy.sparse.csr_array`; scipy ships no types, and is slow to import.
type Matrix = Any


def offsets_of(lengths: Ints) -> Ints:
    """Where each of some consecutive runs begins, followed by where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, dtype=np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def spans(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Every index of the ranges `starts[i]:stops[i]`, as (the range's number, the index)."""
    lengths = stops - starts
    owners = np.repeat(np.arange(len(starts), dtype=np.int32), lengths)
    indices = np.repeat(starts - offsets_of(lengths)[:-1], lengths)
    indices += np.arange(len(indices))
    return owners, indices


def first_after(values: Ints, starts: Ints, stops: Ints, limits: Ints) -> Ints:
    """Where each sorted range `starts[i]:stops[i]` first exceeds its limit: a binary search of all at once."""
    low, high = starts.copy(), stops.copy()
    searching = np.flatnonzero(low < high)
    while len(searching):
        lows, highs = low[searching], high[searching]
        middle = (lows + highs) // 2
        reached = values[middle] <= limits[searching]
        low[searching], high[searching] = lows, highs = (
            np.where(reached, middle + 1, lows),
            np.where(reached, highs, middle),
        )
        searching = searching[lows < highs]
    return low


def dense(matrix: Matrix) -> Floats:
    """The matrix as a dense array. Use it on a batch of rows, never on a wide matrix whole."""
    array: Floats = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
    return array
