"""Notes that nearly repeat the one before, judged from a 64-byte signature so that no text has to be kept."""

import numpy as np
from numpy.typing import NDArray

from ehrflow_core import Floats
from ehrflow_plugins.notes.words import Words

BINS = 64
_EMPTY = np.iinfo(np.uint64).max
_MIX = np.uint64(0x9E3779B97F4A7C15)


def signatures(words: Words) -> NDArray[np.uint8]:
    """One-permutation MinHash of each note's pairs of adjacent words: a byte for each bin, 0 where it is empty."""
    hashes = words.text.hash(seed=0).to_numpy()
    pairs = (hashes[:-1] * _MIX ^ hashes[1:]) * _MIX
    same_note = words.notes[:-1] == words.notes[1:]
    pairs, notes = pairs[same_note], words.notes[1:][same_note].astype(np.int64)
    least = np.full((int(words.notes[-1]) + 1) * BINS, _EMPTY)
    np.minimum.at(least, notes * BINS + (pairs >> np.uint64(58)).astype(np.int64), pairs)
    return np.asarray(np.where(least == _EMPTY, 0, least % np.uint64(255) + np.uint64(1)), np.uint8).reshape(-1, BINS)


def similarity(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> Floats:
    """Row by row, an estimate of the share of two notes' word pairs that are in both."""
    filled = (first | second) != 0
    shares: Floats = ((first == second) & filled).sum(axis=1) / np.maximum(filled.sum(axis=1), 1)
    return shares
