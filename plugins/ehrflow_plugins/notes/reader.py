"""A stream of notes as events, one for each tag of each note."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import CODES, EVENTS, Context, DataError
from ehrflow_plugins.notes.lexicon import Lexicon
from ehrflow_plugins.notes.repeats import signatures, similarity
from ehrflow_plugins.notes.tagger import Tagger, chunks
from ehrflow_plugins.notes.words import Words

KIND = "note"
_COMPARED_AT_ONCE = 1_000_000


@frozen(eq=False)
class TagReader:
    """A `NoteReader`. An event's system is "present" or "family", and its value the number of mentions."""

    lexicon: Lexicon
    repeat_similarity: float
    needs_mentions: bool = False  # refuse notes in which the lexicon finds nothing

    @property
    def key(self) -> str:
        return f"tags-{self.lexicon.digest}-{self.repeat_similarity}"

    def read(self, notes: Iterator[pl.DataFrame], context: Context) -> tuple[pl.DataFrame, pl.DataFrame]:
        summaries, tags = self._tag_all(notes, context)
        kept = self._without_repeats(summaries)
        if repeats := len(summaries) - len(kept):
            context.progress.notice(f"{repeats:,} of {len(summaries):,} notes nearly repeat the one before: left out.")

        used = tags.select("family", "concept").unique().sort("family", "concept", descending=[True, False])
        codes = used.select(
            kind=pl.lit(KIND),
            system=pl.when("family").then(pl.lit("family")).otherwise(pl.lit("present")),
            code=pl.lit(pl.Series(self.lexicon.concepts)).gather("concept"),
            name=pl.when("family").then(pl.lit("family history of ")).otherwise(pl.lit(""))
            + pl.lit(pl.Series(self.lexicon.names)).gather("concept"),
        )
        events = (
            tags.lazy()
            .join(used.lazy().with_row_index("code"), on=["family", "concept"])
            .join(kept.lazy(), on="note")
            .sort("patient", "encounter", "code")
            .with_columns(abnormal=False)
            .select(pl.col(name).cast(dtype) for name, dtype in EVENTS.items())
        )
        return events.collect().rechunk(), codes.cast(CODES)

    def _tag_all(self, notes: Iterator[pl.DataFrame], context: Context) -> tuple[pl.DataFrame, pl.DataFrame]:
        """A summary of each note, and the tags that are present or family. Both number the notes as they came."""
        tagger, count, mentions = Tagger(self.lexicon), 0, 0
        summaries, tags = [], []
        with context.progress.task("Tagging notes") as advance:
            for batch in notes:
                numbered = batch.with_row_index("note", offset=count)
                parts = [numbered[chunk] for chunk in chunks(batch["text"])]
                for summary, found in context.threads(partial(_tag, tagger), parts):
                    summaries.append(summary)
                    tags.append(_count(found))
                    mentions += len(found)
                count += len(batch)
                advance(len(batch))
        if not count:
            raise DataError("topics needs clinical notes, and this data has none. Add them, or use another --rep.")
        if self.needs_mentions and not mentions:
            raise DataError(
                f"None of the {count:,} notes mentions a term of the lexicon. "
                "Check the notes' text with `ehrflow tag`, or give other terms with --topics.lexicon."
            )
        return pl.concat(summaries, rechunk=True), pl.concat(tags)

    def _without_repeats(self, notes: pl.DataFrame) -> pl.DataFrame:
        """The notes in the order in which they became known, so that a later one never affects an earlier."""
        order = notes.select(pl.arg_sort_by("patient", "known_at", "time", "content")).to_series().to_numpy()
        signed, patients = notes["signature"].to_numpy(), notes["patient"].to_numpy()
        repeats = np.zeros(len(notes), dtype=bool)
        for start in range(1, len(notes), _COMPARED_AT_ONCE):
            later = order[start : start + _COMPARED_AT_ONCE]
            earlier = order[start - 1 : start - 1 + len(later)]
            alike = similarity(signed[later], signed[earlier]) >= self.repeat_similarity
            repeats[later] = alike & (patients[later] == patients[earlier])
        kept: pl.DataFrame = notes.drop("signature", "content")[order[~repeats[order]]]
        return kept.with_columns(encounter=pl.int_range(pl.len()).over("patient"))


def _tag(tagger: Tagger, notes: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    words = Words.of(notes["text"])
    summary = notes.with_columns(pl.Series("signature", signatures(words)), content=pl.col("text").hash(seed=0))
    return summary.drop("text"), tagger.tag_words(words).with_columns(note=pl.col("row") + notes["note"][0])


def _count(mentions: pl.DataFrame) -> pl.DataFrame:
    affirmed = mentions.filter(pl.col("status").is_in(["present", "family"]))
    keys = [pl.col("note").cast(pl.UInt32), "concept", (pl.col("status") == "family").alias("family")]
    return affirmed.group_by(keys).agg(value=pl.len().cast(pl.Float32))
