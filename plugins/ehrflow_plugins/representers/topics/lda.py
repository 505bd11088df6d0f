"""Latent Dirichlet allocation by online expectation-maximisation.

scikit-learn's version updates one note at a time and holds the GIL. Here notes of similar length are padded into a
block, and each update is two matrix products for the whole block.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ehrflow_core import Bools, Context, Floats, Ints, Matrix

_NOTE_PRIOR = 1.0  # in mentions, spread over all topics
_TOPIC_PRIOR = 0.01  # in mentions, for each tag of each topic
_UPDATES = 12
_BATCH_NOTES = 2048
_PART_NOTES = 512
_MOST_PASSES = 20
_MOST_STEPS = 200
_BLOCK_CELLS = 250_000
_NEGLIGIBLE = 0.01  # of a note's leading topic


def fit(notes: Matrix, topics: int, context: Context) -> Floats:
    """From mentions (notes, tags) to weights (tags, topics), with the commonest topic first."""
    from scipy import sparse

    rng, count = context.rng("lda", topics), notes.shape[0]
    mentions = _starting_point(notes, topics, rng)
    size = min(count, _BATCH_NOTES)
    steps = min(_MOST_STEPS, _MOST_PASSES * count // size)
    with context.progress.task("Learning topics", steps) as advance:
        for step in range(steps):
            batch, weights = notes[np.sort(rng.choice(count, size, replace=False))], _weights(mentions)
            parts = [batch[start : start + _PART_NOTES] for start in range(0, size, _PART_NOTES)]
            mixes, odds = map(np.concatenate, zip(*context.threads(partial(_infer, weights), parts), strict=True))
            credited = sparse.csr_array((odds, batch.indices, batch.indptr), shape=batch.shape).T @ mixes
            # Long steps early, so that topics part from each other; short ones late, to average over batches.
            rate = max(size / count, 0.5 * (1 + step / 10) ** -0.9)
            mentions *= 1 - rate
            mentions += credited * weights * (rate * count / size)
            advance(1)
    return _weights(mentions[:, np.argsort(-mentions.sum(axis=0), kind="stable")])


def shares(notes: Matrix, weights: Floats) -> Matrix:
    """The share of each note's mentions that each topic accounts for, as a sparse matrix."""
    from scipy import sparse

    prior, blocks = _NOTE_PRIOR / weights.shape[1], []
    for start in range(0, max(notes.shape[0], 1), _BATCH_NOTES):
        explained = _infer(weights, notes[start : start + _BATCH_NOTES])[0] - np.float32(prior)
        explained[explained < _NEGLIGIBLE * explained.max(axis=1, keepdims=True)] = 0
        blocks.append(sparse.csr_array(explained / explained.sum(axis=1, keepdims=True)))
    return sparse.vstack(blocks, format="csr")


def perplexity(notes: Matrix, weights: Floats, rng: np.random.Generator) -> float:
    """How surprising half of each note's tags are, given the topics of the other half. Lower is better."""
    surprise = hidden_mentions = 0.0
    for start in range(0, notes.shape[0], _BATCH_NOTES):
        seen = notes[start : start + _BATCH_NOTES].copy()
        rows = np.repeat(np.arange(seen.shape[0]), np.diff(seen.indptr))
        shuffled = np.lexsort((rng.random(seen.nnz), rows))
        hidden = shuffled[(np.arange(seen.nnz) - seen.indptr[rows]) % 2 == 1]
        counts = seen.data[hidden]
        seen.data[hidden] = 0
        mixes = _infer(weights, seen)[0]
        mixes /= mixes.sum(axis=1, keepdims=True)
        owners, tags = rows[hidden], seen.indices[hidden]
        chances = np.vecdot(mixes[owners], weights[tags])
        surprise -= float(counts @ np.log(chances))
        hidden_mentions += float(counts.sum())
    return float(np.exp(surprise / hidden_mentions))


def _weights(mentions: Floats) -> Floats:
    smoothed = mentions + np.float32(_TOPIC_PRIOR)
    smoothed /= smoothed.sum(axis=0)
    return smoothed


def _starting_point(notes: Matrix, topics: int, rng: np.random.Generator) -> Floats:
    """Each topic begins as one tag and the company it keeps, so that none is wasted on a copy of another."""
    by_note = (notes > 0).astype(np.float32)
    by_tag = by_note.T.tocsr()
    totals = np.diff(by_tag.indptr) + _TOPIC_PRIOR
    company, chances = np.empty((len(totals), topics)), totals / totals.sum()
    for topic in range(topics):
        anchor = rng.choice(len(totals), p=chances)
        company[:, topic] = (by_tag[[anchor]] @ by_note).toarray()[0] + _TOPIC_PRIOR
        # A tag that mostly comes with this anchor is a poor anchor for another topic.
        chances = chances * (1 - company[:, topic] / totals) ** 2 + 1e-12
        chances /= chances.sum()
    # Cubing the lift favours the tags that are particular to the anchor over those that are common everywhere.
    mentions = (company / company.sum(axis=0)) ** 3
    mentions *= (totals / mentions.sum(axis=1))[:, None]
    start: Floats = mentions.astype(np.float32)
    return start


def _infer(weights: Floats, notes: Matrix) -> tuple[Floats, Floats]:
    """Each note's expected mentions by topic, with the prior; and each entry's count over its likelihood."""
    topics = weights.shape[1]
    prior = np.float32(_NOTE_PRIOR / topics)
    mixes, odds = np.empty((notes.shape[0], topics), np.float32), np.empty(notes.nnz, np.float32)
    for rows, entries, real in _blocks(notes, topics):
        tags = weights[notes.indices[entries]]  # (notes, length, topics)
        counts = (notes.data[entries] * real).astype(np.float32)[:, None, :]
        mix = np.ones((len(rows), 1, topics), np.float32)
        for _ in range(_UPDATES):
            mix *= (counts / (mix @ tags.mT)) @ tags
            mix += prior
        mixes[rows], odds[entries[real]] = mix[:, 0], (counts / (mix @ tags.mT))[:, 0][real]
    return mixes, odds


def _blocks(notes: Matrix, topics: int) -> Iterator[tuple[Ints, Ints, Bools]]:
    """Rows, their entries padded to one length, and which of those are real. Padding depends on the note alone."""
    lengths = np.diff(notes.indptr)
    grain = 2 ** np.maximum(np.frexp(lengths)[1] - 2, 1)
    padded = -(-lengths // grain) * grain
    for length in np.unique(padded):
        alike, places = np.flatnonzero(padded == length), np.arange(length)
        size = max(_BLOCK_CELLS // (int(length) * topics), 1)
        for start in range(0, len(alike), size):
            rows = alike[start : start + size]
            real = places < lengths[rows, None]
            yield rows, notes.indptr[rows, None] + places * real, real
