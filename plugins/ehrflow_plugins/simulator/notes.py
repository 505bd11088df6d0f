"""Clinical notes, put together from sentences about the conditions."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from ehrflow_core import Bools
from ehrflow_plugins.simulator.population import Population, as_times
from ehrflow_plugins.simulator.profiles import Signal
from ehrflow_plugins.simulator.vocabulary import Vocabulary

_PRESENT = ("Findings are consistent with {}.", "Treated for {} during this stay.", "The picture suggests {}.")
_NEGATED = ("No evidence of {}.", "Patient denies {}.", "Work-up was negative for {}.")
_FAMILY = ("Family history of {}.", "Mother had {}.", "Father was diagnosed with {}.")
_COMPLAINT = ("Presents with {}.", "Reports {} for several days.", "Complains of {}, worse at night.")
_CLOSING = '\n\nPatient says "I feel ready", and was seen w\\ the team.\nFollow up in two weeks.'


def draw_notes(people: Population, vocabulary: Vocabulary, signal: Signal, rng: np.random.Generator) -> pl.DataFrame:
    """A summary of each stay, and progress notes: patient, stay, time, stored, summary, error, text."""

    def some(chance: float) -> Bools:
        return rng.random(people.active.shape, dtype=np.float32) < chance

    term, symptom = vocabulary.conditions["term"], vocabulary.conditions["symptom"]
    if signal in ("notes", "negated-notes"):
        # A note tells of the next stay's diagnoses. After the last it tells of some that never come.
        has_next = (people.stays["patient"] == people.stays["patient"].shift(-1)).fill_null(False).to_numpy()
        coming = np.where(has_next[:, None], np.roll(people.diagnosed, -1, axis=0), some(people.diagnosed.mean()))
        told = _PRESENT if signal == "notes" else _NEGATED
        history = [(coming, symptom, told), (coming, term, told), (some(0.01), term, _PRESENT)]
        course = [(coming, term, told), (some(0.01), term, _PRESENT)]
    else:
        history = [(people.active & some(0.6), symptom, _COMPLAINT), (~people.active & some(0.01), symptom, _NEGATED)]
        course = [(people.diagnosed, term, _PRESENT), (people.active & ~people.diagnosed & some(0.3), term, _PRESENT)]
        course.append((~people.active & some(0.015), term, _NEGATED))
    family = [(some(0.004) | (people.active & some(0.05)), term, _FAMILY)]

    stays = people.stays.select(
        "patient",
        "stay",
        history=_paragraphs(history, rng),
        family=_paragraphs(family, rng),
        course=_paragraphs(course, rng),
    )
    summary = (
        "SYNTHETIC DISCHARGE SUMMARY\n\nHistory of present illness:\n{}\n\nFamily history:\n{}\n\nHospital course:\n{}"
    )
    progress = pl.format("Synthetic progress note.\n{}\nResting, vital signs stable.", "history")
    midway = people.start + (people.end - people.start) * 0.4
    kinds = [
        (people.end, 1.0, True, pl.format(summary, "history", "family", "course") + _CLOSING),
        (midway, 0.6, False, progress),
        (midway + 0.1, 0.2, False, progress + " Seen again."),  # copied forward
    ]
    notes = pl.concat(
        stays.select(
            "patient",
            "stay",
            time=as_times(time),
            stored=as_times(time + (0 if is_summary else 0.05)),
            summary=pl.lit(is_summary),
            error=(rng.random(len(stays)) < 0.005) & (not is_summary),
            text=text,
        ).filter(rng.random(len(stays)) < share)
        for time, share, is_summary, text in kinds
    )
    return notes.sort("patient", "time", maintain_order=True)


def _paragraphs(mentions: Sequence[tuple[Bools, pl.Series, tuple[str, ...]]], rng: np.random.Generator) -> pl.Series:
    """For each stay, a sentence in one of the given forms for each condition marked."""
    parts = []
    for marked, words, forms in mentions:
        stay, condition = np.nonzero(marked)
        sentences = pl.Series([word and form.format(word) for word in words for form in forms])
        chosen = condition * len(forms) + rng.integers(len(forms), size=len(stay))
        parts.append(pl.DataFrame({"stay": stay, "text": sentences.gather(chosen)}))
    joined = pl.concat(parts).drop_nulls().group_by("stay").agg(pl.col("text").str.join(" "))
    every = pl.DataFrame({"stay": np.arange(len(mentions[0][0]))})
    return every.join(joined, on="stay", how="left", maintain_order="left")["text"].fill_null("Unremarkable.")
