"""One data set's codes in the vocabulary that was learned from another."""

from collections.abc import Sequence

import polars as pl

from ehrflow_core import ICD9, ICD10, split_keys
from ehrflow_core.codes.grouping import translate_codes
from ehrflow_core.codes.local_spellings import in_known_spelling

_SHORTEST_ICD_CODE, _LONGEST_ICD_CODE = 3, 7


def in_vocabulary(codes: pl.DataFrame, known_keys: Sequence[str]) -> pl.DataFrame:
    """The same rows in the known ICD version and spelling, with each unknown diagnosis cut to its longest known prefix.

    Each code is treated by itself, so a patient's risks do not depend on who else is in the data.
    """
    known = pl.Series(known_keys, dtype=pl.String)
    versions = set(split_keys(known).filter(kind="diagnosis")["system"]) & {ICD9, ICD10}
    if len(versions) == 1:
        codes = translate_codes(codes, versions.pop())
    is_icd = (pl.col("kind") == "diagnosis") & pl.col("system").is_in([ICD9, ICD10])
    prefixes = [pl.col("code").str.head(length) for length in range(_LONGEST_ICD_CODE, _SHORTEST_ICD_CODE - 1, -1)]
    matches = [
        pl.when(is_icd & pl.concat_str("kind", "system", prefix, separator=":").is_in(known.implode())).then(prefix)
        for prefix in prefixes
    ]
    return codes.with_columns(code=pl.coalesce(*matches, in_known_spelling(split_keys(known)), "code"))
