"""Text as one long column of words, so that a whole batch of notes is handled by array operations."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

import numpy as np
import polars as pl
from attrs import Factory, frozen
from numpy.typing import NDArray

from ehrflow_core import Bools, Ints

PARAGRAPH, BULLET, QUERY, TICKED, UNTICKED = "¶", "•", "¿", "☒", "☐"
# These describe the word that follows, and are not words themselves.
_LINE, _CELL, _SPACES, _CAPITAL, _DASH = _SIGNS = "\n", "\t", "\x01", "\x02", "\x03"
_WORD = rf"\d+(?:[.:]\d+)+|[\p{{L}}\p{{N}}\p{{M}}]+|[.,;:!?()+\n{PARAGRAPH}{BULLET}]"
_SPELLINGS = (
    (r"[\x{300}-\x{36f}\x{ad}]", ""),  # accents, once decomposed, and soft hyphens
    (r"['\x{2019}]s(?-u:\b)", ""),
    (r"n['\x{2019}]t(?-u:\b)", " not"),
    (r"\(-\)", " neg "),
    (r"\(\+\)", " + "),
    (r"[ \t]-ve(?-u:\b)", " negative"),
    (r"&", " and "),
    (r" -+ |\x{2014}| \x{2013} ", ":"),
)
_LAYOUT = (
    (r"\n\s*\n", f" {PARAGRAPH}\n"),
    (r": *- *([\n\t,|]|  )", ": negative$1"),
    (r"([ \t\n,:])-([a-uw-z]|v[a-df-z]|ve[a-z])", f"$1-{_DASH}$2"),
    (r"\n[ \t]*(?:[-*#>]+|\d{1,2}[.)][ \t])", f"\n{BULLET}"),
    (r"([ \n(,:])\?+", f"$1{QUERY}"),
    (r"\.{4,}|=", ":"),
    (r": *0(?:/10)?( *[\n\t,;|]|  |\. | ¶)", ": none$1"),
    (r": *(?:_{2,}|\*{3})", ": unanswered "),
)
_TICKED, _UNTICKED = r"[☒☑■✓✔]|\[ *[x+✓✔✗✘] *\]|\(x\)", r"[☐□✗✘]|\[[ _-]*\]|\( \)"
_CHOICE = r"(yes|no|y|n)\b"
_BOXES = (
    (_TICKED, TICKED),
    (_UNTICKED, UNTICKED),
    # A pair of boxes for yes and no becomes the answer that was ticked.
    (rf"☒ *{_CHOICE}[ \t/,|]*☐ *{_CHOICE}", ": $1\t"),
    (rf"☐ *{_CHOICE}[ \t/,|]*☒ *{_CHOICE}", ": $2\t"),
    (rf"☐ *{_CHOICE}[ \t/,|]*☐ *{_CHOICE}", ": unanswered\t"),
    (rf"\b{_CHOICE} *☒[ \t/,|]*{_CHOICE} *☐", ": $1\t"),
    (rf"\b{_CHOICE} *☐[ \t/,|]*{_CHOICE} *☒", ": $2\t"),
    (rf"\b{_CHOICE} *☐[ \t/,|]*{_CHOICE} *☐", ": unanswered\t"),
    (r"\n *(: \w+)\t([^\n]*)", "\n$2$1"),
)


def _rewrite(texts: pl.Expr, rules: Iterable[tuple[str, str]]) -> pl.Expr:
    for pattern, replacement in rules:
        texts = texts.str.replace_all(pattern, replacement)
    return texts


def split_words(terms: pl.Expr) -> pl.Expr:
    """Lists of lower-case words and marks. Hyphens, slashes and quotes only separate words."""
    return _rewrite(terms.fill_null("").str.normalize("NFKD").str.to_lowercase(), _SPELLINGS).str.extract_all(_WORD)


def _split_notes(texts: pl.Series) -> pl.Series:
    """As `split_words`, with marks for how each note is laid out."""
    text = pl.col("text")
    closed = ("\n" + text.fill_null("") + f" {PARAGRAPH}\n").str.normalize("NFKD")
    lines = _rewrite(closed, [(r"\r\n?", "\n"), (r"(\n *|  )([A-Z][a-z])", f"$1{_CAPITAL}$2")]).str.to_lowercase()
    notes = texts.cast(pl.String).to_frame("text").select(text=lines)
    if notes["text"].str.contains(f"{_TICKED}|{_UNTICKED}").any():
        notes = notes.select(_rewrite(text, _BOXES))
    marks = f"[{QUERY}{TICKED}{UNTICKED}{''.join(_SIGNS)}]"
    # Gaps are marked before the spellings, which add spaces of their own.
    spaced = _rewrite(text, [*_LAYOUT, (r"\|", _CELL), ("  +", f" {_SPACES} "), *_SPELLINGS])
    return notes.select(spaced.str.extract_all(f"{_WORD}|{marks}")).to_series()


@frozen(eq=False)
class Words:
    """The words of some notes, end to end. Every note closes with a `PARAGRAPH`, so no phrase spans two."""

    text: pl.Series
    notes: Ints  # the note that each word is in
    opens_line: Bools
    opens_cell: Bools  # a tab or a bar comes before it, or it has a capital after several spaces
    after_gap: Bools  # a tab, a bar or several spaces come before it
    capitalised: Bools  # known only at the start of a line and after spaces
    dashed: Bools  # written as "-fever"
    _distinct: pl.Series  # each word once
    _places: Ints  # where every word is among those: look-ups then cost little
    _found: dict[Collection[str], Bools] = Factory(dict)

    @classmethod
    def of(cls, texts: pl.Series) -> Words:
        lists = _split_notes(texts)
        notes = np.repeat(np.arange(len(lists), dtype=np.int32), lists.list.len().to_numpy())
        text = lists.explode(empty_as_null=False)
        signs = pl.Series(_SIGNS)
        distinct = pl.concat([signs, text.unique()]).unique(maintain_order=True)
        places = text.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.intp)
        kept = places >= len(signs)
        at = np.flatnonzero(~kept)
        flags = np.zeros((len(signs), len(text) - len(at) + 1), dtype=bool)
        flags[places[at], at - np.arange(len(at))] = True
        line, cell, spaces, capital, dash = flags[:, :-1]
        gaps = (cell | spaces & capital) & ~line, (cell | spaces) & ~line
        return cls(text.filter(kept), notes[kept], line, *gaps, capital, dash, distinct, places[kept])

    def __len__(self) -> int:
        return len(self.notes)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self._distinct.to_list())}

    @cached_property
    def _shapes(self) -> list[str]:
        return self._distinct.str.replace(r"^(x?)\d.*", "$1#").to_list()

    def at(self, places: Ints) -> NDArray[np.object_]:
        words: NDArray[np.object_] = np.array(list(self._numbers), dtype=object).take(self._places[places])
        return words

    def among(self, wanted: Collection[str]) -> Bools:
        """Whether each word is one of these. The answer is shared: do not change it."""
        if (key := tuple(wanted)) not in self._found:
            chosen = np.zeros(len(self._distinct), dtype=bool)
            chosen[[self._numbers[word] for word in key if word in self._numbers]] = True
            self._found[key] = chosen.take(self._places)
        return self._found[key]

    def numbered(self, vocabulary: Mapping[str, int], *, any_number: bool) -> Ints:
        """Each word's number in the vocabulary; 0 for a word that is not there."""
        distinct = self._shapes if any_number else self._numbers
        return np.array([vocabulary.get(word, 0) for word in distinct], dtype=np.uint32).take(self._places)
