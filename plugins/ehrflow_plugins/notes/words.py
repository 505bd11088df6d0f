"""Text as one long column of words, so that a whole batch of notes is handled by array operations."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import Bools, Ints

PARAGRAPH, BULLET = "¶", "•"
_WORD = rf"\d+(?:[.:]\d+)+|[\p{{L}}\p{{N}}\p{{M}}]+|[.,;:!?()+\n{PARAGRAPH}{BULLET}]"
_SPELLINGS = (
    (r"[\x{300}-\x{36f}\x{ad}]", ""),  # accents, once decomposed, and soft hyphens
    (r"\r\n?", "\n"),
    (r"['\x{2019}]s(?-u:\b)", ""),
    (r"n['\x{2019}]t(?-u:\b)", " not"),
    (r"\(-\)", " neg "),
    (r"\(\+\)", " + "),
    (r"[ \t]-ve(?-u:\b)", " negative"),
    (r"&", " and "),
    (r"\n\s*\n", f" {PARAGRAPH}\n"),
    (r"\n[ \t]*(?:[-*#>]+|\d{1,2}[.)][ \t])", f"\n{BULLET}"),
    (r" -+ |\x{2014}| \x{2013} ", ":"),
)


def split_words(texts: pl.Expr) -> pl.Expr:
    """Lists of lower-case words and marks. Hyphens, slashes and quotes only separate words."""
    texts = texts.fill_null("").str.normalize("NFKD").str.to_lowercase()
    for pattern, replacement in _SPELLINGS:
        texts = texts.str.replace_all(pattern, replacement)
    return texts.str.extract_all(_WORD)


@frozen(eq=False)
class Words:
    """The words of some notes, end to end. Every note closes with a `PARAGRAPH`, so no phrase spans two."""

    text: pl.Series
    notes: Ints  # the note that each word is in
    opens_line: Bools

    @classmethod
    def of(cls, texts: pl.Series) -> "Words":
        closed = pl.col("text").fill_null("") + f" {PARAGRAPH}\n"
        lists = texts.cast(pl.String).to_frame("text").select(split_words(closed)).to_series()
        notes = np.repeat(np.arange(len(lists), dtype=np.int32), lists.list.len().to_numpy())
        text = lists.explode(empty_as_null=False)
        newline = (text == "\n").to_numpy()
        return cls(text.filter(~newline), notes[~newline], np.roll(newline, 1)[~newline])

    def __len__(self) -> int:
        return len(self.notes)

    @cached_property
    def _distinct(self) -> tuple[pl.Series, Ints]:
        """Each word once, and where to find every word among those: look-ups then cost little."""
        distinct = self.text.unique()
        return distinct, self.text.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.intp)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self._distinct[0].to_list())}

    def among(self, wanted: Collection[str]) -> Bools:
        chosen = np.zeros(len(self._places), dtype=bool)
        chosen[[self._places[word] for word in wanted if word in self._places]] = True
        return chosen.take(self._distinct[1])

    def numbered(self, vocabulary: pl.Enum) -> Ints:
        """Each word's place in the vocabulary, counted from 1; 0 for a word that is not there."""
        distinct, places = self._distinct
        known = distinct.cast(vocabulary, strict=False).to_physical().cast(pl.UInt32)
        numbers: Ints = (known + 1).fill_null(0).to_numpy()[places]
        return numbers
