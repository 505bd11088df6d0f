"""From concepts and source values to codes, with or without the vocabulary tables."""

import polars as pl

from ehrflow_core import ICD9, ICD10
from ehrflow_core.assemble import LOCAL
from ehrflow_core.codes import ICD_SHAPES, OTHER_VERSION, recognise_icd
from ehrflow_plugins.sources.omop.vocabulary import ICD_VOCABULARIES

_ICD9_CONCEPTS = (44_819_000, 44_839_000)  # OHDSI issued ICD-9-CM's identifiers as one block.
_LOCAL_CONCEPTS = 2_000_000_000
# Local numbers look like ICD-9 too, but only some of them happen to be real codes.
_REAL_SHARE = 0.8
# The usual ones, so that a unit is spelt alike with and without the vocabulary, and as other sources spell it.
_UNITS = {
    8840: "mg/dL",
    8713: "g/dL",
    8837: "ug/dL",
    8636: "g/L",
    8751: "mg/L",
    8748: "ug/L",
    8725: "ng/L",
    8859: "ug/mL",
    8842: "ng/mL",
    8845: "pg/mL",
    8753: "mmol/L",
    8749: "umol/L",
    8736: "nmol/L",
    8729: "pmol/L",
    9557: "mEq/L",
    8645: "U/L",
    8923: "IU/L",
    8985: "IU/mL",
    9093: "uIU/mL",
    8860: "uU/mL",
    8583: "fL",
    9444: "10*9/L",
    8734: "10*12/L",
    8848: "10*3/uL",
    8961: "10*3/uL",
    8815: "10*6/uL",
    8647: "/uL",
    8785: "/uL",
    8554: "%",
    8876: "mm[Hg]",
    8541: "/min",
    8483: "/min",
    586323: "Cel",
    9289: "[degF]",
    8555: "s",
    8564: "pg",
    9529: "kg",
    8504: "g",
    8739: "lb",
    9546: "m",
    8582: "cm",
    9330: "in",
    9531: "kg/m2",
    8587: "mL",
    8576: "mg",
}
_ANSWER_NAMES = pl.col("answer_concept").replace_strict(
    {9191: "Positive", 45884084: "Positive", 9189: "Negative", 45878583: "Negative", 4188539: "Yes", 4188540: "No"},
    default=None,
)


def resolve(spellings: pl.DataFrame, concepts: pl.DataFrame) -> pl.DataFrame:
    """Each spelling's kind, system, code, name, standard concept, unit and answer.

    A diagnosis is its ICD code if it has one, since diseases are grouped by those. Otherwise the first of the standard
    concept, the source concept and the source value counts. Concept 0 means unmapped.
    """
    spellings = spellings.with_columns(
        pl.col("^.*concept$").replace(0, None), pl.col("source_value").str.strip_chars().replace("", None)
    )
    for column in ("concept", "source_concept", "unit_concept", "answer_concept"):
        described = concepts.select(
            pl.col("id").alias(column), pl.struct("system", "code", "name").alias(f"{column}_as")
        )
        spellings = spellings.join(described, on=column, how="left", maintain_order="left")

    diagnosis = pl.col("kind") == "diagnosis"
    source_system = pl.col("source_concept_as").struct["system"]
    unexplained = source_system.is_null() | (pl.col("source_concept") >= _LOCAL_CONCEPTS)
    spellings = spellings.with_columns(unstated=pl.when(diagnosis & unexplained).then("source_value"))
    chosen = pl.coalesce(
        pl.when(diagnosis & source_system.is_in(ICD_VOCABULARIES)).then("source_concept_as"),
        _coded(pl.lit(_icd_versions(spellings)), pl.col("source_value")),
        *(
            choice
            for column in ("concept", "source_concept")
            for choice in (pl.col(f"{column}_as"), _coded(pl.lit("OMOP"), pl.col(column).cast(pl.String)))
        ),
        _coded(pl.lit(LOCAL), pl.col("source_value")),
    )
    unit, value = pl.col("unit_concept"), pl.col("source_value")
    # A source value that has a concept is a term from a list, and not what somebody typed.
    worded = pl.when(diagnosis, pl.col("source_concept").is_not_null(), value.str.contains(r"\p{L}{3}")).then(value)
    return (
        spellings.with_columns(chosen.alias("chosen"))
        .unnest("chosen")
        .select(
            *("kind", "system", "code", "concept"),
            name=pl.coalesce("name", pl.when(system="OMOP").then(worded)),
            unit=pl.coalesce(
                unit.replace_strict(_UNITS, default=None),
                pl.col("unit_concept_as").struct["code"],
                "concept " + unit.cast(pl.String),
                "unit",
            ),
            answer=pl.coalesce(pl.col("answer_concept").cast(pl.String), "answer"),
            answer_name=pl.coalesce(pl.col("answer_concept_as").struct["name"], _ANSWER_NAMES),
        )
    )


def _coded(system: pl.Expr, code: pl.Expr) -> pl.Expr:
    described = pl.struct(system=system, code=code, name=pl.lit(None, pl.String))
    return pl.when(system.is_not_null() & code.is_not_null()).then(described)


def _icd_versions(spellings: pl.DataFrame) -> pl.Series:
    """The ICD version of each `unstated` value, or null if it is no ICD code."""
    values = spellings["unstated"]
    readings = recognise_icd(values)
    can_be = {}
    for system, shape in ICD_SHAPES.items():
        shaped = values.str.to_uppercase().str.contains(shape).fill_null(False)
        shaped &= ~readings[OTHER_VERSION[system]]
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
