"""From a concept, which may be coded in several systems at once, to the code that a study uses."""

import re

import polars as pl

from ehrflow_core import ICD9, ICD10
from ehrflow_core.assemble import LOCAL

CODING = pl.Struct({"system": pl.String, "code": pl.String, "display": pl.String})
CONCEPT = pl.Struct({"coding": pl.List(CODING), "text": pl.String})
CODED = pl.Struct({"coding": pl.List(pl.Struct({"code": pl.String}))})  # where FHIR itself lists the codes

_OID = r"2\.16\.840\.1\.113883\."
# Most useful first: diseases are grouped by ICD, and drugs by RxNorm's names. Servers state a URL or an OID.
_SYSTEMS = {
    "ICD10PCS": rf"icd-?10-?pcs|medicare/coding/icd10|{_OID}6\.4$",
    ICD10: rf"icd-?10|cim-?10|{_OID}6\.(90|3)$",
    ICD9: rf"icd-?9|{_OID}6\.(103|104|2|42)$",
    "LOINC": rf"loinc\.org|^loinc$|{_OID}6\.1$",
    "RxNorm": rf"rxnorm|{_OID}6\.88$",
    "CPT4": rf"/cpt$|^cpt4?$|{_OID}6\.12$",
    "HCPCS": rf"hcpcs|{_OID}6\.(285|14)$",
    "CVX": rf"/cvx$|{_OID}12\.292$",
    "SNOMED": rf"snomed|{_OID}6\.96$",
    "ATC": rf"/atc$|{_OID}6\.73$",
    "NDC": rf"\bndc$|{_OID}6\.69$",
    "DRUG": r"medication-name$",
    "ITEMID": r"mimic-d-labitems$",
}
_RANKS = {system: rank for rank, system in enumerate(_SYSTEMS)}
_SAYS_NOTHING = re.compile(rf"nullflavor|data-absent-reason|{_OID}5\.1008$")


def has_code(concept: pl.Expr, *codes: str) -> pl.Expr:
    """In any case, since a status in the wrong one would otherwise pass for none."""
    among = pl.element().struct["code"].str.to_lowercase().is_in([code.lower() for code in codes])
    return concept.struct["coding"].list.eval(among).list.any().fill_null(False)


def wording(concept: pl.Expr) -> pl.Expr:
    """A concept for people to read."""
    first = concept.struct["coding"].list.first().struct
    return pl.coalesce(concept.struct["text"], first["display"], first["code"])


def choose(concepts: pl.Series, *, several: bool = False) -> pl.DataFrame:
    """The `row`, system, code and name of each concept's best coding, else of its text, whatever their order.

    With `several`, a concept keeps all its ICD codes of the best version: one diagnosis may take two to state.
    """
    rows = concepts.struct.unnest().with_row_index("row").filter(concepts.is_not_null())
    codings = rows.explode("coding").unnest("coding")
    uris = codings["system"].unique().drop_nulls()
    system = pl.col("system").replace_strict(uris, pl.Series(map(_system, uris), dtype=pl.String), default=LOCAL)
    code, text = (pl.col(name).str.strip_chars().replace("", None) for name in ("code", "text"))
    coded = system.is_not_null() & code.is_not_null()
    shown = pl.when(system.is_not_null()).then("display")
    codings = codings.select(
        "row",
        system=pl.when(coded).then(system).otherwise(pl.lit(LOCAL)),
        code=pl.when(coded).then(code).otherwise(pl.coalesce(text, shown)),
        name=pl.coalesce(shown, text),
        rank=pl.when(coded).then(system.replace_strict(_RANKS, default=len(_RANKS))).otherwise(len(_RANKS) + 1),
    ).drop_nulls("code")
    if codings["row"].n_unique() < len(codings):
        best = codings.filter(pl.col("rank") == pl.col("rank").min().over("row"))
        best = best.sort("row", "system", "code", "name").unique(["row", "system", "code"], maintain_order=True)
        codings = best.filter(pl.col("row").is_first_distinct() | (pl.col("system").is_in([ICD9, ICD10]) & several))
    return codings.drop("rank")


def _system(uri: str) -> str | None:
    """A hospital's own system goes by its URI, so that two of them never share a code."""
    plain = uri.strip().rstrip("/").lower()
    if _SAYS_NOTHING.search(plain):
        return None
    own = re.sub(r"^(https?://(www\.)?|urn:(oid:|uuid:)?)", "", plain)
    return next((system for system, pattern in _SYSTEMS.items() if re.search(pattern, plain)), own or LOCAL)
