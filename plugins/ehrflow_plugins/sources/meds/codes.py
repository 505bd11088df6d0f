"""What a MEDS code means. The standard fixes only birth and death; the rest follows the ETLs in common use."""

import re

import polars as pl

from ehrflow_core import ICD9, ICD10, KINDS
from ehrflow_core.assemble import LOCAL

BIRTH, DEATH = "MEDS_BIRTH", "MEDS_DEATH"
START, END, NOTE = "ENCOUNTER_START", "ENCOUNTER_END", "NOTE"
NOTE_CODES = r"(?i)^((CLINICAL_)?NOTES?|DISCHARGE_(SUMMARY|NOTE))(/|$)"

_ROLES = {
    "birth": rf"^{BIRTH}(/|$)",
    "death": rf"^{DEATH}(/|$)",
    "sex": r"(?i)^(MIMIC_IV_)?(GENDER|SEX)/",
    "race": r"(?i)^(MIMIC_IV_)?RACE/",
    "start": r"(?i)^((HOSPITAL_|MIMIC_IV_)?ADMISSION|(ENCOUNTER|VISIT)(_START)?|CMS Place of Service)(/|$)",
    "end": r"(?i)^((HOSPITAL_)?DISCHARGE|(ENCOUNTER|VISIT)_END)(/|$)",
    "note": NOTE_CODES,
}
_ICD = (
    r"(?i)^(?:(?<prefix>DIAGNOSIS|DX|CONDITION|PROCEDURE)/+)?"
    r"ICD[/_-]*(?<version>9|10)[_-]?(?<edition>CM|PCS|Proc)?/+(?<code>.+)"
)
_VOCABULARIES = {
    "SNOMED": "diagnosis",
    "LOINC": "lab",
    **dict.fromkeys(["RxNorm", "RxNorm Extension", "NDC", "ATC", "CVX"], "medication"),
    **dict.fromkeys(["CPT4", "CPT", "HCPCS"], "procedure"),
}
_PREFIXES = {
    **{kind.upper(): kind for kind in KINDS},
    **dict.fromkeys(["DX", "CONDITION"], "diagnosis"),
    **dict.fromkeys(["LABS", "MEASUREMENT", "MIMIC_IV_LABITEM"], "lab"),
    **dict.fromkeys(["DRUG", "MED", "RX", "PRESCRIPTION", "MIMIC_IV_DRUG"], "medication"),
}
# The OMOP table that a row came from, where the ETL kept it.
_TABLES = {"cond": "diagnosis", "proc": "procedure", "drug": "medication", "meas": "lab", "obse": "observation"}


def spell(codes: pl.DataFrame) -> pl.Series:
    """The MEDS code under which each row of `Records.codes` is exported."""
    return codes.select(pl.concat_str(pl.col("kind").str.to_uppercase(), "system", "code", separator="//")).to_series()


def interpret(known: pl.DataFrame, *, exported: bool, diagnosis_prefixes: tuple[str, ...]) -> pl.DataFrame:
    """From the columns text, parent and table: each code's role, and kind, system and code if it is an event."""
    text = pl.col("text")
    role = pl.coalesce(pl.when(text.str.contains(pattern)).then(pl.lit(name)) for name, pattern in _ROLES.items())
    if exported:
        parts = text.str.extract_groups(r"(?s)^(?<kind>[A-Z]+)//(?<system>.*?)//(?<code>.*)").struct
        event = _event(parts["kind"].str.to_lowercase(), parts["system"], parts["code"])
        is_event = role.is_null()
    else:
        event = pl.coalesce(
            _icd(text), _icd(pl.col("parent")), *map(_local_diagnosis, diagnosis_prefixes), _by_prefix(text)
        )
        # How a stay began and ended is worth knowing, too.
        is_event = role.is_null() | role.is_in(["start", "end"])
    return known.with_columns(role=role, event=pl.when(is_event).then(event)).unnest("event")


def as_in_mimic(meanings: pl.DataFrame) -> pl.DataFrame:
    """Labs and drugs as the `mimic` source spells them, so that one model suits both."""
    item = pl.col("text").str.extract(r"^(?:LAB//|MIMIC_IV_LABITEM/)(\d+)(?://|$)")
    named_drug = (pl.col("kind") == "medication") & (pl.col("system") == LOCAL)
    system = pl.when(item.is_not_null()).then(pl.lit("ITEMID")).when(named_drug).then(pl.lit("DRUG"))
    return meanings.with_columns(system=system.otherwise("system"), code=item.fill_null(pl.col("code")))


def _event(kind: pl.Expr, system: pl.Expr, code: pl.Expr) -> pl.Expr:
    return pl.when(code.is_not_null()).then(pl.struct(kind=kind, system=system, code=code))


def _icd(text: pl.Expr) -> pl.Expr:
    parts = text.str.extract_groups(_ICD).struct
    procedure = pl.concat_str(parts["prefix"], parts["edition"], ignore_nulls=True).str.contains("(?i)PROC|PCS")
    return _event(
        pl.when(procedure).then(pl.lit("procedure")).otherwise(pl.lit("diagnosis")),
        pl.when(parts["version"] == "9").then(pl.lit(ICD9)).otherwise(pl.lit(ICD10)),
        parts["code"],
    )


def _local_diagnosis(prefix: str) -> pl.Expr:
    code = pl.col("text").str.extract(f"^{re.escape(prefix)}/*(.+)")
    return _event(pl.lit("diagnosis"), pl.lit(LOCAL), code)


def _by_prefix(text: pl.Expr) -> pl.Expr:
    """`KIND//code`, `VOCABULARY/code` or `KIND//VOCABULARY//code`. Anything else is an observation."""
    vocabularies = "|".join(_VOCABULARIES)
    parts = text.str.extract_groups(
        rf"(?s)^(?:(?<prefix>(?i:{'|'.join(_PREFIXES)}))/+)?(?:(?<system>{vocabularies})/+)?(?<code>.+)"
    ).struct
    kind = pl.coalesce(
        parts["prefix"].str.to_uppercase().replace_strict(_PREFIXES, default=None),
        pl.col("table").str.head(4).str.to_lowercase().replace_strict(_TABLES, default=None),
        parts["system"].replace_strict(_VOCABULARIES, default=None),
        pl.lit("observation"),
    )
    # An order and a dose are the drug. What else is said of it, such as "Not Given", is an observation.
    drug = parts["code"].str.replace(r"^START//|//Administered$", "")
    remark = (kind == "medication") & drug.str.contains("//", literal=True)
    return _event(
        pl.when(remark).then(pl.lit("observation")).otherwise(kind),
        parts["system"].fill_null(LOCAL),
        pl.when(remark).then(text).when(kind == "medication").then(drug).otherwise(parts["code"]),
    )
