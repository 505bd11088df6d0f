"""Arithmetic on event vectors that `event2vec` and its predictors share."""

from typing import Literal

import numpy as np

from ehrflow_core import EventSequences, Floats, Matrix

type Measure = Literal["position", "time"]


def unit_rows(vectors: Floats) -> Floats:
    """Each row at length one, so that products are cosines. A row of zeros stays so."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    units: Floats = vectors / np.where(lengths > 0, lengths, 1)
    return units


def decayed_counts(sequences: EventSequences, tokens: int, by: Measure, rate: float) -> Matrix:
    """For each case, the sum of its tokens' one-hot vectors, weighted by exp(-rate * how far back each lies)."""
    from scipy import sparse

    lengths, distance = np.diff(sequences.offsets), sequences.position
    if by == "time":
        # From the case's latest event, so that a long-quiet history does not round to nothing.
        latest = sequences.days[sequences.offsets[1:][lengths > 0] - 1]
        distance = (sequences.days - np.repeat(latest, lengths[lengths > 0])) / 365.25
    weights = np.exp(-np.minimum(rate * distance, 40), dtype=np.float32)
    indices = sequences.tokens.astype(np.int32), sequences.offsets.astype(np.int32)
    counts = sparse.csr_array((weights, *indices), shape=(len(lengths), tokens))
    counts.sum_duplicates()
    return counts
