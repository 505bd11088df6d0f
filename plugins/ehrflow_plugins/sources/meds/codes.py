"""What a MEDS code means. The standard fixes only birth and death; the rest follows the ETLs in common use."""

import re

import polars as pl

from ehrflow_core import ICD9, ICD10, KINDS
from ehrflow_core.assemble import LOCAL
from ehrflow_plugins.sources.results import answer_in, number_in

BIRTH, DEATH = "MEDS_BIRTH", "MEDS_DEATH"
START, END, NOTE = "ENCOUNTER_START", "ENCOUNTER_END", "NOTE"
# The roles of the rows that are passed over, and why.
LEFT_OUT = {"ending": "the end of a condition, drug or device", "era": "an era of records that are read themselves"}
_NOTE_CODES = r"(?i)^((CLINICAL_)?NOTES?|DISCHARGE_(SUMMARY|NOTE))(/|$)"

_ROLES = {
    "birth": rf"^{BIRTH}(/|$)",
    "death": rf"^{DEATH}(/|$)",
    "sex": r"(?i)^(MIMIC_IV_)?(GENDER|SEX)/",
    "race": r"(?i)^(MIMIC_IV_)?RACE/",
    "start": r"(?i)^((HOSPITAL_|MIMIC_IV_)?ADMISSION|(ENCOUNTER|VISIT)(_START)?|CMS Place of Service)(/|$)",
    "end": r"(?i)^((HOSPITAL_)?DISCHARGE|(ENCOUNTER|VISIT)_END)(/|$)",
}
_ICD = (
    r"(?i)^(?:(?<prefix>DIAGNOSIS|DX|CONDITION|PROCEDURE)/+)?"
    r"ICD[/_-]*(?<version>9|10)[_-]?(?<edition>CM|PCS|Proc)?/+(?<code>\S+)\s*$"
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
# By the OMOP table that a row came from, where the ETL kept it. A device's code may be in any vocabulary.
_TABLES = {
    "cond": "diagnosis",
    "proc": "procedure",
    "drug": "medication",
    "meas": "lab",
    **dict.fromkeys(["obse", "devi", "spec", "visi", "pers", "dose"], "observation"),
}
_PLACES_OF_SERVICE = {"21": "Inpatient", "51": "Inpatient", "23": "Emergency", "22": "Outpatient", "11": "Office"}
_MIMIC_CHART_ITEMS = 220_000  # Lab items have lower numbers.


def spell(codes: pl.DataFrame) -> pl.Series:
    """The MEDS code under which each row of `Records.codes` is exported."""
    return codes.select(pl.concat_str(pl.col("kind").str.to_uppercase(), "system", "code", separator="//")).to_series()


def is_note(text: pl.Expr, table: pl.Expr) -> pl.Expr:
    """A note's code may be the LOINC code of its type."""
    return text.str.contains(_NOTE_CODES) | (table.str.to_lowercase() == "note").fill_null(False)


def interpret(
    spellings: pl.DataFrame, descriptions: pl.DataFrame, *, exported: bool, diagnosis_prefixes: tuple[str, ...]
) -> pl.DataFrame:
    """Add each one's role; its kind, system, code, answer and number if it is an event; and an encounter's type."""
    spellings = spellings.with_columns(pl.col("table").str.to_lowercase())
    known = spellings.select("text", "table").unique().join(descriptions, on="text", how="left")
    text, table = pl.col("text"), pl.col("table")
    known = known.with_columns(role=_role(text, table), is_era=table.str.ends_with("_era").fill_null(False))
    role = pl.col("role")
    if exported:
        parts = text.str.extract_groups(r"(?s)^(?<kind>[A-Z]+)//(?<system>.*?)//(?<code>.*)").struct
        event = _event(parts["kind"].str.to_lowercase(), parts["system"], pl.coalesce("plain_code", parts["code"]))
        is_event = role.is_null()
    else:
        code = pl.when(table.is_null()).then(text).otherwise(text.str.strip_suffix("//start"))
        event = pl.coalesce(
            _icd(code), _icd(pl.col("parent")), *map(_local_diagnosis, diagnosis_prefixes), _by_prefix(code)
        )
        # How a stay began and ended is worth knowing, too.
        is_event = role.is_null() | role.is_in(["start", "end"])
    known = known.with_columns(event=pl.when(is_event).then(event), type=pl.when(role == "start").then(_type(text)))
    meanings = spellings.join(known.unnest("event"), on=["text", "table"], nulls_equal=True, maintain_order="left")
    if exported:
        return meanings.with_columns(unit="stated_unit", name=pl.coalesce("plain_name", "description"), number=None)
    result = pl.when(pl.col("kind").is_in(["lab", "observation"]), role.is_null()).then("text_value")
    return meanings.with_columns(
        name="description",
        unit=pl.col("unit").str.strip_prefix("UCUM/"),
        number=number_in(result),
        answer=answer_in(result),
        answer_name=pl.lit(None, pl.String),
    )


def as_in_mimic(meanings: pl.DataFrame) -> pl.DataFrame:
    """Labs and drugs as the `mimic` source spells them, so that one model suits both."""
    parts = pl.col("text").str.extract_groups(r"^(?:LAB//|MIMIC_IV_LABITEM/)(?<item>\d+)(?://(?<unit>.*)|$)").struct
    item, named_drug = parts["item"], (pl.col("kind") == "medication") & (pl.col("system") == LOCAL)
    system = pl.when(item.is_not_null()).then(pl.lit("ITEMID")).when(named_drug).then(pl.lit("DRUG"))
    in_labevents = (item.cast(pl.Int64, strict=False) < _MIMIC_CHART_ITEMS).fill_null(False)
    return meanings.with_columns(
        pl.when(~in_labevents).then(pl.col("answer", "number")),
        system=system.otherwise("system"),
        code=item.fill_null(pl.col("code")),
        unit=pl.coalesce(parts["unit"].replace("UNK", None), "unit"),
    )


def _role(text: pl.Expr, table: pl.Expr) -> pl.Expr:
    """The table decides first: a ward within a stay has the code of a visit, and a visit may have any code."""
    ends, visit = text.str.ends_with("//end"), table.is_in(["visit", "visit_occurrence"])
    era = pl.any_horizontal(
        (table == f"{stem}_era") & table.is_in([stem, f"{stem}_{suffix}"]).any()
        for stem, suffix in (("condition", "occurrence"), ("drug", "exposure"))
    )
    by_table = {
        "note": is_note(text, table),
        "end": visit & ends,
        "start": visit,
        "period end": (table == "observation_period") & ends,
        "period start": table == "observation_period",
        "era": era,
        "ending": table.is_not_null() & ends,
    }
    by_code = {name: text.str.contains(words) & table.ne_missing("visit_detail") for name, words in _ROLES.items()}
    return pl.coalesce(pl.when(holds).then(pl.lit(name)) for name, holds in [*by_table.items(), *by_code.items()])


def _type(text: pl.Expr) -> pl.Expr:
    stated = text.str.extract(r"^[^/]*/+([^/]+)")
    return (
        pl.when(text.str.contains(r"(?i)^((HOSPITAL_|MIMIC_IV_)?ADMISSION|[^/]*admission_type)(/|$)"))
        .then(pl.lit("Inpatient"))
        .when(text.str.starts_with("CMS Place of Service"))
        .then(stated.replace(_PLACES_OF_SERVICE))
        .otherwise(pl.when(stated.is_not_null()).then(pl.coalesce("description", stated)))
    )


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
        pl.col("table").str.head(4).replace_strict(_TABLES, default=None),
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
