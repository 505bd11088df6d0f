"""Concepts in notes, each with its status."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import numpy as np
import polars as pl

from ehrflow_core import Context, Ints, spans
from ehrflow_plugins.notes import cues
from ehrflow_plugins.notes.cue_finder import CueFinder
from ehrflow_plugins.notes.cues import Role
from ehrflow_plugins.notes.layout import Layout
from ehrflow_plugins.notes.lexicon import Lexicon
from ehrflow_plugins.notes.phrases import PhraseFinder
from ehrflow_plugins.notes.scope import Reach, Scopes
from ehrflow_plugins.notes.words import Words

STATUS = pl.Enum(["present", "negated", "family"])
MENTIONS = pl.Schema({"row": pl.Int64(), "concept": pl.Int32(), "status": STATUS})
_NEGATION_REACH = Reach(forward=10, backward=4, backward_lists=False)
_FAMILY_REACH = Reach(forward=15, backward=4, backward_lists=True)
_CHUNK_BYTES = 1_000_000


def chunks(texts: pl.Series) -> Iterator[slice]:
    """Runs of notes small enough for their working arrays to stay in the processor's cache."""
    sizes = texts.str.len_bytes().fill_null(0).to_numpy().astype(np.int64) + 1
    starts = np.flatnonzero(np.diff(np.cumsum(sizes) // _CHUNK_BYTES, prepend=-1))
    return (slice(start, stop) for start, stop in pairwise([*starts.tolist(), len(texts)]))


@cache
def _cue_finders() -> tuple[CueFinder, CueFinder, CueFinder]:
    return CueFinder(cues.NEGATION), CueFinder(cues.FAMILY), CueFinder(cues.SECTIONS)


class Tagger:
    """Finds a lexicon's terms by longest match, as whole words, in any letter case. Threads may share one."""

    def __init__(self, lexicon: Lexicon) -> None:
        self.lexicon = lexicon
        terms = pl.Series(lexicon.terms, dtype=pl.String)
        firsts = terms.is_first_distinct()
        self._finder = PhraseFinder(terms.filter(firsts))
        self._senses = np.append(np.flatnonzero(firsts.to_numpy()), len(terms))
        self._negation, self._family, self._sections = _cue_finders()

    def tag(self, texts: pl.Series, context: Context) -> pl.DataFrame:
        """One row for each mention, in order: row (of `texts`), concept (a place in the lexicon) and status."""

        def tag_chunk(chunk: slice) -> pl.DataFrame:
            return self.tag_words(Words.of(texts[chunk])).with_columns(pl.col("row") + chunk.start)

        return pl.concat([pl.DataFrame(schema=MENTIONS), *context.threads(tag_chunk, chunks(texts))])

    def tag_words(self, words: Words) -> pl.DataFrame:
        mentions = self._finder.find(words)
        statuses = self._statuses(Layout(words, mentions))
        owners, senses = spans(self._senses[mentions.phrases], self._senses[mentions.phrases + 1])
        return pl.DataFrame(
            {
                "row": words.notes[mentions.starts[owners]].astype(np.int64),
                "concept": self.lexicon.meanings[senses],
                "status": pl.Series(STATUS.categories, dtype=STATUS).gather(statuses[owners]),
            }
        )

    def _statuses(self, layout: Layout) -> Ints:
        sections = layout.sections(self._sections.find(layout.words))
        negation = Scopes(layout, self._negation.find(layout.words), _NEGATION_REACH)
        family = Scopes(layout, self._family.find(layout.words), _FAMILY_REACH)
        negated = negation.governed() | (sections == Role.NEGATED_SECTION.value) & ~negation.follows(Role.END)
        inherited = family.governed() | (sections == Role.FAMILY_SECTION.value) & ~family.follows(Role.PATIENT)
        # "No family history of stroke" is a denial, not a family history.
        return np.select([negated, inherited], [1, 2], 0)
