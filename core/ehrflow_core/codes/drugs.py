"""One descriptor for the many ways in which a drug is recorded."""

import polars as pl

from ehrflow_core.codes.drug_names import DOSE, ingredients_of
from ehrflow_core.codes.icd import EDITION

_CODED_SYSTEMS = r"(?i)^(NDC|RxNorm|ATC|CVX|GSN|SNOMED|OMOP|HCPCS)"
_NDC_PARTS = r"^(\d{4,5})[- ](\*?\d{3,4})[- ](\*?\d\d?)$"
_CODE = pl.col("code")


def normalise_drugs(codes: pl.DataFrame, edition: int = EDITION) -> pl.DataFrame:
    """The same rows, with each drug's name reduced to its ingredients, and each drug code in one spelling."""
    drug = pl.col("kind") == "medication"
    # MED_001 and A10BA02 are codes, but warfarin5mg is a name.
    coded = _CODE.str.contains(r"^\S*\d\S*$") & ~_CODE.str.contains(rf"(?i)[a-z]{{4}}[_-]?{DOSE}")
    coded |= pl.col("system").str.contains(_CODED_SYSTEMS) | (_CODE.str.contains(_NDC_PARTS) & (edition > 1))
    names = codes.filter(drug & ~coded)["code"].unique()
    reduced = _CODE.replace(names, pl.Series([ingredients_of(name, edition) for name in names], dtype=pl.String))
    normal = pl.when(~drug).then(_CODE).when(~coded).then(reduced).otherwise(_drug_code() if edition > 1 else _CODE)
    return codes.with_columns(code=normal, name=pl.when(pl.col("name") == _CODE).then(normal).otherwise("name"))


def _drug_code() -> pl.Expr:
    """An NDC as eleven digits, an ATC code in capitals, and a number without the `.0` that pandas gives it."""
    system, whole = pl.col("system"), _CODE.str.replace(r"^(\d+)\.0$", "$1")
    parts = (
        _CODE.str.extract(_NDC_PARTS, part).str.strip_prefix("*").str.zfill(width)
        for part, width in enumerate((5, 4, 2), start=1)
    )
    return pl.coalesce(
        pl.when(_CODE.str.len_bytes() >= 12).then(pl.concat_str(parts)),
        pl.when(system == "NDC", whole.str.contains(r"^\d{7,10}$")).then(whole.str.zfill(11)),
        pl.when(_CODE.str.contains(r"(?i)^[a-z]\d\d[a-z]{2}\d\d$") | (system == "ATC")).then(_CODE.str.to_uppercase()),
        whole,
    )
