"""The `tag` command."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import polars as pl
from typer import Argument, Option

from ehrflow_core import Context, hookimpl
from ehrflow_core.outputs import TableKind, check_table, write_table
from ehrflow_core.tables import Note, read_file
from ehrflow_plugins.notes.lexicon_files import read_lexicon
from ehrflow_plugins.notes.tagger import Tagger

_TAGS = TableKind(("row", "concept", "status"))


def tag(
    notes: Annotated[Path, Argument(help="A table with a text column.")],
    out: Annotated[Path, Option(help="The CSV or Parquet file to write: row (from 0), concept, status.")],
    lexicon: Annotated[
        Path | None, Option(help="A concept,term table, an OBO file or MRCONSO.RRF. By default, built in.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier --out.")] = False,
    *,
    context: Context,
) -> str:
    """Find concepts in notes, each marked present, negated, possible, family or other-person."""
    check_table(out, _TAGS, overwrite=overwrite)
    batches = read_file(notes, {"text": Note("text", "note_text")}, context, keep_gaps=True)
    tagger = Tagger(read_lexicon(lexicon))
    concepts, names = pl.Series(tagger.lexicon.concepts), pl.Series(tagger.lexicon.names)
    spelt_out = {"concept": concepts} if concepts.equals(names) else {"concept": concepts, "name": names}
    rows = 0

    def tag_batch(texts: pl.Series) -> pl.DataFrame:
        found = tagger.tag(texts, context)
        labels = {column: values.gather(found["concept"]) for column, values in spelt_out.items()}
        return found.with_columns(pl.col("row") + rows, pl.col("status").cast(pl.String), **labels)

    def tag_all() -> Iterator[pl.DataFrame]:
        nonlocal rows
        yield tag_batch(pl.Series(dtype=pl.String))  # the header, even if there is no note
        for batch in batches:
            yield tag_batch(batch["text"])
            rows += len(batch)

    mentions = write_table(tag_all(), out, _TAGS, overwrite=overwrite)
    return f"Wrote {mentions:,} tags from {rows:,} notes to {out}."


@hookimpl
def ehrflow_commands() -> dict[str, Callable[..., str]]:
    return {"tag": tag}
