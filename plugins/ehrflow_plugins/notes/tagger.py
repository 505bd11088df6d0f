"""Concepts in notes, each with its status."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import numpy as np
import polars as pl

from ehrflow_core import Context, Ints, spans
from ehrflow_plugins.notes.cues.doubt import DOUBT
from ehrflow_plugins.notes.cues.finder import CueFinder, Role
from ehrflow_plugins.notes.cues.negation import NEGATION
from ehrflow_plugins.notes.cues.people import FAMILY, OTHER_PEOPLE
from ehrflow_plugins.notes.cues.sections import SECTIONS
from ehrflow_plugins.notes.forms import ANSWERS, Form
from ehrflow_plugins.notes.layout import Layout
from ehrflow_plugins.notes.lexicon import Lexicon
from ehrflow_plugins.notes.phrases import PhraseFinder
from ehrflow_plugins.notes.scope import Reach, Scopes
from ehrflow_plugins.notes.senses import meant
from ehrflow_plugins.notes.words import Words

# The first that applies is given: "no family history of stroke" is a denial, not a family history.
STATUS = pl.Enum(["negated", "other-person", "possible", "family", "present"])
MENTIONS = pl.Schema({"row": pl.Int64(), "concept": pl.Int32(), "status": STATUS})
_GRAMMARS = (
    (NEGATION, Reach(forward=10, backward=4, backward_lists=False)),
    (OTHER_PEOPLE, Reach(forward=8, backward=2, backward_lists=True)),
    (DOUBT, Reach(forward=10, backward=2, backward_lists=False)),
    (FAMILY, Reach(forward=15, backward=4, backward_lists=True)),
)
_CHUNK_BYTES = 1_000_000


def chunks(texts: pl.Series) -> Iterator[slice]:
    """Runs of notes small enough for their working arrays to stay in the processor's cache."""
    sizes = texts.str.len_bytes().fill_null(0).to_numpy().astype(np.int64) + 1
    starts = np.flatnonzero(np.diff(np.cumsum(sizes) // _CHUNK_BYTES, prepend=-1))
    return (slice(start, stop) for start, stop in pairwise([*starts.tolist(), len(texts)]))


class _Rules:
    """The cues, compiled."""

    def __init__(self) -> None:
        self._sections, self._answers = CueFinder(SECTIONS), CueFinder(ANSWERS)
        self._grammars = [(CueFinder(patterns), reach) for patterns, reach in _GRAMMARS]

    def statuses(self, layout: Layout) -> Ints:
        """Each mention's place in `STATUS`."""
        words, gaps = layout.words, layout.breaks | layout.fields
        sections = layout.sections(self._sections.find(words, gaps))
        form = Form(layout, self._answers.find(words, words.opens_line | words.after_gap))
        negation, others, doubt, family = (
            Scopes(layout, finder.find(words, gaps), reach, form.after_answers) for finder, reach in self._grammars
        )
        denied = negation.governed() | (sections == Role.NEGATED_SECTION.value) & ~negation.follows(Role.END)
        doubted = doubt.governed() | doubt.introduced()
        inherited = family.governed() | (sections == Role.FAMILY_SECTION.value) & ~family.follows(Role.PATIENT)
        negated = form.says(Role.NO) | denied & ~form.says(Role.YES)
        return np.select([negated, others.governed(), doubted | form.says(Role.UNANSWERED), inherited], range(4), 4)


_rules = cache(_Rules)


class Tagger:
    """Finds a lexicon's terms by longest match, as whole words, in any letter case. Threads may share one."""

    def __init__(self, lexicon: Lexicon) -> None:
        self.lexicon = lexicon
        terms = pl.Series(lexicon.terms, dtype=pl.String)
        firsts = terms.is_first_distinct()
        self._finder = PhraseFinder(terms.filter(firsts))
        self._senses = np.r_[np.flatnonzero(firsts.to_numpy()), len(terms)]
        self._rules = _rules()

    def tag(self, texts: pl.Series, context: Context) -> pl.DataFrame:
        """One row for each mention, in order: row (of `texts`), concept (a place in the lexicon) and status."""

        def tag_chunk(chunk: slice) -> pl.DataFrame:
            return self.tag_words(Words.of(texts[chunk])).with_columns(pl.col("row") + chunk.start)

        parts = list(chunks(texts))
        # Starting threads takes about as long as tagging one chunk.
        tagged = context.threads(tag_chunk, parts) if len(parts) > 1 else map(tag_chunk, parts)
        return pl.concat([pl.DataFrame(schema=MENTIONS), *tagged])

    def tag_words(self, words: Words) -> pl.DataFrame:
        mentions = self._finder.find(words)
        mentions = mentions.where(meant(words, mentions))
        statuses = self._rules.statuses(Layout(words, mentions))
        owners, senses = spans(self._senses[mentions.phrases], self._senses[mentions.phrases + 1])
        return pl.DataFrame(
            {
                "row": words.notes[mentions.starts[owners]].astype(np.int64),
                "concept": self.lexicon.meanings[senses],
                "status": pl.Series(STATUS.categories, dtype=STATUS).gather(statuses[owners]),
            }
        )
