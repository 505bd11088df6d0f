"""Word2Vec on patients' event sequences (Farhan and others, 2016)."""

import zlib
from typing import ClassVar, Literal

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import (
    Bools,
    Context,
    EventSequences,
    EventVectors,
    Features,
    Floats,
    Form,
    Histories,
    Ints,
    OptionError,
    fit_size,
    hookimpl,
    offsets_of,
    option,
)
from ehrflow_plugins.representers.event2vec.balancing import balanced_rows
from ehrflow_plugins.representers.event2vec.corpus import Corpus
from ehrflow_plugins.representers.event2vec.tokens import Tokenizer
from ehrflow_plugins.representers.event2vec.vectors import decayed_counts, unit_rows

_BALANCED_DIAGNOSES = 80
# Epochs by the number of tokens. Fewer leave the vectors unformed; more learn the training patients by heart.
_EPOCHS = {5_000: 50, 25_000: 10, 200_000: 10, 800_000: 5, 6_000_000: 5, 30_000_000: 1}
_LEAST_RATE = 1e-4


@frozen(eq=False)
class FittedEvent2Vec:
    tokenizer: Tokenizer
    event_vectors: EventVectors

    def transform(self, inputs: Histories) -> Features:
        """The mean of each case's event vectors, with the sequences that it came from."""
        keys, vectors = pl.Series(self.event_vectors.keys, dtype=pl.String), self.event_vectors.vectors
        parts = [self.tokenizer.sequences(batch, keys) for batch in inputs.batches()]
        lengths = np.concatenate([np.diff(part.offsets) for part in parts])
        sums = np.vstack([decayed_counts(part, len(keys), "position", 0) @ vectors for part in parts])
        sums /= np.maximum(lengths, 1)[:, None]
        columns = (np.concatenate([getattr(part, name) for part in parts]) for name in ("tokens", "position", "days"))
        names = tuple(f"event2vec {axis + 1}" for axis in range(vectors.shape[1]))
        return Features(
            sums, names, vectors=self.event_vectors, sequences=EventSequences(offsets_of(lengths), *columns)
        )


@frozen(kw_only=True)
class Event2Vec:
    """A vector for each kind of event, learned by Word2Vec from the events around it; a patient is their mean."""

    needs: ClassVar[Form] = Form.HISTORIES
    gives: ClassVar[Form] = Form.MATRIX | Form.EVENT_VECTORS

    mode: Literal["cbow", "skip-gram"] = option("cbow", "Predict an event from its context, or the slower reverse.")
    size: int = option(128, "Length of each vector.", minimum=1, maximum=4096)
    window: int = option(45, "The most events on each side that are an event's context.", minimum=1, maximum=10_000)
    window_days: float | None = option(
        None, "The dynamic window: events further apart than this are never each other's context.", minimum=1e-3
    )
    gap_days: float | None = option(None, "Start a new sequence after a longer gap between events.", minimum=1e-3)
    epochs: int | None = option(None, "Passes over the events. By default 5 to 8; more for less data.", minimum=1)
    learning_rate: float | None = option(
        None,
        "The rate at the start. By default 0.05 to 0.15 for CBOW with thinning, by the size of the data; else 0.025.",
        minimum=1e-4,
        maximum=0.5,
    )
    sample: float | None = option(
        None,
        "In training, thin out events above this share of all events; 0 keeps them all. "
        "By default the share of an average event, held between 0.0001 and 0.001.",
        minimum=0,
        maximum=0.5,
    )
    add_context: bool = option(True, "Add each event's context vector to its own, so that companions lie closer.")
    min_patients: int = option(5, "Drop an event that fewer training patients have.", minimum=1)
    min_share: float = option(
        0.0, "Drop an event that a smaller share of training patients have.", minimum=0, maximum=1
    )
    min_stays: int = option(0, "Learn only from patients with at least this many stays.", minimum=0)
    abnormal_only: bool = option(False, "Drop labs not flagged abnormal. Otherwise the two are different events.")
    demographics: bool = option(True, "Add tokens for sex, race and decade of age.")
    repeats: bool = option(False, "Keep every repeat of an event within a stay, instead of the last alone.")
    balance: float = option(
        0.0,
        f"Repeat training patients until this share of them has each of the {_BALANCED_DIAGNOSES} commonest diagnoses.",
        minimum=0,
        maximum=0.5,
    )

    def fit(self, inputs: Histories, context: Context) -> FittedEvent2Vec:
        inputs = self._learners(inputs)
        tokenizer = Tokenizer(self.abnormal_only, self.demographics, self.repeats)
        tokens, parts = tokenizer.candidates(inputs), []
        patients, frequencies = np.zeros((2, len(tokens)), np.int64)
        with context.progress.task("Reading event sequences", len(inputs)) as advance:
            for batch in inputs.take(context.rng("event2vec", "patients").permutation(len(inputs))).batches():
                sequences = tokenizer.sequences(batch, tokens["key"])
                parts.append(Corpus(sequences.offsets, sequences.tokens, sequences.days))
                patients += np.diff(parts[-1].holdings(len(tokens)).indptr)
                frequencies += np.bincount(sequences.tokens, minlength=len(tokens))
                advance(len(batch))
        kept = self._common(patients, len(inputs), context)
        places = np.where(kept, np.cumsum(kept) - 1, -1).astype(np.int32)
        for number, part in enumerate(parts):
            parts[number] = part.renumbered(places)
        keys, names = tokens.filter(kept)
        if self.balance:
            diagnoses = np.flatnonzero(keys.str.starts_with("diagnosis:").to_numpy())
            commonest = diagnoses[np.argsort(-patients[kept][diagnoses], kind="stable")[:_BALANCED_DIAGNOSES]]
            marks = (part.holdings(len(keys))[:, commonest].toarray() for part in parts)
            parts = [p.take(balanced_rows(m, self.balance, context)) for p, m in zip(parts, marks, strict=True)]
        vectors = self._train(parts, keys, frequencies[kept], context)
        return FittedEvent2Vec(tokenizer, EventVectors(tuple(keys), tuple(names), vectors, frequencies[kept]))

    def _learners(self, inputs: Histories) -> Histories:
        if not self.min_stays:
            return inputs
        stays = np.bincount(inputs.encounters()["case"].to_numpy(), minlength=len(inputs))
        if stays.max(initial=0) < self.min_stays:
            raise OptionError(
                f"--event2vec.min-stays is {self.min_stays}, but no training patient has as many. Lower it."
            )
        return inputs.take(np.flatnonzero(stays >= self.min_stays))

    def _common(self, patients: Ints, total: int, context: Context) -> Bools:
        most = int(patients.max(initial=0))
        floor = fit_size(self, "event2vec.min-patients", max(most, 1), context)
        if 0 < most < self.min_share * total:
            raise OptionError(
                f"--event2vec.min-share is {self.min_share}, but the commonest event is in {most} of {total} "
                "training patients. Lower it."
            )
        return (patients >= floor) & (patients / max(total, 1) >= self.min_share)

    def _train(self, parts: list[Corpus], keys: pl.Series, frequencies: Ints, context: Context) -> Floats:
        # gensim's kernels are called directly: its `train` adds threads that Ctrl-C cannot reach, and that
        # make the result vary. They release the GIL, so folds still run side by side.
        from gensim.models.word2vec import Word2Vec, train_batch_cbow, train_batch_sg

        if not (total := sum(len(part.tokens) for part in parts)):
            return np.zeros((0, self.size), np.float32)
        sample = min(max(1 / len(keys), 1e-4), 1e-3) if self.sample is None else self.sample
        model = Word2Vec(
            vector_size=self.size,
            window=self.window,
            sg=self.mode == "skip-gram",
            min_count=1,
            sample=sample,
            seed=context.draw_seed("event2vec"),
        )
        model.build_vocab_from_freq(dict(enumerate(frequencies.tolist())))
        usual = float(np.interp(np.log(total), np.log(list(_EPOCHS)), list(_EPOCHS.values())))
        epochs = self.epochs or round(usual * (1.6 if 0 < sample < 3e-4 else 1))  # A thinned epoch teaches less.
        hashes, rng = (
            np.array([zlib.crc32(key.encode()) for key in keys], np.uint64),
            context.rng("event2vec", "epochs"),
        )
        # CBOW averages its window, so a rare event needs a high rate to move at all. In a small vocabulary every
        # event is frequent, and that rate would drive related events apart.
        # A few thousand tokens give too few steps for the low rate that suits a small vocabulary.
        cbow_rate = min(max(len(keys) / 30_000, 0.05, 0.15 * (10_000 / max(total, 1)) ** 0.5), 0.15)
        first_rate = self.learning_rate or (cbow_rate if sample and not model.sg else 0.025)
        done, scratch = 0, np.zeros((2, self.size), np.float32)
        with context.progress.task("Training event vectors", epochs * total) as advance:
            for part in parts * epochs:
                shuffled = part.take(rng.permutation(len(part.offsets) - 1))
                for call in shuffled.sentences(hashes, rng, window_days=self.window_days, gap_days=self.gap_days):
                    rate = max(first_rate * (1 - done / (epochs * total)), _LEAST_RATE)
                    if model.sg:
                        train_batch_sg(model, call, rate, scratch[0], False)
                    else:
                        train_batch_cbow(model, call, rate, *scratch, False)
                    done += (read := sum(map(len, call)))
                    advance(read)
        rows = [model.wv.key_to_index[token] for token in range(len(keys))]
        return unit_rows((model.wv.vectors + model.syn1neg if self.add_context else model.wv.vectors)[rows])


@hookimpl
def ehrflow_representers() -> dict[str, type]:
    return {"event2vec": Event2Vec}
