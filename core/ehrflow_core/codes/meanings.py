"""What a row of `Records.codes` means, and which other codes mean the same.

The table may have these columns, which `Coding` and `link_concepts` add:

    edition      of the tables to go by
    stands_for   the full ICD code, as "ICD9CM:5990", by which a short code or a SNOMED concept is grouped
    same_as      the codes, written likewise, that share a standard concept with it
    disorder     false where the vocabulary says that a concept is only a finding
    versions     the ICD versions to reckon with, such as "ICD9CM ICD10CM", if not the table's own
"""

import polars as pl

from ehrflow_core import ICD9, ICD10
from ehrflow_core.codes.icd import (
    EDITION,
    IS_ICD_DIAGNOSIS,
    OTHER_VERSION,
    category_of,
    code_table,
    look_up,
    nearest,
    translate_icd,
)

NAMED = pl.concat_str("system", "code", separator=":")
_TWINS = pl.Schema({"row": pl.UInt32, "system": pl.String, "code": pl.String})


def edition_of(codes: pl.DataFrame) -> int:
    return (codes["edition"].first() if "edition" in codes.columns else None) or EDITION  # type: ignore[return-value]


def optional(codes: pl.DataFrame, name: str, dtype: pl.DataType | type[pl.DataType] = pl.String) -> pl.Expr:
    return pl.col(name) if name in codes.columns else pl.lit(None, dtype).alias(name)


def system_and_code(named: pl.Expr) -> list[pl.Expr]:
    parts = named.str.splitn(":", 2)
    return [parts.struct[0].alias("system"), parts.struct[1].alias("code")]


def icd_versions(codes: pl.DataFrame) -> frozenset[str]:
    """Those in which diagnoses are recorded."""
    return frozenset(codes.filter(IS_ICD_DIAGNOSIS)["system"].unique())


def versions_in_use(codes: pl.DataFrame) -> frozenset[str]:
    """Those of a saved model's study; or else those in which these diagnoses are recorded or read."""
    if "versions" in codes.columns and len(stated := codes["versions"].drop_nulls()):
        return frozenset(stated[0].split())
    return frozenset(read_as(codes)["system"].unique()) & {ICD9, ICD10}


def read_as(codes: pl.DataFrame) -> pl.DataFrame:
    """row, system and code of each diagnosis: the ICD code that it stands for, or else its own."""
    diagnoses = codes.with_row_index("row").filter(pl.col("kind") == "diagnosis")
    return diagnoses.select("row", *system_and_code(optional(codes, "stands_for").fill_null(NAMED)))


def is_foreign_diagnosis(codes: pl.DataFrame) -> pl.Series:
    """Whether each is a diagnosis that is not ICD and stands for no ICD code."""
    unlinked = optional(codes, "stands_for").is_null()
    return codes.select((pl.col("kind") == "diagnosis") & ~IS_ICD_DIAGNOSIS & unlinked).to_series()


def twins(codes: pl.DataFrame) -> pl.DataFrame:
    """row, system and code of each other code that a patient with that row's diagnosis is known to have."""
    meant, found = read_as(codes), [_TWINS.to_frame()]
    versions = versions_in_use(codes)
    for system, other in OTHER_VERSION.items():
        own = meant.filter(system=system)
        recoded = own if other in versions else own.clear()
        if edition_of(codes) == 1:
            found.append(recoded.with_columns(system=pl.lit(other), code=translate_icd(recoded["code"], system, 1)))
            continue
        if len(recoded):
            found.append(_in_other_version(recoded, system))
        if len(own) and system == ICD10:
            found.append(_in_other_country(own))
    if "same_as" in codes.columns:
        shared = codes.select("same_as").with_row_index("row").explode("same_as")
        shared = shared.select("row", *system_and_code(pl.col("same_as")))
        found.append(shared)
    return pl.concat(part.select(_TWINS.names()).cast(_TWINS) for part in found).drop_nulls().unique()


def _in_other_version(rows: pl.DataFrame, system: str) -> pl.DataFrame:
    other, table = OTHER_VERSION[system], code_table(system)
    listed = nearest(rows["code"], system, "code")
    rows = rows.select("row", listed=listed, usual=look_up(listed, table, "usual").fill_null(listed))
    forwards = rows.join(table, left_on="listed", right_on="code").select(
        "row", code=pl.concat_str("translation", "also", separator=" ", ignore_nulls=True).str.split(" ")
    )
    back = code_table(other).filter("implied").select("code", "translation")
    backwards = (rows.join(back, left_on=end, right_on="translation").select("row", "code") for end in rows.columns[1:])
    return pl.concat([forwards.explode("code"), *backwards]).with_columns(system=pl.lit(other))


def _in_other_country(rows: pl.DataFrame) -> pl.DataFrame:
    """WHO's E14.9 is ICD-10-CM's E11.9, and the reverse."""
    foreign = code_table(ICD10).filter(category_of(pl.col("code"), ICD10) != category_of(pl.col("usual"), ICD10))
    pairs = pl.concat([foreign.select(listed="code", code="usual"), foreign.select(listed="usual", code="code")])
    return rows.select("row", "system", listed=nearest(rows["code"], ICD10, "code")).join(pairs, on="listed")
