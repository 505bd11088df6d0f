import re
from datetime import datetime

import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from ehrflow_core import Context, DataError, OptionError, Progress
from ehrflow_plugins.sources.warehouse import Warehouse

CLEAN = {
    "patients": "patient_id,birth_date,sex,race\n01,1950-03-24,F,Métis\n02,1961-11-02,M,White\n",
    "encounters": "patient_id,encounter_id,start,end\n01,11,2020-01-02,2020-01-23\n02,12,2020-03-04,2020-03-05\n",
    "diagnoses": "patient_id,encounter_id,date,code,system\n"
    "01,11,2020-01-02,250.00,ICD9CM\n01,11,2020-01-23,038.9,ICD9CM\n02,,2020-03-04,V10.11,ICD9CM\n",
    "labs": "patient_id,date,code,value,flag\n01,2020-01-13,NA,140.5,H\n02,2020-03-04,A1c,>8,normal\n",
    "notes": "patient_id,date,text\n01,2020-01-23,Café \u2013 no pain\n",
}
ISO = r"(\d{4})-(\d\d)-(\d\d)"


class Notices(Progress):
    def __init__(self):
        self.messages = []

    def notice(self, message, about="study"):
        self.messages.append(message)


def save(folder, change=str, encoding="utf-8", ending="csv", **replaced):
    folder.mkdir(exist_ok=True)
    for name, text in {**CLEAN, **replaced}.items():
        if text is not None:
            (folder / f"{name}.{ending}").write_bytes(change(text).encode(encoding))
    return str(folder)


def load(location, progress=None, **options):
    return Warehouse(**options).load(location, Context(progress=progress or Progress()))


def frames():
    tables = {name: pl.read_csv(text.encode(), infer_schema=False) for name, text in CLEAN.items()}
    dates = pl.col("^(.*date|start|end)$").str.to_date()
    return {name: table.with_columns(dates, pl.col("^encounter_id$").cast(int)) for name, table in tables.items()}


def diagnoses(*codes, system=""):
    return "patient_id,date,code,system\n" + "".join(f"01,2020-01-02,{code},{system}\n" for code in codes)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return load(save(tmp_path_factory.mktemp("clean")))


def assert_same(records, clean):
    for table in ("patients", "encounters", "events", "codes"):
        assert_frame_equal(getattr(records, table), getattr(clean, table))
    assert [batch.notes.rows() for batch in records.notes()] == [batch.notes.rows() for batch in clean.notes()]
    assert records.tally == clean.tally


def test_the_clean_extract(clean):
    assert clean.readable().select("patient_id", "known_at", "code", "value", "abnormal").rows() == [
        ("01", datetime(2020, 1, 13, 23, 59, 59), "NA", 140.5, True),
        ("01", datetime(2020, 1, 23, 23, 59, 59), "0389", None, False),
        ("01", datetime(2020, 1, 23, 23, 59, 59), "25000", None, False),
        ("02", datetime(2020, 3, 4, 23, 59, 59), "A1c", 8, False),
        ("02", datetime(2020, 3, 5, 23, 59, 59), "V1011", None, False),
    ]
    assert (clean.shared_calendar, clean.synthetic, clean.tally) == (True, False, ())


VARIANTS = {
    "semicolons": {"change": lambda text: text.replace(",", ";")},
    "tabs": {"change": lambda text: text.replace(",", "\t"), "ending": "TXT"},
    "mark": {"encoding": "utf-8-sig"},
    "utf-16": {"encoding": "utf-16", "change": lambda text: text.replace(",", "\t").replace("\n", "\r\n")},
    "windows-1252": {"encoding": "cp1252"},
    "crlf": {"change": lambda text: text.replace("\n", "\r\n")},
    "cr": {"change": lambda text: text.replace("\n", "\r")},
    "no last line end": {"change": str.rstrip},
    "title": {"change": lambda text: f"Extract, spring\nDate,2024-01-01\n\n{text}"},
    "empty rows": {"change": lambda text: text.replace("\n", "\n\n") + ",,\n \n"},
    "headers as words": {"change": lambda text: text.replace("patient_id", "Patient ID").replace("_date", " Date")},
    "quoted": {"change": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text)},
    "day first": {"change": lambda text: re.sub(ISO, r"\3.\2.\1", text)},
    "month first": {"change": lambda text: re.sub(ISO, r"\2/\3/\1 00:00", text)},
    "decimal comma": {"change": lambda text: text.replace(",", ";").replace("140.5", "140,5")},
    "no dots": {"diagnoses": CLEAN["diagnoses"].replace(".", "")},
    "system spelt otherwise": {"change": lambda text: text.replace("ICD9CM", "icd-9-cm")},
    "no system": {"change": lambda text: re.sub(",(system|ICD9CM)", "", text)},
    "identifiers from pandas": {"diagnoses": CLEAN["diagnoses"].replace(",11,", ",11.0,")},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_ordinary_ways_to_save_text(tmp_path, clean, variant):
    assert_same(load(save(tmp_path, **VARIANTS[variant])), clean)


@pytest.mark.parametrize("write", ["parquet", "excel"])
def test_a_typed_file_for_each_table(tmp_path, clean, write):
    for name, table in frames().items():
        getattr(table, f"write_{write}")(tmp_path / f"{name}.{write.replace('excel', 'xlsx')}")
    assert_same(load(str(tmp_path)), clean)


def test_a_workbook_with_titled_sheets(tmp_path, clean):
    with xlsxwriter.Workbook(tmp_path / "extract.xlsx") as book:
        for name, table in frames().items():
            book.add_worksheet(name.title()).write("A1", "Exported in spring")
            table.write_excel(book, name.title(), position="B3")
    assert_same(load(str(tmp_path / "extract.xlsx")), clean)


def test_frames_in_memory(clean):
    assert_same(load(frames()), clean)
    tables = {name: table.to_pandas().set_index("patient_id") for name, table in frames().items()}
    tables["labs"]["value"] = pd.array([140.5, ">8"], dtype=object)
    assert_same(load(tables), clean)


def test_a_mapping_file(tmp_path, clean):
    renamed = CLEAN["diagnoses"].replace("code", "ICD")
    folder = save(tmp_path / "data", lambda text: text.replace("patient_id", "MRN"), diagnoses=None, DX_2020=renamed)
    mapping = tmp_path / "mapping.toml"
    mapping.write_text('[columns]\npatient_id = "MRN"\n[diagnoses]\ntable = "DX_2020"\ncode = "ICD"\n')
    assert_same(load(folder, mapping=mapping), clean)

    mapping.write_text(mapping.read_text() + '[labs]\nflag = "ABNORMAL"\n')
    with pytest.raises(DataError, match="no column 'ABNORMAL'"):
        load(folder, mapping=mapping)
    for wrong in ('[lab]\ncode = "X"', '[labs]\nresult = "X"', "[labs"):
        mapping.write_text(wrong)
        with pytest.raises(OptionError, match=r"--warehouse\.mapping"):
            load(folder, mapping=mapping)


@pytest.mark.parametrize(
    ("codes", "system", "expected"),
    [
        (["428.0", "V10.1", "E888.1"], None, {"4280": "ICD9CM", "V101": "ICD9CM", "E8881": "ICD9CM"}),
        (["I10", "E8881"], None, {"I10": "ICD10CM", "E8881": "ICD10CM"}),
        (["I10", "4280", "V1011"], None, {"I10": "ICD10CM", "4280": "ICD9CM", "V1011": "ICD9CM"}),
        (["I10", "4280", "E8881"], "icd-9", {"I10": "ICD10CM", "4280": "ICD9CM", "E8881": "ICD9CM"}),
        (["44054006", "asthma"], None, {"44054006": "LOCAL", "asthma": "LOCAL"}),
        (["44054006"], "snomed ct", {"44054006": "SNOMED"}),
    ],
)
def test_the_system_is_inferred(tmp_path, codes, system, expected):
    records = load(save(tmp_path, diagnoses=diagnoses(*codes), labs=None), system=system)
    assert dict(records.codes.select("code", "system").rows()) == expected


@pytest.mark.parametrize(
    ("replaced", "message"),
    [
        ({"diagnoses": None, "labs": None}, r"no table 'diagnoses'. It holds: encounters.*--warehouse.mapping"),
        ({"diagnoses": "patient_id,code\n"}, r"diagnoses.csv has no column 'date'"),
        ({"labs": CLEAN["labs"].replace("2020-03-04", "soon")}, r"labs.csv, row 3, column date: .*'xxxx'"),
        ({"labs": "patient_id,date,code\n01,01/02/2020,K\n"}, "--warehouse.dates day-first"),
        ({"patients": "patient_id\n3.6e+07\n"}, r"patients.csv, row 2.*scientific"),
        ({"patients": "patient_id\n1\n2\n"}, "identifiers are spelt alike"),
        ({"diagnoses": diagnoses("E8889")}, "'E8889' could be ICD-9 or ICD-10.*--warehouse.system"),
        ({"diagnoses": diagnoses("38.9", "428", system="ICD9CM")}, "1 ICD code.s. have lost their leading zeros"),
        ({"diagnoses": diagnoses("389", "4280", "25000")}, "1 ICD code.s. have lost their leading zeros"),
    ],
)
def test_bad_input_names_cause_and_remedy(tmp_path, replaced, message):
    with pytest.raises(DataError, match=message):
        load(save(tmp_path, **replaced))


def test_suspect_codes_that_are_read(tmp_path):
    def read(*codes, **options):
        progress = Notices()
        records = load(save(tmp_path, diagnoses=diagnoses(*codes, system="ICD9CM"), labs=None), progress, **options)
        return records.codes["code"].to_list(), progress.messages

    assert read("389", "428") == (["389", "428"], [])
    assert read("389", "0389", "4280") == (["0389", "389", "4280"], [])
    assert read("38.9", trust_codes=True) == (["0389"], [])


def test_a_missing_folder(tmp_path):
    with pytest.raises(DataError, match="absent does not exist"):
        load(str(tmp_path / "absent"))


def test_the_diabetes_sample(samples):
    records = load(str(samples / "diabetes-130"))
    assert (len(records.patients), len(records.encounters)) == (71_518, 101_766)
    assert (records.codes["kind"].gather(records.events["code"]) == "diagnosis").sum() == 303_496
    assert (records.encounters["patient"].unique_counts() > 1).sum() == 16_773


def test_types_periods_and_other_columns(tmp_path):
    patients = "patient_id,observed_from,observed_until,Insurance Type\n02,2019-01-01,9999-12-31,B\n01,,2021-01-01,A\n"
    types = ["Inpatient", "IP", "Emergency admission", "office", "ED", "Pre-admission", "", "other"]
    rows = "".join(f"01,{11 + day},2020-01-1{day},{kind},S{day}\n" for day, kind in enumerate(types))
    records = load(save(tmp_path, patients=patients, encounters=f"patient_id,encounter_id,start,type,site\n{rows}"))
    assert records.patient_columns.to_dict(as_series=False) == {"insurance_type": ["A", "B"]}
    assert records.periods.rows() == [(0, None, datetime(2021, 1, 1, 23, 59, 59)), (1, datetime(2019, 1, 1), None)]
    assert records.encounters["inpatient"].to_list() == [True] * 3 + [False] * 3 + [None] * 2
    assert records.encounter_columns.row(4, named=True) == {"site": "S4", "type": "ED"}


def test_whatever_is_not_read_is_named(tmp_path):
    labs = "patient_id,date,code,comment,priority\n01,2020-01-13,NA,,\n"
    folder = save(tmp_path, labs=labs, allergies="a\n", patients="patient_id,born\n01,\n02,\n")
    for name in ("vitals.sas7bdat", "README.txt", *(f"letter_{number}.txt" for number in range(7))):
        (tmp_path / name).touch()
    assert {row.table: row.reason for row in load(folder).tally if row.action == "unread"} == {
        "tables": "not part of this layout: allergies.csv, letter_#.txt (7 of them), vitals.sas7bdat",
        "labs": "columns: comment, priority",
        "patients": "columns, unless an option names them: born",
    }


def test_observations_keep_their_values_and_answers(tmp_path):
    rows = ["bmi,31.5,kg/m2", "smoking,Current  Smoker,", "smoking,never,", "bp,120/80,"]
    table = "patient_id,date,code,value,unit\n" + "".join(f"01,2020-01-13,{row}\n" for row in rows)
    records = load(save(tmp_path, diagnoses=None, labs=None, observations=table))
    assert records.readable().select("code", "value").rows() == [
        ("bmi", 31.5),
        ("bp", None),
        ("smoking=current smoker", None),
        ("smoking=never", None),
    ]
    assert [(row.reason, row.rows) for row in records.tally] == [("value is not a number: read without it", 1)]


def test_flags_match_whole_words(tmp_path):
    normal = ["Not abnormal", "Non-critical", "See below", "Yellow", "Follow up", "High normal", "Negative", "0", "-"]
    flagged = ["H", "LL", "Abnormal", "CRITICAL HIGH", "CriticalLow", "Above high normal", "*", "1.0", "Not normal"]
    rows = "".join(f"01,2020-01-13,{flag},{flag}\n" for flag in normal + flagged)
    events = load(save(tmp_path, labs=f"patient_id,date,code,flag\n{rows}")).readable()
    assert set(events.filter("abnormal")["code"]) == set(flagged)


def test_a_lab_waits_for_its_result(tmp_path):
    labs = "patient_id,date,code,Result Time\n01,2020-01-13 08:00,K,2020-01-15 09:00\n02,2020-01-13 08:00,K,\n"
    events = load(save(tmp_path, labs=labs), lab_delay=3).readable().filter(kind="lab")
    assert events["known_at"].to_list() == [datetime(2020, 1, 15, 9), datetime(2020, 1, 13, 11)]


@pytest.mark.parametrize(("column", "hour"), [("COLLECTED_DTTM", 14), ("RESULT_TIME_LOCAL", 8)])
def test_a_lab_dated_by_its_draw_is_not_known_at_once(tmp_path, column, hour):
    (mapping := tmp_path / "mapping.toml").write_text(f'[labs]\ndate = "{column}"')
    folder = save(tmp_path, labs=f"patient_id,{column},code\n01,2020-01-13 08:00,K\n02,2020-01-13,K\n")
    known = [
        load(folder, mapping=mapping, **delay).readable().filter(kind="lab")["known_at"].to_list()
        for delay in ({}, {"lab_delay": 0})
    ]
    assert known == [[datetime(2020, 1, 13, own), datetime(2020, 1, 13, 23, 59, 59)] for own in (hour, 8)]


def test_spellings_of_a_race_are_one(tmp_path):
    patients = "patient_id,race\n01,White\n02,WHITE\n03,White\n04,Asian\n"
    records = load(save(tmp_path, patients=patients))
    assert records.patients["race"].to_list() == ["White"] * 3 + ["Asian"]
    assert [row.rows for row in records.tally if row.reason.startswith("race")] == [1]


def test_spellings_of_a_site_are_one(tmp_path):
    patients = "patient_id,site\n01,North\n02,NORTH\n03,North\n04,north.\n05,South\n"
    assert load(save(tmp_path, patients=patients)).patient_columns["site"].to_list() == ["North"] * 4 + ["South"]
