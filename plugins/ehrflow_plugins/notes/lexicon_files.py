"""A user's lexicon: a table of concepts and terms, an OBO ontology, or the UMLS file MRCONSO."""

import gzip
from pathlib import Path

import polars as pl

from ehrflow_core import DataError
from ehrflow_core.tables import Text, open_file
from ehrflow_plugins.notes.builtin_lexicon import builtin_lexicon
from ehrflow_plugins.notes.lexicon import Lexicon

# Ontologies list ALL, CAN and WAS as names of diseases, and UMLS has a concept for nearly every word.
_EVERYDAY_WORDS = """
    about after age ago aid air all also and any are arm bad bed best big both but can cap care child did due ear eye
    face far fat fed few fish for gas get had hard has have her him his hit how ice its leg low man map may med men
    mid mild none nor not off old one our out pan per red rest sad same see set she tab ten than that the then this
    tip top two use was were who will with yes
"""
_LONGEST_TERM_BYTES = 120


def read_lexicon(path: Path | None) -> Lexicon:
    """The lexicon in this file, which may be gzipped and is known by its name; or else the built-in one."""
    if path is None:
        return builtin_lexicon()
    path = Path(path).expanduser()
    if not path.is_file():
        raise DataError(f"The lexicon {path} is not a file. Give a concept,term table, an OBO file or MRCONSO.RRF.")
    name = path.name.lower().removesuffix(".gz")
    if name.endswith(".obo"):
        table = _one_sense_a_term(_read_obo(path))
    elif name.endswith(".rrf") or name == "mrconso":
        table = _one_sense_a_term(_read_mrconso(path))
    else:
        table = _read_table(path)
    lexicon = Lexicon.of(table)
    if not lexicon.terms:
        raise DataError(
            f"The lexicon {path} holds no usable term. Check the file, or leave it out for the built-in one."
        )
    return lexicon


def _read_table(path: Path) -> pl.DataFrame:
    table = open_file(path).read({"concept": Text("concept"), "term": Text("term")})
    if len(gaps := table.filter(pl.any_horizontal(pl.all().is_null()))):
        concept, term = gaps.row(0)
        raise DataError(
            f"{path}: the row of {concept or term!r} has no {'term' if concept else 'concept'}. Complete or remove it."
        )
    return table


def _read_obo(path: Path) -> pl.DataFrame:
    """The names and exact synonyms of the terms that are not obsolete."""
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    except (OSError, EOFError) as error:
        raise DataError(f"The lexicon {path} cannot be read ({error}). Download it again.") from None
    line = pl.col("line")
    stanzas = (
        pl.DataFrame({"line": content.decode("utf-8-sig", errors="replace").splitlines()}, {"line": pl.String})
        .group_by(line.str.starts_with("[").cum_sum().alias("stanza"))
        .agg(
            is_term=line.first().str.starts_with("[Term]") & ~line.str.contains(r"^is_obsolete:\s*true").any(),
            concept=line.str.extract(r"^id:\s*(\S+)").drop_nulls().first(),
            name=line.str.extract(r"^name:\s*(.*?)\s*(?:\s[!{].*)?$").drop_nulls().first(),
            synonyms=line.str.extract(r'^synonym:\s*"((?:[^"\\]|\\.)*)"\s+EXACT').drop_nulls(),
        )
        .filter("is_term")
        .drop_nulls(["concept", "name"])
    )
    terms = stanzas.select("concept", "name", term=pl.concat_list("name", "synonyms"))
    return terms.explode("term", empty_as_null=False)


def _read_mrconso(path: Path) -> pl.DataFrame:
    """The English strings that are not suppressed, each concept named by its preferred one."""
    concept, language, status, form, preferred, term, suppressed = map(pl.nth, (0, 1, 2, 4, 6, 14, 16))
    try:
        rows = (
            pl.scan_csv(
                path,
                has_header=False,
                separator="|",
                quote_char=None,
                infer_schema=False,
                encoding="utf8-lossy",
                glob=False,
            )
            .filter(language == "ENG", suppressed == "N", term.str.len_bytes() <= _LONGEST_TERM_BYTES)
            .select(concept=concept, term=term, preferred=(status == "P") & (form == "PF") & (preferred == "Y"))
            .unique()
            .collect(engine="streaming")
        )
    except pl.exceptions.PolarsError, OSError:
        raise DataError(f"{path} is not a UMLS MRCONSO file, whose rows have 18 fields separated by |.") from None
    name = pl.col("term").sort_by(~pl.col("preferred"), "term").first()
    return rows.join(rows.group_by("concept").agg(name=name), on="concept").drop("preferred")


def _one_sense_a_term(table: pl.DataFrame) -> pl.DataFrame:
    """Give a shared term to the concept that it names, or else the first; drop those that are everyday words."""
    term = pl.col("term").str.to_lowercase()
    is_name = term == pl.col("name").str.to_lowercase()
    everyday = (term.str.len_chars() <= 2) | term.is_in(_EVERYDAY_WORDS.split())
    return table.remove(everyday).sort(~is_name, "concept").filter(term.is_first_distinct())
