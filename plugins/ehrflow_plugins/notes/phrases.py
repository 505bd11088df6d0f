"""Finding many phrases at once: longest match, whole words."""

from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import Bools, Ints, offsets_of, spans
from ehrflow_plugins.notes.words import Words

_WIDTH = 4


@frozen(eq=False)
class Matches:
    """Ranges of words, in order and never overlapping."""

    phrases: Ints
    starts: Ints
    stops: Ints

    def __len__(self) -> int:
        return len(self.phrases)

    def where(self, wanted: Bools) -> Matches:
        return Matches(self.phrases[wanted], self.starts[wanted], self.stops[wanted])

    def covers(self, words: int) -> Bools:
        """Whether each word is in a match."""
        covered = np.zeros(words, dtype=bool)
        covered[spans(self.starts, self.stops)[1]] = True
        return covered


class PhraseFinder:
    """An Aho-Corasick automaton over word numbers instead of letters, which cannot match part of a word."""

    def __init__(self, phrases: Sequence[str] | pl.Series) -> None:
        """`phrases` are distinct, each the output of `split_words` joined by spaces."""
        from ahocorasick_rs import BytesAhoCorasick, MatchKind

        lists = pl.Series(phrases, dtype=pl.String).str.split(" ")
        words = lists.explode(empty_as_null=False)
        distinct = words.unique()
        self._vocabulary = {word: number for number, word in enumerate(distinct.to_list(), 1)}
        encoded = _encode(words.cast(pl.Enum(distinct)).to_physical().cast(pl.UInt32).to_numpy() + 1)
        ends = (offsets_of(lists.list.len().to_numpy()) * _WIDTH).tolist()
        patterns = (encoded[start:stop] for start, stop in pairwise(ends))
        self._automaton = BytesAhoCorasick(patterns, matchkind=MatchKind.LeftmostLongest)

    def find(self, words: Words, *, any_number: bool = False, gaps: Bools | None = None) -> Matches:
        """With `any_number`, `#` matches every word that begins with a digit. No match runs into a word of `gaps`."""
        places = np.flatnonzero([] if gaps is None else gaps)
        numbers = np.insert(words.numbered(self._vocabulary, any_number=any_number), places, 0)
        found = self._automaton.find_matches_as_indexes(_encode(numbers))
        phrases, starts, stops = np.fromiter(chain.from_iterable(found), np.int64, 3 * len(found)).reshape(-1, 3).T
        shift = np.searchsorted(places + np.arange(len(places)), starts // _WIDTH)
        return Matches(phrases, starts // _WIDTH - shift, stops // _WIDTH - shift)


def _encode(numbers: Ints) -> bytes:
    """Seven bits a byte. Only a word's first byte has the eighth, so a match cannot begin inside a word."""
    packed = numbers & 0x7F | 0x80
    for byte in range(1, _WIDTH):
        packed |= (numbers >> 7 * byte & 0x7F) << 8 * byte
    return packed.astype("<u4").tobytes()
