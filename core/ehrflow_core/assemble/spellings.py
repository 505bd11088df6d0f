"""One spelling for each code system, and for each ICD code."""

import re

import polars as pl

from ehrflow_core import ICD9, ICD10, DataError

LOCAL = "LOCAL"
ICD10_PROCEDURES = "ICD10PCS"
# In a standard ICD code, the mark between several from one cell, and after one that is only suspected or ruled out.
BETWEEN_CODES, UNCONFIRMED = ",", "?"

_ICD = r"(HTTP.*|WHO|US)?(ICD|CIM|CIE|CID|DX|I|INTERNATIONAL(STATISTICAL)?CLASSIFICATIONOFDISEASES)(CM|DX|V|VERSION)?"
_KIND_OF_ICD = (
    r"(CM|DX|SG|PX|PCS|DIAG(NOS[EI]S|NOSTIC)?|PROC(EDURES?)?|CODES?|REVISION|CLINICALMODIFICATION|VOL(UMES?)?[123]+"
    r"|WHO|GM|AM|CA|SE|CN|TM|FR|NL|UK|ES|MC|V?(ERSION)?(19|20)\d\d|V\d\d?)*"
)
_OID = r"(URNOID)?21684011138836"
# Each is matched against the name in capitals, without its punctuation. The first that fits counts.
_SYSTEMS = {
    None: r"|0|NA|NAN|NONE|NULL|NIL|UNKNOWN|UNK|MISSING|NOTSPECIFIED|UNSPECIFIED|ICD|ICDCM|ICDCODE",
    ICD10_PROCEDURES: rf"{_ICD}10PCS{_KIND_OF_ICD}|{_OID}4|HTTPWWWCMSGOVMEDICARECODINGICD10",
    ICD9: rf"0?9|{_ICD}(0?9(TH)?|NINTH){_KIND_OF_ICD}|{_OID}(103|104|42|2)",
    ICD10: rf"10|{_ICD}(10(TH)?|TENTH){_KIND_OF_ICD}|{_OID}(90|3)",
    "SNOMED": rf"SNOMED(CT|CLINICALTERMS)?(US|UK|INTERNATIONAL)?(EDITION|CODE)?|SCT|HTTPS?SNOMEDINFOSCT|{_OID}96",
    "LOINC": rf"LOINC(CODE)?|HTTPS?LOINCORG|{_OID}1",
    "RxNorm": rf"RXNORM(CODE)?|RXCUI|HTTPS?WWWNLMNIHGOVRESEARCHUMLSRXNORM|{_OID}88",
    "NDC": rf"NDC(1[01]|CODE)?|NATIONALDRUGCODE|HTTPS?HL7ORGFHIRSIDNDC|{_OID}69",
    "ATC": r"ATC(CODE)?|WHOATC|HTTPS?WWWWHOCCNOATC",
}
_DIAGNOSIS = r"(?:\d{3}|V\d\d|E\d{3})\.?[\dX]{0,2}|D?[A-Z]\d[\dA-Z]\.?[\dA-Z]{0,4}"
_ONE_CODE = {"diagnosis": _DIAGNOSIS, "procedure": r"\d\d\.?\d\d?|[\dA-Z]{7}"}
_RANGE = re.compile(rf"(?:{_DIAGNOSIS}) ?(?:[-\u2010-\u2015]|TO) ?(?:{_DIAGNOSIS})|[A-Z](\d\d)-(\d\d)")
_NOT_PLAIN = r"[A-Za-z0-9][^A-Za-z0-9.]+[A-Za-z0-9]|\.[^A-Za-z0-9.]+[A-Za-z0-9]"


def standard_system(system: pl.Expr) -> pl.Expr:
    """`ICD9CM` for `icd-9-cm diagnosis` and the like, and null for `NA` and the like.

    Other names stay, without the colon that separates a key's parts.
    """
    system = system.cast(pl.String).str.strip_chars()
    bare = system.str.to_uppercase().str.replace(r"\.0$", "").str.replace_all(r"[\W_]", "")
    standard = system.str.replace_all(":", "_")
    for name, spellings in reversed(_SYSTEMS.items()):
        standard = pl.when(bare.str.contains(f"^({spellings})$")).then(pl.lit(name, pl.String)).otherwise(standard)
    return standard.name.keep() if system.meta.root_names() else standard


def standard_codes(codes: pl.DataFrame) -> pl.DataFrame:
    """Respell the columns `system` and `code` as `Records` holds them. A code that says nothing becomes null."""
    kind, system, code = pl.col("kind"), pl.col("system"), pl.col("code")
    codes = codes.with_columns(
        kind.cast(pl.String), system.cast(pl.String), code.cast(pl.String).str.strip_chars().str.normalize("NFC")
    )
    names = codes.select(written=system.unique()).with_columns(standard=standard_system(pl.col("written")))
    codes = codes.with_columns(system.replace(names["written"], names["standard"]).fill_null(LOCAL))
    procedure, is_icd = kind == "procedure", system.is_in([ICD9, ICD10, ICD10_PROCEDURES])
    # The dot shows how many leading zeros are missing: 38.9 can only be 038.9.
    padded = code.str.replace(r"^(\d)([.,]|$)", "0${1}${2}")
    padded = pl.when(procedure).then(padded).otherwise(padded.str.replace(r"^(\d\d)([.,]|$)", "0${1}${2}"))
    icd = pl.when(system == ICD9).then(padded).otherwise(code).str.to_uppercase().str.replace_all("[^A-Z0-9]", "")
    icd = pl.when(procedure | icd.str.contains(r"\d")).then(icd)

    read = pl.Series([None] * len(codes), dtype=pl.String)
    cells = codes.with_row_index("_row").filter(is_icd, kind.is_in(list(_ONE_CODE)), code.str.contains(_NOT_PLAIN))
    if len(cells):
        read.scatter(
            cells["_row"], pl.Series(list(map(_read_cell, cells["code"], cells["kind"], strict=True)), dtype=pl.String)
        )
    return codes.with_columns(
        code=pl.when(is_icd).then(pl.coalesce(read, icd)).otherwise(code).replace("", None),
        system=pl.when(procedure & (system == ICD10)).then(pl.lit(ICD10_PROCEDURES)).otherwise(system),
    )


def refuse_ranges(spellings: pl.DataFrame) -> None:
    """A patient has a diagnosis, not a block of them. `spellings` has kind, system and code as written."""
    is_icd = standard_system(pl.col("system")).is_in([ICD9, ICD10])
    likely = spellings.filter(pl.col("code").str.contains(r"(?i)[-\u2010-\u2015]|\dto| to"), kind="diagnosis")
    for cell in likely.filter(is_icd)["code"]:
        for part in re.split(r"\s*[,;|]\s*", cell.strip().upper()):
            if (found := _RANGE.fullmatch(part)) and (not found[1] or found[1] < found[2]):
                raise DataError(
                    "A diagnosis is a range of ICD codes, like I20-I25, which names no one disease. Give the patient's "
                    "own code. If the codes are not ICD, name their system."
                )


def _read_cell(cell: str, kind: str) -> str | None:
    """The codes in a cell that has more than one, or a code with its title or a country's suffix. Else None."""
    shape, text = re.compile(_ONE_CODE[kind]), cell.upper()
    codes: list[str] = []
    for part in re.split(r"[;|/+&\n]| AND ", re.sub(r"[\u2020*!'\"\[\]()]|\.?-(?![\dA-Z])", " ", text)):
        if re.fullmatch(r"\s*[A-Z]?\d{2,3},\d\d?\s*", part):  # a decimal comma
            part = part.replace(",", ".")
        for word in re.findall(r"[^\s,:]+", part):
            if shape.fullmatch(word) and any(map(str.isdigit, word)):
                codes.append(word.replace(".", ""))
            elif codes and len(word) == 1 and word in "GZLRB" + "VA" * (len(codes[-1]) < 6):
                # Germany marks a diagnosis as sure, past, left, right or bilateral; or as suspected or ruled out.
                codes[-1] += UNCONFIRMED * (word in "VA")
            elif word.isalpha() and len(word) > 2:
                named = re.search(r"[(\[]([A-Z\d.]+)[)\]]$", text)
                return codes[0] if codes else named[1].replace(".", "") if named and shape.fullmatch(named[1]) else None
            else:
                return None
    return BETWEEN_CODES.join(dict.fromkeys(codes)) or None
