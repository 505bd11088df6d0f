import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ehrflow_core import DataError
from ehrflow_core.codes import apply_code_map, normalise_drugs

# Spellings on one line are one drug, and no two lines are.
DRUGS = [
    ["Warfarin", "WARFARIN 2.5 MG TAB", "warfarin5mg", "Warfarin Sodium 5 mg Oral Tablet", " warfarin (Coumadin)"],
    ["Heparin", "Heparin Sodium 5,000 units/mL SC", "Heparin Flush (10 units/ml)"],
    ["MetFORMIN XR", "metformin 500", "Metformin HCl extended-release 750mg"],
    ["glyburide-metformin", "Metformin/Glyburide 500-5 mg", "Glyburide 5 mg / Metformin 500 mg"],
    ["Vitamin B12 1000 mcg", "vitamin B-12", "Vit B 12 injection"],
    ["Vitamin B6", "vitamin b 6 50mg"],
    ["Vitamin D", "Vitamin D 1,000 units"],
    ["Vitamin K 10 mg"],
    ["Sodium Chloride", "0.9% Sodium Chloride", "NaCl 0.45% IV"],
    ["Potassium Chloride", "KCl 20 mEq"],
    ["Sodium Bicarbonate"],
    ["Calcium Chloride"],
    ["Calcium Gluconate"],
    ["Insulin (Glargine)", "insulin glargine 100 units/mL pen"],
    ["Insulin (Lispro)"],
    ["Humalog"],
    ["Humalog 75/25"],
    ["Isosorbide Mononitrate"],
    ["Isosorbide Dinitrate"],
    ["interferon beta-1a 30mcg"],
    ["interferon beta-1b"],
    ["Drug 1", "drug 1 10 mg"],
    ["Drug 2"],
    ["Solution"],
]


def table(codes, kind="medication", system="LOCAL"):
    return pl.DataFrame({"kind": kind, "system": system, "code": codes, "name": codes})


def test_spellings_merge_and_drugs_stay_apart():
    found = [set(normalise_drugs(table(spellings))["code"]) for spellings in DRUGS]
    assert [codes for codes in found if len(codes) > 1] == []
    assert len(set.union(*found)) == len(DRUGS)


@pytest.mark.parametrize(
    "codes",
    [
        table(["00006494300", "11289", "A10BA02", "MED_001", "MED_002", "RX-10G", "0002-7510-01"]),
        table(["Warfarin 5 mg"], system="RxNorm"),
        table(["Sodium 24 hr"], kind="lab"),
    ],
)
def test_codes_are_left_alone(codes):
    assert normalise_drugs(codes).equals(codes)


@given(st.lists(st.sampled_from([*(name for line in DRUGS for name in line), "-", "/", "(", "5", "é"]), min_size=1))
def test_normalising_twice_changes_nothing(words):
    once = normalise_drugs(table([" ".join(words)]))
    assert once["code"].item()
    assert normalise_drugs(once).equals(once)


CODES = pl.concat(
    [
        table(["HTN", "CHF", "K"], "diagnosis"),
        table(["4280"], "diagnosis", "ICD9CM"),
        table(["K"], "lab"),
        table(["2823-3"], "lab", "LOINC").with_columns(name=pl.lit("Potassium")),
    ]
)


def mapped(tmp_path, text):
    (path := tmp_path / "map.csv").write_text(text)
    return apply_code_map(CODES, path)


def test_a_two_column_map_finds_the_icd_version(tmp_path):
    result = mapped(tmp_path, "Local Code;Standard Code\nHTN;I10\nCHF;428.0\n428.0;I50.9\nK;\nunused;I10\n")
    assert result.select("system", "code").rows()[:4] == [
        ("ICD10CM", "I10"),
        ("ICD9CM", "4280"),
        ("LOCAL", "K"),
        ("ICD10CM", "I509"),
    ]
    assert result[4:].equals(CODES[4:])


def test_a_mapped_code_joins_the_standard_one_in_the_data(tmp_path):
    result = mapped(tmp_path, "code,standard_code,kind\nK,2823-3,labs\nK,2823-3,lab\n")
    assert result.row(4) == result.row(5) == ("lab", "LOINC", "2823-3", "Potassium")
    assert result.row(2) == CODES.row(2)


def test_stated_systems_and_names(tmp_path):
    result = mapped(tmp_path, "system,code,standard_system,standard_code,name\nlocal,HTN,snomed-ct,38341003,High\n")
    assert result.row(0) == ("diagnosis", "SNOMED", "38341003", "High")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("code,standard_code\nHTN,I10\nHTN,I11.0\n", "both ICD10CM I10 and ICD10CM I110"),
        ("code,standard_code\nHTN,E8881\n", "standard_system"),
        ("code,standard_code\nnone,I10\n", "No local code"),
        ("code,standard_code\n,I10\n", "no local code"),
        ("code,other\nHTN,I10\n", "standard_code"),
        ("code,standard_code,kind\nHTN,I10,illness\n", "illness"),
    ],
)
def test_a_faulty_map_is_refused(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        mapped(tmp_path, text)
