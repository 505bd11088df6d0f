"""The plain tables of a hospital, rewritten as hospitals and insurers hand them over."""

import polars as pl
from polars.testing import assert_frame_equal

_TYPES = {"diagnoses": "DX", "procedures": "PX", "medications": "MED", "labs": "LAB", "notes": "NOTE"}
_OWN_NAMES = {
    "patient_id": "MRN",
    "encounter_id": "CSN",
    "birth_date": "BIRTH_DT",
    "death_date": "DEATH_DT",
    "sex": "SEX_CD",
    "start": "ADMIT_DTTM",
    "end": "DISCH_DTTM",
    "date": "EVENT_DT",
    "code": "EVENT_CD",
    "system": "CODE_SYSTEM",
    "value": "RESULT",
    "text": "RESULT",
    "flag": "ABN_FLAG",
}


def save(folder, tables):
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        (folder / f"{name}.csv").write_text(table if isinstance(table, str) else table.write_csv())
    return str(folder)


def as_long_table(plain):
    own = {name: table.rename(_OWN_NAMES, strict=False) for name, table in plain.items()}
    events = [own[name].with_columns(EVENT_TYPE=pl.lit(word)) for name, word in _TYPES.items()]
    return {
        "PAT_MASTER": own["patients"].with_columns(pl.col("SEX_CD").str.head(1).replace({"M": "1", "F": "2"})),
        "HOSP_STAYS": own["encounters"],
        "CLINICAL_EVENTS": pl.concat(events, how="diagonal").sample(fraction=1, shuffle=True, seed=0),
    }


def as_claims(plain):
    """A claim for each stay, with its diagnoses side by side, in two files."""
    place = pl.format("DX{}", pl.int_range(1, pl.len() + 1).over("encounter_id"))
    wide = plain["diagnoses"].with_columns(place=place).pivot("place", index="encounter_id", values="code")
    claims = (
        plain["encounters"].join(wide, on="encounter_id", how="left").rename({"start": "FROM_DT", "end": "THRU_DT"})
    )
    tables = {name: plain[name] for name in plain.keys() - {"encounters", "diagnoses"}}
    tables |= {"claims_2019": claims[:90], "claims_2020": claims[90:]}
    names = {"patient_id": "MEMBER_ID", "encounter_id": "CLAIM_ID"}
    return {name: table.rename(names, strict=False) for name, table in tables.items()}


def with_own_names(plain):
    """A table for each kind, with a dictionary and columns that nothing needs."""
    tables = {
        "Demographics": ("patients", {"birth_date": "Date Of Birth", "sex": "Gender", "death_date": "DOD"}),
        "IP_Visits": ("encounters", {"start": "AdmitDate", "end": "DischargeDate"}),
        "ProblemCoding": ("diagnoses", {"date": "DxDate", "code": "ICD", "system": "ICDVersion"}),
        "Surgery": ("procedures", {"date": "PerformedOn", "code": "ProcCode", "system": "CodeType"}),
        "Pharmacy": ("medications", {"date": "OrderTime", "code": "DrugName"}),
        "T_0042": ("labs", {"date": "ResultedAt", "code": "TestName", "value": "ResultVal", "flag": "Abnormal"}),
        "Letters": ("notes", {"date": "Signed", "text": "Body"}),
    }
    ids = {"patient_id": "HospNo", "encounter_id": "Visit #"}
    own = {name: plain[table].rename(ids | names, strict=False) for name, (table, names) in tables.items()}
    own = {name: table.with_row_index("RowID") for name, table in own.items()}
    own["Demographics"] = own["Demographics"].with_columns(Surname=pl.format("Zebedee{}", "HospNo"))
    return own | {"Wards": pl.DataFrame({"Ward": ["A"], "Beds": [12]})}


def assert_same_records(records, expected):
    for table in ("patients", "encounters", "events", "codes"):
        assert_frame_equal(getattr(records, table), getattr(expected, table))
    assert_frame_equal(*(pl.concat(b.notes for b in side.notes()).sort(pl.all()) for side in (records, expected)))
