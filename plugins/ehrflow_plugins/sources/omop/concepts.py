"""From concepts and source values to codes, with or without the vocabulary tables."""

import polars as pl

from ehrflow_core import ICD9, ICD10
from ehrflow_core.assemble import LOCAL
from ehrflow_core.codes import icd
from ehrflow_core.tables import Integer, Tables, Text

_CONCEPT = {
    "id": Integer("concept_id"),
    "system": Text("vocabulary_id"),
    "code": Text("concept_code"),
    "name": Text("concept_name"),
}
_ICD_VOCABULARIES = ["ICD9CM", "ICD10CM", "ICD10"]
_ICD9_CONCEPTS = (44_819_000, 44_839_000)  # OHDSI issued ICD-9-CM's identifiers as one block.
_LOCAL_CONCEPTS = 2_000_000_000
# Local numbers look like ICD-9 too, but only some of them happen to be real codes.
_REAL_SHARE = 0.8


def resolve(spellings: pl.DataFrame, tables: Tables) -> pl.DataFrame:
    """Each spelling's kind, system, code and name.

    A diagnosis is its ICD code if it has one, since diseases are grouped by those. Otherwise the first of the standard
    concept, the source concept and the source value counts. Concept 0 means unmapped.
    """
    spellings = spellings.with_columns(
        pl.col("concept", "source_concept").replace(0, None), pl.col("source_value").str.strip_chars().replace("", None)
    )
    vocabulary = _read_concepts(tables, pl.concat([spellings["concept"], spellings["source_concept"]]))
    for column in ("concept", "source_concept"):
        described = vocabulary.select(pl.col("id").alias(column), pl.struct(pl.exclude("id")).alias(f"{column}_as"))
        spellings = spellings.join(described, on=column, how="left", maintain_order="left")

    diagnosis = pl.col("kind") == "diagnosis"
    source_system = pl.col("source_concept_as").struct["system"]
    unexplained = source_system.is_null() | (pl.col("source_concept") >= _LOCAL_CONCEPTS)
    spellings = spellings.with_columns(unstated=pl.when(diagnosis & unexplained).then("source_value"))
    chosen = pl.coalesce(
        pl.when(diagnosis & source_system.is_in(_ICD_VOCABULARIES)).then("source_concept_as"),
        _coded(pl.lit(_icd_versions(spellings)), pl.col("source_value")),
        *(
            choice
            for column in ("concept", "source_concept")
            for choice in (pl.col(f"{column}_as"), _coded(pl.lit("OMOP"), pl.col(column).cast(pl.String)))
        ),
        _coded(pl.lit(LOCAL), pl.col("source_value")),
    )
    return spellings.select("kind", chosen.alias("chosen")).unnest("chosen")


def _coded(system: pl.Expr, code: pl.Expr) -> pl.Expr:
    described = pl.struct(system=system, code=code, name=pl.lit(None, pl.String))
    return pl.when(system.is_not_null() & code.is_not_null()).then(described)


def _read_concepts(tables: Tables, used: pl.Series) -> pl.DataFrame:
    found = [pl.DataFrame(schema={name: column.dtype for name, column in _CONCEPT.items()})]
    if table := tables.find("concept"):
        wanted = pl.col("id").is_in(used.unique().implode())
        found += [batch.filter(wanted) for batch in table.with_bare_quotes().batches(_CONCEPT)]
    return pl.concat(found).drop_nulls(["system", "code"]).sort(pl.all()).unique("id", keep="first")


def _icd_versions(spellings: pl.DataFrame) -> pl.Series:
    """The ICD version of each `unstated` value, or null if it is no ICD code."""
    values = spellings["unstated"]
    readings = icd.recognise(values)
    can_be = {}
    for system, shape in icd.SHAPES.items():
        shaped = values.str.to_uppercase().str.contains(shape).fill_null(False)
        shaped &= ~readings[icd.OTHER_VERSION[system]]
        real, alike = values.filter(shaped & readings[system]).n_unique(), values.filter(shaped).n_unique()
        in_use = real > 0 and real >= _REAL_SHARE * alike
        # A version in use also claims the codes that are newer than the tables.
        can_be[system] = (readings[system] | (shaped & (system == ICD10))) & in_use
    nine, ten = can_be[ICD9], can_be[ICD10]
    source = spellings["source_concept"]
    from_nine = source.is_between(*_ICD9_CONCEPTS).fill_null(False)
    # With no concept to go by, a V code is likelier ICD-9 and an E code ICD-10.
    likelier_nine = from_nine | ((source.fill_null(_LOCAL_CONCEPTS) >= _LOCAL_CONCEPTS) & values.str.starts_with("V"))
    is_nine = (nine & (~ten | likelier_nine)) | (from_nine & readings[ICD9])
    return pl.select(pl.when(is_nine).then(pl.lit(ICD9)).when(ten).then(pl.lit(ICD10))).to_series()
