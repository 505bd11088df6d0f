"""The words that hospitals and insurers put in the names of tables and columns.

Each is a pattern for a name in lower case, with spaces between its words.
"""

import re

from ehrflow_core.tables import column_name

_BETWEEN_WORDS = r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[^\W\d_])(?=\d)|(?<=\d)(?=[^\W\d_])"
_ID = r"( ?(id|key|no|nr|num|nbr|number|sk|ref|identifier))"
PATIENT_ID = (
    rf"\b(patient|pat|pt|person|subject|member|mbr|bene|beneficiary|enrollee|client|desynpuf|nhs|study|pseudo){_ID}\b"
    r"|\b(mrn|empi|pid|enrolid|medical record)\b|^(patient|person|subject|member)$"
)
ENCOUNTER_ID = (
    rf"\b(encounter|enc|visit|hadm|adm|admission|stay|episode|spell|claim|clm|account|acct|case|contact){_ID}\b"
    r"|visit occurrence id|\b(csn|fin|har)\b|^(encounter|visit)$"
)
ANY_ID = r"(\b(id|key|no|nr|nbr|number|sk|identifier)|(row|item|pat|enc)id)$|^id\b"
ROW_NUMBER = r"\b(row|line|seq|index|rec(ord)?)"

BIRTH = r"birth|\b(dob|born|yob|brth|bdate)"
DEATH = r"death|deceased|\b(dod|died|dth)\b"
SEX = r"\b(sex|gender|gndr)"
RACE, ETHNICITY = r"\brace\b", r"ethnic"
COVER = r"enrol|cover|\belig|observed|\bregist|follow"
START = r"\b(start|begin|from|since|admi?t|adm|admsn|admission|admitted|arriv|eff|in\b|check ?in)"
END = r"\b(end|stop|thru|through|until|to\b|disch|dsch|dc\b|depart|term|out\b|check ?out)"
ADMISSION, DISCHARGE = r"\badm", r"\b(disch|dsch)"
KNOWN = (
    r"\b(result|paid|pay|pmt|adjud|process|sign|verif|final|post|record|enter|entry|file|store|release|report"
    r"|coded|coding)"
)
BOOKKEEPING = r"\b(load|etl|extract|export|updat|modif|refresh|resolv|expir)"
EARLY = r"\b(onset|order|schedul|plan)"
DRAWN = r"\b(draw|collect|specimen|taken|sample|order)"
DATE = r"(date|time|\b(dt|dttm|dts|ts|dob|dod|on|at))$|^date\b"

TYPE = r"\b(type|typ|class|setting|category|cat|kind|domain|source|table)\b"
CODE = r"(code|\bcd|\bitem ?id|\bconcept)\b"
SYSTEM = r"\b(system|sys|version|ver|vocab\w*|scheme|terminology)\b|\b(code|cd|icd|coding) (type|typ|set|ind)\b"
NAME = r"(name|\bnm|\bdesc\w*|\bdsc|\blabel|\btitle|\bterm)\b"
VALUE = r"(value|\bval|valuenum|\bresult|\brslt|\banswer|\breading|\bresponse)\b"
UNIT = r"(\bunits?|uom)\b"
FLAG = r"\b(flag|flg|abn\w*|interp\w*|out of range)\b"
RANGE = r"\b(ref|reference|range|low|high|lo|hi|limit|status)\b"
TEXT = r"\b(text|txt|body|content|narrative|note|report)\b"
NOT_A_CODE = r"\b(seq|line|rank|priority|position|poa|status|flag|count|amt|amount|dose|route|freq\w*|provider|drg)\b"

EVENT_TABLES = {
    "diagnoses": r"diag|\b(dx|dgns|problem|condition|coding)",
    "procedures": r"\b(proc(?!ess)|px|prcdr|surg|operation|cpt|hcpcs|opcs)",
    "medications": r"\b(meds?\b|medicat|medicine|drug|rx|pharm|prescri|dispens|e?mar\b|ndc|generic|ingredient)",
    "notes": r"\b(note|document|letter|narrative|report)",
    "observations": r"\b(obs\b|observation|vital|flowsheet|social|survey|questionnaire|smoking|assessment)",
    "labs": r"\b(lab|bloods|loinc|test|analyte|component|patholog|result|measure)",
}
OTHER_TABLES = {
    "periods": COVER + r"|membership|\bperiod",
    "deaths": DEATH + "|mortality",
    "encounters": r"encounter|\b(enc\b|admi|adt\b|visit|stays?\b|episode|spell|claim|hospitali[sz]|appointment)",
    "patients": r"patient|\b(pat\b|pt\b|person|people|demog|member|benef|subject|cohort)",
}
SYSTEMS = {
    "ICD9CM": r"\bicd 9\b",
    "ICD10CM": r"\bicd 10\b",
    "LOINC": "loinc",
    "NDC": r"\bndc",
    "RxNorm": r"rx ?(norm|cui)",
    "SNOMED": "snomed",
    "HCPCS": r"\b(hcpcs|cpt)",
}


def says(name: str, pattern: str) -> bool:
    """Whether a name such as `AdmitDTTM` or `ICD9_DX2` has the pattern's words."""
    spaced = re.sub(_BETWEEN_WORDS, " ", name.replace("#", " no"))
    return any(re.search(pattern, column_name(text).replace("_", " ")) for text in (spaced, name))


def first_said(name: str, patterns: dict[str, str]) -> str | None:
    return next((meaning for meaning, pattern in patterns.items() if says(name, pattern)), None)
