"""Topics of the concepts in clinical notes, as in Deep Patient."""

from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import (
    Context,
    Curve,
    Features,
    Floats,
    Form,
    Histories,
    Ints,
    Matrix,
    OptionError,
    fit_size,
    hookimpl,
    offsets_of,
    option,
)
from ehrflow_plugins.notes.lexicon import Lexicon
from ehrflow_plugins.notes.lexicon_files import read_lexicon
from ehrflow_plugins.notes.reader import TagReader
from ehrflow_plugins.representers.topics import lda

# Topics settle long before a hospital's notes run out.
_TRAINING_TAGS = 4_000_000
_TAGS_AT_ONCE = 250_000


@frozen(kw_only=True)
class Topics:
    """The topics of a patient's notes: LDA over concepts that are present or in the family history."""

    needs: ClassVar[Form] = Form.HISTORIES
    gives: ClassVar[Form] = Form.MATRIX | Form.NON_NEGATIVE

    count: int = option(300, "Number of topics.", minimum=1)
    choose_from: tuple[int, ...] = option(
        (), "Numbers of topics to try in place of count; the one with the lowest held-out perplexity is used."
    )
    lexicon: Path | None = option(None, "Terms to tag: a concept,term table, OBO or MRCONSO. By default, built in.")
    min_patients: int = option(5, "Leave out tags that fewer training patients have.", minimum=1)
    repeat_similarity: float = option(
        0.8,
        "Leave out a note that shares this much of its wording with the one before. Above 1, all are kept.",
        minimum=0.1,
    )

    def __attrs_post_init__(self) -> None:
        if min(self.choose_from, default=1) < 1:
            raise OptionError(f"--topics.choose-from holds {min(self.choose_from)}. Give numbers from 1 up.")

    @property
    def card_note(self) -> str:
        source = "the built-in lexicon" if self.lexicon is None else "your lexicon, whose licence goes with it"
        return f"topics keeps no note text. It holds a copy of {source}."

    @cached_property
    def _terms(self) -> Lexicon:
        return read_lexicon(self.lexicon)

    def note_reader(self) -> TagReader:
        return TagReader(self._terms, self.repeat_similarity, needs_mentions=True)

    def fit(self, inputs: Histories, context: Context) -> FittedTopics:
        tagged = _sample(inputs.from_notes(self.note_reader().key), context.rng("topics", "sample"))
        patients = np.bincount(tagged.code_counts().indices, minlength=len(tagged.codes))
        vocabulary = tagged.codes.filter(patients >= self.min_patients).sort("key")
        notes, owners = _notes_by_tags(tagged, tagged.positions(vocabulary["key"].to_list()), len(vocabulary))
        curves: tuple[Curve, ...] = ()
        if not len(vocabulary):
            context.progress.notice(
                f"topics has nothing to learn from: no concept is affirmed for {self.min_patients} training patients."
            )
            weights: Floats = np.zeros((0, 1), dtype=np.float32)
        elif self.choose_from:
            count, curves = self._choose(notes, owners, context)
            weights = lda.fit(notes, count, context)
        else:
            weights = lda.fit(notes, fit_size(self, "topics.count", len(vocabulary), context), context)
        names = _describe(weights, vocabulary["name"].to_list())
        return FittedTopics(self._terms, self.repeat_similarity, tuple(vocabulary["key"]), weights, names, curves)

    def _choose(self, notes: Matrix, owners: Ints, context: Context) -> tuple[int, tuple[Curve, ...]]:
        """The best number of topics for the notes of a fifth of the patients, learned from the others."""
        counts = sorted({min(count, notes.shape[1]) for count in self.choose_from})
        held_out = context.rng("topics", "held out").permutation(owners.max() + 1)[owners] % 5 == 0
        if len(counts) == 1 or held_out.all() or not (np.diff(notes[held_out].indptr) > 1).any():
            return counts[0], ()
        scores = [
            lda.perplexity(notes[held_out], lda.fit(notes[~held_out], count, context), context.rng("topics", "halves"))
            for count in counts
        ]
        curve = Curve("Choice of topics", "Topics", "Held-out perplexity", tuple(map(float, counts)), tuple(scores))
        return counts[int(np.argmin(scores))], (curve,)


@frozen(eq=False)
class FittedTopics:
    lexicon: Lexicon
    repeat_similarity: float
    tags: tuple[str, ...]  # keys
    weights: Floats  # (tags, topics); each topic sums to 1
    names: tuple[str, ...]
    curves: tuple[Curve, ...]

    def note_reader(self) -> TagReader:
        return TagReader(self.lexicon, self.repeat_similarity)

    def transform(self, inputs: Histories) -> Features:
        """The mean of each case's notes, over those with a known tag; zero for a case that has none."""
        from scipy import sparse

        tagged = inputs.from_notes(self.note_reader().key)
        positions, blocks = tagged.positions(self.tags), []
        for batch in tagged.batches(_TAGS_AT_ONCE):
            notes, owners = _notes_by_tags(batch, positions, len(self.tags))
            counts = np.bincount(owners, minlength=len(batch))
            mean = (1 / counts[owners], np.arange(len(owners)), offsets_of(counts))
            block = sparse.csr_array(mean, shape=(len(batch), len(owners))) @ lda.shares(notes, self.weights)
            blocks.append(block.astype(np.float32).minimum(1).sorted_indices())
        matrix = sparse.vstack(blocks, format="csr")
        matrix.indices, matrix.indptr = sparse.safely_cast_index_arrays(matrix)
        return Features(matrix, self.names)


def _sample(tagged: Histories, rng: np.random.Generator) -> Histories:
    order = rng.permutation(len(tagged))
    enough = np.searchsorted(np.cumsum(tagged.sizes()[order]), _TRAINING_TAGS) + 1
    return tagged.take(np.sort(order[:enough]))


def _notes_by_tags(tagged: Histories, positions: Ints, width: int) -> tuple[Matrix, Ints]:
    """Mentions of each tag in each note that has any, and the case of each of those notes."""
    from scipy import sparse

    events = tagged.events("case", "encounter", "code", "value")
    events = events.with_columns(tag=positions[events["code"].to_numpy()]).filter(pl.col("tag") >= 0)
    cases, numbers = events["case"].to_numpy(), events["encounter"].to_numpy()
    firsts = np.flatnonzero(np.diff(cases, prepend=-1) | np.diff(numbers, prepend=-1))
    entries = (events["value"].to_numpy(), events["tag"].to_numpy(), np.r_[firsts, len(events)])
    return sparse.csr_array(entries, shape=(len(firsts), width)).sorted_indices(), cases[firsts]


def _describe(weights: Floats, tags: list[str]) -> tuple[str, ...]:
    """Each topic by its three heaviest tags, less any far lighter than the first."""
    names = []
    for number, topic in enumerate(weights.T, 1):
        heaviest = np.argsort(-topic, kind="stable")[:3]
        leading = ", ".join(tags[tag] for tag in heaviest if topic[tag] >= 0.1 * topic[heaviest[0]])
        names.append(f"topic {number}: {leading or 'empty'}")
    return tuple(names)


@hookimpl
def ehrflow_representers() -> dict[str, type]:
    return {"topics": Topics}
