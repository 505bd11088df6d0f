"""The tagger against labelled text: negation on NegEx's test sentences, family history on MTS-Dialog's headers."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import Bools, Context
from ehrflow_plugins.notes.builtin_lexicon import builtin_lexicon
from ehrflow_plugins.notes.lexicon import Lexicon
from ehrflow_plugins.notes.tagger import Tagger

SAMPLES = Path(os.environ.get("EHRFLOW_SAMPLES", Path(__file__).parents[2] / "shared" / "data"))


@frozen
class Agreement:
    precision: float
    recall: float
    positives: int

    @classmethod
    def of(cls, truth: Bools, found: Bools) -> Agreement:
        both = np.sum(truth & found)
        return cls(both / found.sum(), both / truth.sum(), int(truth.sum()))

    @property
    def f1(self) -> float:
        return 2 * self.precision * self.recall / (self.precision + self.recall)

    def __str__(self) -> str:
        return (
            f"precision {self.precision:.3f}, recall {self.recall:.3f}, F1 {self.f1:.3f} ({self.positives} positives)"
        )


def negex_sentences(samples: Path) -> pl.DataFrame:
    """row, report, concept, text and negated. Lower-cased, since the original capitalises the concept."""
    table = pl.read_csv(samples / "negex" / "sentences.csv").with_row_index("row")
    concept = pl.col("concept").str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars()
    return table.select(
        "row", "report", concept, pl.col("text").str.to_lowercase(), negated=pl.col("negation") == "Negated"
    )


def mts_sections(samples: Path) -> pl.DataFrame:
    """text, without its header; family, if that header is FAM/SOCHX; and whether it is in the training set."""
    return pl.concat(
        pl.read_csv(path, infer_schema=False).select(
            text="section_text",
            family=pl.col("section_header") == "FAM/SOCHX",
            training=pl.lit("Training" in path.name),
        )
        for path in sorted((samples / "mts-dialog").glob("*.csv"))
    )


def tags_of(texts: pl.Series, lexicon: Lexicon) -> pl.DataFrame:
    found = Tagger(lexicon).tag(texts, Context())
    return found.with_columns(concept=pl.Series(lexicon.concepts).gather(found["concept"]))


def found_negated(sentences: pl.DataFrame, tags: pl.DataFrame) -> Bools:
    """Whether any mention of each sentence's own concept was negated. One that was not tagged counts as affirmed."""
    negated = set(tags.filter(status="negated").select("row", "concept").iter_rows())
    return np.array([pair in negated for pair in enumerate(sentences["concept"])])


def negex_tags(sentences: pl.DataFrame, *, pooled: bool) -> pl.DataFrame:
    """With all the sentences' concepts as one lexicon, or with each sentence's own concept alone."""
    terms = sentences.select("concept", term="concept")
    if pooled:
        return tags_of(sentences["text"], Lexicon.of(terms))
    return pl.concat(
        tags_of(group["text"], Lexicon.of(terms[group["place"]])).select(
            pl.lit(group["place"]).gather("row").alias("row"), "concept", "status"
        )
        for _, group in sentences.with_row_index("place").group_by("concept")
    )


def family_agreement(sections: pl.DataFrame, lexicon: Lexicon) -> Agreement:
    """Of the mentions that are not negated, those tagged family against those in a FAM/SOCHX section."""
    tags = tags_of(sections["text"], lexicon).remove(status="negated")
    return Agreement.of(sections["family"].gather(tags["row"]).to_numpy(), (tags["status"] == "family").to_numpy())


def report(samples: Path) -> Iterator[str]:
    sentences, sections = negex_sentences(samples), mts_sections(samples)
    truth, odd = sentences["negated"].to_numpy(), (sentences["report"] % 2 == 1).to_numpy()
    for lexicon, pooled in (("all concepts", True), ("own concept", False)):
        found = found_negated(sentences, negex_tags(sentences, pooled=pooled))
        for name, rows in (("odd reports", odd), ("even reports", ~odd), ("all reports", odd | ~odd)):
            yield f"Negation, {lexicon}, {name}: {Agreement.of(truth[rows], found[rows])}"
    for name, part in (("training set", sections.filter("training")), ("other sets", sections.remove("training"))):
        yield f"Family, {name}: {family_agreement(part, builtin_lexicon())}"


if __name__ == "__main__":
    print(*report(SAMPLES), sep="\n")
