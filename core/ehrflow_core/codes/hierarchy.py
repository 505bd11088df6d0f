"""The broader concepts that a code belongs to, each identified like a code, by kind, system and code."""

import polars as pl

from ehrflow_core.codes.grouping import group_codes
from ehrflow_core.codes.icd import IS_ICD_DIAGNOSIS, category_of
from ehrflow_core.codes.meanings import edition_of

CCS = "CCS"
_LONGEST_PREFIX = 6
_ATC_LEVELS = (1, 3, 4, 5)


def broader_concepts(codes: pl.DataFrame) -> pl.DataFrame:
    """row (of `codes`), kind, system, code and name of each proper prefix of an ICD or ATC code, and each CCS group.

    A prefix is named after itself.
    """
    rows = codes.select("kind", "system", "code").with_row_index("row")
    system, code = pl.col("system"), pl.col("code")
    parts = [
        rows.filter(
            system.str.starts_with("ICD") | ((system == "ATC") & pl.lit(length in _ATC_LEVELS)),
            code.str.len_chars() > length,
        ).with_columns(code.str.head(length), name=code.str.head(length))
        for length in range(1, _LONGEST_PREFIX + 1)
    ]
    diagnoses = rows.filter(IS_ICD_DIAGNOSIS)
    groups = group_codes(diagnoses.drop("row").with_columns(edition=edition_of(codes)), "ccs")
    grouped = diagnoses.with_columns(system=pl.lit(CCS), code=groups["disease"], name=groups["name"])
    return pl.concat([*parts, grouped.drop_nulls("code")])


def category() -> pl.Expr:
    """An ICD diagnosis's category, which is null for a shorter prefix; any other code itself."""
    code = pl.col("code")
    whole = category_of(code.str.pad_end(4), pl.col("system"))
    return pl.when(~IS_ICD_DIAGNOSIS).then(code).when(code.str.starts_with(whole)).then(whole)
