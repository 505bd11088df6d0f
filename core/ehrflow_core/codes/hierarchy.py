"""The broader concepts that a code belongs to, each identified like a code, by kind, system and code."""

import polars as pl

from ehrflow_core import ICD9, ICD10
from ehrflow_core.codes.grouping import group_codes

CCS = "CCS"
IS_ICD_DIAGNOSIS = (pl.col("kind") == "diagnosis") & pl.col("system").is_in([ICD9, ICD10])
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
    groups = group_codes(diagnoses, "ccs")
    grouped = diagnoses.with_columns(system=pl.lit(CCS), code=groups["disease"], name=groups["name"])
    return pl.concat([*parts, grouped.drop_nulls("code")])


def category() -> pl.Expr:
    """An ICD diagnosis's category, which is null for a shorter prefix; any other code itself."""
    code = pl.col("code")
    length = 3 + ((pl.col("system") == ICD9) & code.str.starts_with("E")).cast(pl.Int8)
    return pl.when(~IS_ICD_DIAGNOSIS).then(code).when(code.str.len_chars() >= length).then(code.str.head(length))
