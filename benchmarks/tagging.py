"""Tagging notes, beside medspaCy; and the topic model, beside scikit-learn's."""

import json
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import tagging_quality as quality
from benchmarks.timing import WORK, Cost, Row, peer_python, time_call, time_process
from ehrflow_core import Context, Matrix
from ehrflow_plugins.notes.builtin_lexicon import builtin_lexicon
from ehrflow_plugins.notes.lexicon import Lexicon
from ehrflow_plugins.notes.tagger import Tagger
from ehrflow_plugins.representers.topics import lda

_TOPICS = 300


def measure(scale: float = 1.0) -> list[Row]:
    return [_against_medspacy(scale), *_long_notes(scale), _against_scikit_learn(scale)]


def _against_medspacy(scale: float) -> Row:
    """Both sides on one core, timed after their rules are loaded, with NegEx's concepts as the lexicon."""
    sentences, sections = quality.negex_sentences(quality.SAMPLES), quality.mts_sections(quality.SAMPLES)["text"]
    texts = pl.concat([sentences["text"], sections.head(int(len(sections) * scale))])
    terms = sentences.select("concept", term="concept").unique().sort("term")
    tagger = Tagger(Lexicon.of(terms))
    _, ours = time_call(lambda: tagger.tag(texts, Context()))

    WORK.mkdir(parents=True, exist_ok=True)
    job = WORK / "tagging.json"
    job.write_text(json.dumps({"terms": terms["term"].to_list(), "texts": texts.to_list()}))
    script = Path(__file__).with_name("tagging_medspacy.py")
    answer = json.loads(time_process(peer_python("medspacy", ["medspacy"]), script, job)[0].splitlines()[-1])
    tags = (
        quality.negex_tags(sentences, pooled=True),
        pl.DataFrame(answer["tags"], ["row", "concept", "status"], orient="row"),
    )
    truth = sentences["negated"].to_numpy()
    f1 = [quality.Agreement.of(truth, quality.found_negated(sentences, found)).f1 for found in tags]
    work = f"Tag {texts.str.len_chars().sum():,} characters"
    return Row(
        work, ours, "medspaCy", Cost(answer["wall"], answer["cpu"]), f"negation F1 {f1[0]:.3f} against {f1[1]:.3f}"
    )


def _long_notes(scale: float) -> list[Row]:
    tagger, size = Tagger(builtin_lexicon()), int(10_000_000 * scale)
    prose = " ".join(quality.mts_sections(quality.SAMPLES)["text"])
    rows = []
    for label, text in (("prose", prose), ("no punctuation", pl.Series([prose]).str.replace_all(r"\W+", " ").item())):
        note = (text * (size // len(text) + 1))[:size]
        parts = [note[start : start + 10_000] for start in range(0, size, 10_000)]
        whole, split = (time_call(lambda t=texts: tagger.tag(pl.Series(t), Context()))[1] for texts in ([note], parts))
        rows.append(Row(f"Tag one note of {size / 1e6:g} MB, {label}", whole, "ehrflow on it in 10 kB notes", split))
    return rows


def _against_scikit_learn(scale: float) -> Row:
    from sklearn.decomposition import LatentDirichletAllocation

    notes = _notes_with_topics(int(10_000 * scale) + 1000)
    training, held_out = notes[1000:], notes[:1000]

    def ours() -> np.ndarray:
        weights = lda.fit(training, _TOPICS, Context())
        lda.shares(training, weights)
        return weights

    def peer() -> np.ndarray:
        model = LatentDirichletAllocation(_TOPICS, random_state=0)
        model.fit_transform(training)
        return (model.components_ / model.components_.sum(axis=1, keepdims=True)).T.astype(np.float32)

    (our_weights, our_cost), (peer_weights, peer_cost) = time_call(ours), time_call(peer)
    scores = [lda.perplexity(held_out, weights, np.random.default_rng(0)) for weights in (our_weights, peer_weights)]
    work = f"Learn and apply {_TOPICS} topics, {training.shape[0]:,} synthetic notes"
    return Row(
        work, our_cost, "scikit-learn", peer_cost, f"held-out perplexity {scores[0]:.0f} against {scores[1]:.0f}"
    )


def _notes_with_topics(count: int, tags: int = 5000, mentions: int = 25) -> Matrix:
    """Each note mixes three topics, and each topic has 30 tags; both have a long tail."""
    from scipy import sparse

    rng = np.random.default_rng(0)

    def skewed(choices: int, *shape: int) -> np.ndarray:
        return (choices * rng.random(shape) ** 2).astype(np.int32)

    rows = np.repeat(np.arange(count, dtype=np.int32), mentions)
    topics = skewed(_TOPICS, count, 3)[rows, skewed(3, len(rows))]
    columns = skewed(tags, _TOPICS, 30)[topics, skewed(30, len(rows))]
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape=(count, tags))


if __name__ == "__main__":
    print(*measure(), *quality.report(quality.SAMPLES), sep="\n")
