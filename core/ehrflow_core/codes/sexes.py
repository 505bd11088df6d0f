"""The diagnoses that only one sex can have."""

import polars as pl

from ehrflow_core import ICD9, ICD10

_PREFIXES = {
    (ICD9, "female"): "0166 0167 1121 13101 174 179 18[0-4] 1986 21[89] 22[01] 233[1-3] 236[0-3] 256 61[4-9] 6[2-7] "
    "752[0-4] 795[01] V074 V104[0-4] V13[12] V2[2-478] V72[34] V880 V91",
    (ICD9, "male"): "016[45] 0720 175 18[5-7] 222 233[4-6] 236[4-6] 257 60 752[56] 79093 V104[5-9]",
    (ICD10, "female"): "A181[678] B373 C50[0-9]1 C5[1-8] C796 D06 D07[0-3] D2[5-8] D39 E28 E894 N[78] N9[0-8] N99[23] "
    "O Q5[0-2] R87 Z3[2-79A] Z854[0-4A] Z907[12]",
    (ICD10, "male"): "A181[45] B260 B3742 C50[0-9]2 C6[0-3] D07[4-6] D29 D40 E29 E895 N4 N5[0-3] Q5[3-5] R86 R972 "
    "Z854[5-9]",
}


def sex_of_codes(codes: pl.DataFrame) -> pl.Series:
    """For each system and code: "female", "male", or null where anybody can have it."""
    limits = (
        pl.when(pl.col("system") == system, pl.col("code").str.contains(f"^({'|'.join(prefixes.split())})")).then(
            pl.lit(sex)
        )
        for (system, sex), prefixes in _PREFIXES.items()
    )
    return codes.select(sex=pl.coalesce(limits)).to_series()
