"""The training patients' token sequences, and the sentences that one epoch of Word2Vec reads from them."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from attrs import frozen

from ehrflow_core import Bools, Floats, Ints, Matrix, offsets_of, spans

# gensim silently ignores whatever follows this many tokens in one call.
TOKENS_A_CALL = 10_000


@frozen(eq=False)
class Corpus:
    """Some patients' tokens, oldest first."""

    offsets: Ints
    tokens: Ints
    days: Floats  # before the patient's last record

    def holdings(self, size: int) -> Matrix:
        """Which patient has which of `size` tokens, as CSC."""
        from scipy import sparse

        marks = np.ones(len(self.tokens), bool), self.tokens, self.offsets
        held = sparse.csr_array(marks, shape=(len(self.offsets) - 1, size)).tocsc()
        held.sum_duplicates()
        return held

    def renumbered(self, places: Ints) -> Corpus:
        """Each token replaced by its place, or dropped where that is -1."""
        tokens = places[self.tokens]
        kept = tokens >= 0
        return Corpus(offsets_of(kept.view(np.uint8))[self.offsets], tokens[kept], self.days[kept])

    def take(self, patients: Ints) -> Corpus:
        _, rows = spans(self.offsets[patients], self.offsets[patients + 1])
        return Corpus(offsets_of(np.diff(self.offsets)[patients]), self.tokens[rows], self.days[rows])

    def sentences(
        self, hashes: Ints, rng: np.random.Generator, *, window_days: float | None, gap_days: float | None
    ) -> Iterator[list[list[int]]]:
        """Every token once, in lists of sentences that fit one call of gensim. `hashes` are of the tokens' keys."""
        salt, phase = rng.integers(2**63, dtype=np.uint64), rng.random()
        ends = np.zeros(len(self.tokens) + 1, bool)
        ends[self.offsets] = True
        tokens = self.tokens[self._order_of_ties(ends[:-1], hashes, salt)]
        if window_days:
            # Cuts fall this far apart, at a new place each epoch: the closer two events, the more often they meet.
            ends[1:-1] |= np.diff(np.floor(self.days / np.float64(window_days) + phase)) != 0
        if gap_days:
            ends[1:-1] |= -np.diff(self.days) > gap_days
        for start in range(0, len(tokens), TOKENS_A_CALL):
            call = tokens[start : start + TOKENS_A_CALL].tolist()
            cuts = [0, *(np.flatnonzero(ends[start + 1 : start + len(call)]) + 1).tolist(), len(call)]
            yield [call[first:stop] for first, stop in pairwise(cuts)]

    def _order_of_ties(self, firsts: Bools, hashes: Ints, salt: np.uint64) -> Ints:
        """Shuffle events tied in time by a hash of the patient's own facts. In order of code, alike codes would
        always be neighbours and others never.
        """
        moments = np.cumsum(firsts | (np.diff(self.days, prepend=np.inf) != 0), dtype=np.uint64)
        lengths = np.diff(self.offsets)
        mixed = (hashes[self.tokens] << 32 | self.days.view(np.uint32)) ^ salt
        mixed += np.repeat(lengths.astype(np.uint64), lengths)
        for _ in range(2):
            mixed *= np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> 29
        return np.argsort(moments << 32 | mixed >> 32, kind="stable")
