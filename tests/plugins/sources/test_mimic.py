import sqlite3
from contextlib import closing
from datetime import datetime

import polars as pl
import pytest

from ehrflow_core import Context, DataError
from ehrflow_plugins.simulator import write_hospital
from ehrflow_plugins.sources.mimic import Mimic
from ehrflow_plugins.sources.warehouse import Warehouse

ADMISSIONS = """subject_id,hadm_id,admittime,dischtime,deathtime,race
1,10,2150-03-01 08:00:00,2150-03-05 15:00:00,2150-03-05 15:00:00,UNKNOWN
1,20,2150-01-01 08:00:00,2150-01-05 15:00:00,,ASIAN
1,30,2150-03-05 18:00:00,2150-03-05 02:00:00,,ASIAN
"""
THIRD = {
    "PATIENTS": "SUBJECT_ID,GENDER,DOB,DOD\n1,F,1850-01-01 00:00:00,2150-03-05 00:00:00\n",
    "ADMISSIONS": ADMISSIONS.replace("race", "ethnicity").upper(),
    "DIAGNOSES_ICD": "SUBJECT_ID,HADM_ID,ICD9_CODE\n1,20,01882\n1,20,\n1,30,V596\n",
    "PRESCRIPTIONS": "SUBJECT_ID,HADM_ID,STARTDATE,DRUG,NDC\n1,20,2150-01-02 00:00:00,Heparin,0\n",
    "LABEVENTS": "SUBJECT_ID,HADM_ID,ITEMID,CHARTTIME,VALUENUM,FLAG\n1,,50912,2150-01-01 05:00:00,1.5,delta\n",
    "NOTEEVENTS": """SUBJECT_ID,HADM_ID,CHARTDATE,CHARTTIME,STORETIME,CATEGORY,ISERROR,TEXT
1,20,2150-01-02,,,Discharge summary,,"early ""summary""
C:\\"
1,,2150-01-02,,,ECG,,ecg
1,20,2150-01-02,2150-01-02 09:00:00,2150-01-02 11:00:00,Nursing,,nursing
1,20,2150-01-02,2150-01-02 09:00:00,,Nursing,1,mistake
""",
}
NOTE_HEADER = "subject_id,hadm_id,charttime,storetime,text\n"
FOURTH = {
    "core/patients": "subject_id,gender,anchor_age,anchor_year,dod\n1,M,60,2150,2150-03-05\n",
    "core/admissions": ADMISSIONS,
    "hosp/diagnoses_icd": "subject_id,hadm_id,icd_code,icd_version\n1,20,E8881,9\n1,10,E8881,10\n",
    "hosp/procedures_icd": "subject_id,hadm_id,chartdate,icd_code,icd_version\n1,20,2150-01-05,0040,9\n",
    "hosp/prescriptions": "subject_id,hadm_id,starttime,drug,ndc\n"
    "1,20,2150-01-02 00:00:00,,00409672924\n1,20,2150-01-02 00:00:00,,0\n",
    "hosp/labevents": "subject_id,hadm_id,itemid,charttime,storetime,valuenum,flag\n"
    "1,20,1,2150-01-05 14:00:00,2150-01-05 16:00:00,2,abnormal\n1,20,2,2150-01-03 14:00:00,,,\n",
    "hosp/d_labitems": "itemid,label,fluid\n1,Glucose,Urine\n2,Glucose,Blood\n",
}


def save(folder, tables):
    for name, text in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.csv").write_text(text)
    return str(folder)


def january(day, *clock):
    return datetime(2150, 1, day, *clock)


def note_times(records):
    return dict(row for batch in records.notes() for row in batch.notes.select("text", "known_at").rows())


def test_mimic_iii_rules(tmp_path):
    records = Mimic().load(save(tmp_path, THIRD), Context())
    assert records.patients.select("sex", "race", "death").row(0) == ("female", "ASIAN", datetime(2150, 3, 5, 15))
    assert records.encounters["encounter_id"].to_list() == ["20", "10"]
    assert records.readable().select("system", "code", "known_at", "abnormal").rows() == [
        ("ITEMID", "50912", january(1, 7), False),
        ("DRUG", "Heparin", january(2, 23, 59, 59), False),
        ("ICD9CM", "01882", january(5, 15), False),
    ]
    assert sum(row.rows for row in records.tally if (row.table, row.action) == ("diagnoses", "left out")) == 2
    assert note_times(records) == {
        'early "summary"\nC:\\': january(5, 15),
        "ecg": january(2, 23, 59, 59),
        "nursing": january(2, 11),
    }
    assert [row.reason for batch in records.notes() for row in batch.tally] == ["marked as an error"]
    assert not records.shared_calendar


def test_mimic_iv_rules(tmp_path):
    notes = {
        "discharge": f"{NOTE_HEADER}1,20,2150-01-05 00:00:00,,held\n1,20,2150-01-05,2150-01-09 10:00:00,late\n",
        "radiology": f"{NOTE_HEADER}1,,2150-01-02 10:00:00,2150-01-02 09:00:00,scan\n",
    }
    save(tmp_path / "notes", notes)
    records = Mimic(notes=tmp_path / "notes").load(save(tmp_path / "data", FOURTH), Context())
    assert records.patients["birth"][0] == datetime(2090, 1, 1)
    assert records.readable().select("system", "code", "known_at", "abnormal").rows() == [
        ("NDC", "00409672924", january(2), False),
        ("ITEMID", "2", january(3, 14), False),
        ("ICD9CM", "E8881", january(5, 15), False),
        ("ICD9CM", "0040", january(5, 15), False),
        ("ITEMID", "1", january(5, 16), True),
        ("ICD10CM", "E8881", datetime(2150, 3, 5, 15), False),
    ]
    assert records.codes.filter(kind="lab")["name"].to_list() == ["Glucose (urine)", "Glucose"]
    assert note_times(records) == {"held": january(5, 15), "late": january(9, 10), "scan": january(2, 10)}


def test_notes_are_not_opened_until_asked_for(tmp_path):
    records = Mimic().load(save(tmp_path, {**THIRD, "NOTEEVENTS": "broken"}), Context())
    with pytest.raises(DataError, match="NOTEEVENTS"):
        next(records.notes())


@pytest.mark.parametrize(
    ("sample", "encounters", "diagnoses", "returning", "unlinked_labs"),
    [("mimic-iii-demo", 129, 1_761, 14, 14_262), ("mimic-iv-demo", 275, 4_506, 48, 28_420)],
)
def test_the_demos(samples, sample, encounters, diagnoses, returning, unlinked_labs):
    records = Mimic().load(str(samples / sample), Context())
    events = records.readable()
    assert (len(records.patients), len(records.encounters)) == (100, encounters)
    assert (records.encounters["patient"].unique_counts() > 1).sum() == returning
    assert events.filter(kind="lab")["encounter_id"].null_count() == unlinked_labs
    billed = events.filter(kind="diagnosis").join(records.encounters, on="encounter_id")
    assert len(billed.filter(pl.col("known_at") == pl.col("end"))) == diagnoses
    assert not any(row.action == "left out" for row in records.tally)
    assert not records.synthetic


@pytest.mark.parametrize(("source", "layout"), [(Mimic, "mimic"), (Mimic, "mimic-iv"), (Warehouse, "warehouse")])
def test_a_simulated_hospital_is_known_to_be_synthetic(tmp_path, source, layout):
    write_hospital(tmp_path, layout=layout, patients=30, context=Context())
    records = source().load(str(tmp_path), Context())
    assert records.synthetic
    assert len(records.patients) == 30
    assert note_times(records)


def test_admissions_are_inpatient_and_keep_their_columns(tmp_path):
    admissions = "subject_id,hadm_id,admittime,dischtime,INSURANCE\n1,20,2150-01-01,2150-01-05,Medicare\n"
    records = Mimic().load(save(tmp_path, {**THIRD, "ADMISSIONS": admissions}), Context())
    assert records.encounters["inpatient"].to_list() == [True]
    assert records.encounter_columns.to_dicts() == [{"insurance": "Medicare"}]


@pytest.mark.parametrize(("declared", "codes"), [("INTEGER", [331, 3893]), ("TEXT", ["66", "3893"])])
def test_procedures_that_became_numbers_are_refused(tmp_path, declared, codes):
    with closing(sqlite3.connect(tmp_path / "mimic.db")) as database, database:
        for name in ("PATIENTS", "ADMISSIONS", "DIAGNOSES_ICD"):
            header, *rows = (line.split(",") for line in THIRD[name].splitlines())
            database.execute(f"CREATE TABLE {name} ({', '.join(header)})")
            database.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(header))})", rows)
        database.execute(f"CREATE TABLE PROCEDURES_ICD (SUBJECT_ID, HADM_ID, ICD9_CODE {declared})")
        database.executemany("INSERT INTO PROCEDURES_ICD VALUES (1, 20, ?)", zip(codes))
    with pytest.raises(DataError, match=r"have lost their leading zeros.*wrong procedure"):
        Mimic().load(str(tmp_path / "mimic.db"), Context())
