"""The splits of decision trees, and the side of each that cases take, packed 64 to a machine word."""

from typing import Any, Self

import numpy as np
import polars as pl
from attrs import frozen
from numpy.typing import NDArray

from ehrflow_core import Bools, Floats, Ints, Matrix, ModelError

# Sets of cases along the last axis: case i is bit i % 64 of word i // 64.
type Bits = NDArray[np.uint64]
WORD = 64
_SAMPLED_VALUES = 500_000  # enough to place the thresholds
_FEWEST_SAMPLED_ROWS = 1000
_CACHED_VALUES = 1 << 17


def words_for(cases: int) -> int:
    return -(-cases // WORD)


def pack(flags: Bools) -> Bits:
    """The sets of cases flagged along the last axis."""
    packed = np.zeros((*flags.shape[:-1], 8 * words_for(flags.shape[-1])), np.uint8)
    packed[..., : -(-flags.shape[-1] // 8)] = np.packbits(flags, axis=-1, bitorder="little")
    return packed.view(np.uint64)


def unpack(bits: Bits, cases: int) -> NDArray[np.uint8]:
    return np.unpackbits(bits.view(np.uint8), axis=-1, count=cases, bitorder="little")


@frozen(eq=False)
class Splits:
    """Split i sends right the cases whose value in `columns[i]` exceeds `thresholds[i]`."""

    columns: Ints
    thresholds: Floats

    def __attrs_post_init__(self) -> None:
        if self.columns.ndim != 1 or self.columns.shape != self.thresholds.shape or (self.columns < 0).any():
            raise ModelError("The model's trees are damaged. Fit it again.")

    def __len__(self) -> int:
        return len(self.columns)

    @classmethod
    def at_quantiles(cls, matrix: Matrix, bins: int, rng: np.random.Generator) -> Self:
        """Cut each column at zero and into about `bins` ranges, which are narrowest in the tails."""
        from scipy import sparse

        rows, width = matrix.shape
        filled = matrix.nnz if sparse.issparse(matrix) else np.count_nonzero(matrix)
        size = min(rows, max(_FEWEST_SAMPLED_ROWS, _SAMPLED_VALUES * rows // max(filled, 1)))
        sample = sparse.coo_array(matrix[np.sort(rng.choice(rows, size, replace=False))])
        schema: Any = {"column": pl.Int32, "value": pl.Float32, "cases": pl.Int64}
        zeros = size - np.bincount(sample.col, minlength=width)
        values = pl.concat(
            [
                pl.DataFrame([sample.col, sample.data, np.ones(sample.nnz, np.int64)], schema, orient="col"),
                pl.DataFrame([np.arange(width), np.zeros(width), zeros], schema, orient="col").filter(zeros > 0),
            ]
        )
        value, following = pl.col("value"), pl.col("value").shift(-1)
        below = pl.col("cases").cum_sum() - pl.col("column").cast(pl.Int64) * size
        # Midway between two values, so that rounding cannot move a case like a training case to the other side.
        middle = pl.when(value == 0).then(0.0).otherwise((value + following) / 2)
        gaps = (
            values.sort("column", "value")
            .with_columns(threshold=middle, bin=((below / max(size, 1)).sqrt().arcsin() * (2 * bins / np.pi)).floor())
            .filter(pl.col("column") == pl.col("column").shift(-1), value < following)
            .filter(pl.struct("column", "bin").is_first_distinct() | (value == 0))
            .filter((pl.col("bin") > 0) | (value == 0) | (pl.col("column").is_first_distinct()))
        )
        # What the sample never shows may still occur in the other rows.
        unseen = np.flatnonzero(zeros == size) if size < rows else np.zeros(0, np.int32)
        return cls(
            np.concatenate([gaps["column"].to_numpy(), unseen], dtype=np.int32),
            np.concatenate([gaps["threshold"].to_numpy(), np.zeros(len(unseen))], dtype=np.float32),
        )

    def take(self, splits: Ints) -> Splits:
        return Splits(self.columns[splits], self.thresholds[splits])

    def goes_right(self, matrix: Matrix) -> Bits:
        """The rows that each split sends right, (splits, words). The bits past the last row mean nothing."""
        if self.columns.max(initial=-1) >= matrix.shape[1]:
            raise ModelError("The model's trees ask for features that its representer does not give. Fit it again.")
        return self._dense_sides(matrix) if isinstance(matrix, np.ndarray) else self._sparse_sides(matrix)

    def _dense_sides(self, matrix: Floats) -> Bits:
        rows, width = matrix.shape
        by_column = np.empty((width, rows), np.float32)
        for start in range(0, rows, 256):  # A transposition is several times faster in tiles.
            by_column[:, start : start + 256] = matrix[start : start + 256].T
        sides = np.empty((len(self), words_for(rows)), np.uint64)
        step = max(1, _CACHED_VALUES // max(rows, 1))
        for start in range(0, len(self), step):
            some = slice(start, start + step)
            sides[some] = pack(by_column[self.columns[some]] > self.thresholds[some, None])
        return sides

    def _sparse_sides(self, matrix: Matrix) -> Bits:
        """Start from the side that zero takes, and flip the bits of the stored values that take the other."""
        from scipy import sparse

        asked = matrix.tocsc()[:, self.columns]
        thresholds = np.repeat(self.thresholds, np.diff(asked.indptr))
        differs = (asked.data > thresholds) != (thresholds < 0)
        flips = differs.astype(np.uint64) << (asked.indices & WORD - 1).astype(np.uint8)
        shape = len(self), words_for(matrix.shape[0])
        # Entries in one place are summed, which joins the bits of a word.
        sides: Bits = sparse.csr_array((flips, asked.indices // WORD, asked.indptr), shape=shape).toarray()
        sides[self.thresholds < 0] ^= ~np.uint64(0)
        return sides
