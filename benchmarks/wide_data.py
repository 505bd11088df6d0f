"""A matrix shaped like Deep Patient's: 41,072 columns with long-tailed frequencies, about 330 non-zeros a row."""

import numpy as np
from scipy import sparse

from ehrflow_core import Matrix
from ehrflow_plugins.representers.sparse_rows import stack_rows

COLUMNS = 41_072
_CONDITIONS, _CODES_OF_A_CONDITION, _CONDITIONS_OF_A_PATIENT = 200, 400, 4
_EVENTS = 450  # for the average patient


def wide_counts(rows: int, seed: int = 0) -> Matrix:
    """Scaled log counts. Half of a patient's events come from a few hidden conditions, and half from anywhere."""
    rng = np.random.default_rng(seed)

    def long_tailed(size: int, shape: int | tuple[int, int], offset: float) -> np.ndarray:
        """Numbers below `size`, with chances in proportion to 1 / (number + offset)."""
        return (offset * np.expm1(rng.random(shape) * np.log1p(size / offset))).astype(np.int32)

    codes_of = long_tailed(COLUMNS, (_CONDITIONS, _CODES_OF_A_CONDITION), 300)
    lengths = np.ceil(rng.gamma(3, _EVENTS / 3, rows)).astype(np.int64)

    def block(sizes: np.ndarray) -> Matrix:
        patients = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        conditions = long_tailed(_CONDITIONS, (len(sizes), _CONDITIONS_OF_A_PATIENT), 20)
        causes = conditions[patients, rng.integers(_CONDITIONS_OF_A_PATIENT, size=len(patients))]
        caused = codes_of[causes, long_tailed(_CODES_OF_A_CONDITION, len(patients), 3)]
        codes = np.where(rng.random(len(patients)) < 0.5, caused, long_tailed(COLUMNS, len(patients), 3))
        counts = sparse.csc_array((np.ones(len(codes), np.float32), (patients, codes)), (len(sizes), COLUMNS)).tocsr()
        counts.data = np.minimum(np.log1p(counts.data) / np.log1p(np.float32(4)), 1)
        return counts

    return stack_rows(map(block, np.array_split(lengths, -(-rows // 2000))), (rows, COLUMNS), int(lengths.sum()))
