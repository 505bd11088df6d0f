"""The terms to look for, and the concept that each stands for."""

import hashlib
from functools import cached_property

import polars as pl
from attrs import frozen

from ehrflow_core import Ints
from ehrflow_plugins.notes.words import BULLET, PARAGRAPH, split_words


def spelling(terms: pl.Expr) -> pl.Expr:
    """A term as the tagger sees it: its words joined by spaces."""
    words = split_words(terms.str.replace_all(rf"[\r\n{PARAGRAPH}]", " ")).list.join(" ")
    return words.str.strip_chars(f" .,;:!?{BULLET}")


@frozen(eq=False)
class Lexicon:
    concepts: tuple[str, ...]  # sorted
    names: tuple[str, ...]  # one a concept
    terms: tuple[str, ...]  # sorted spellings; one with several meanings is repeated
    meanings: Ints  # each term's place in `concepts`

    @classmethod
    def of(cls, table: pl.DataFrame) -> Lexicon:
        """From the text columns concept and term, and name if a concept is not its own name."""
        if "name" not in table.columns:
            table = table.with_columns(name="concept")
        table = table.with_columns(term=spelling(pl.col("term"))).filter(pl.col("term") != "")
        concepts = table.group_by("concept").agg(pl.col("name").min()).sort("concept")
        senses = table.select("term", meaning=pl.col("concept").rank("dense").cast(pl.Int32) - 1)
        senses = senses.unique().sort("term", "meaning")
        return cls(
            tuple(concepts["concept"]), tuple(concepts["name"]), tuple(senses["term"]), senses["meaning"].to_numpy()
        )

    @cached_property
    def digest(self) -> str:
        """Equal for lexicons that give the same tags."""
        content = "\0".join((*self.concepts, *self.terms)).encode() + self.meanings.astype("<i4").tobytes()
        return hashlib.blake2b(content, digest_size=8).hexdigest()
