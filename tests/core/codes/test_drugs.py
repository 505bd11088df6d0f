import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ehrflow_core.codes import normalise_drugs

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
    ["Insulin (Glargine)", "insulin glargine 100 units/mL pen", "3 ML insulin glargine 100 UNT/ML Pen Injector"],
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
    ["sunitinib", "sunitinib malate", "SUNItinib Malate 50 MG Oral Capsule [Sutent]"],
    ["valproate", "sodium valproate", "Valproate Sodium", "Valproic Acid 250 mg"],
    ["levothyroxine", "sodium levothyroxine 50 micrograms"],
    ["epoetin alfa", "1 ML Epoetin Alfa 4000 UNT/ML Injection [Epogen]"],
    ["albuterol", "NDA020503 200 ACTUAT Albuterol 0.09 MG/ACTUAT Metered Dose Inhaler", "Salbutamol sulphate"],
    ["norethindrone", "{28 (norethindrone 0.35 MG Oral Tablet) } Pack [Camila 28 Day]"],
    ["olmesartan", "Olmesartan Medoxomil"],
    ["Lithium", "Lithium Carbonate"],
    ["Calcium Carbonate"],
    ["Silver Nitrate"],
    ["Sodium Polystyrene Sulfonate"],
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
        table(["00006494300", "11289", "A10BA02", "MED_001", "MED_002", "RX-10G", "12-34-5"]),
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


@pytest.mark.parametrize(
    ("system", "spellings", "code"),
    [
        ("NDC", ["0002-7510-01", "00002-7510-01", "00002751001", "2751001", "2751001.0"], "00002751001"),
        ("LOCAL", ["50090-347-01", "50090-0347-1", "50090 0347 01", "50090034701"], "50090034701"),
        ("RxNorm", ["11289", "11289.0"], "11289"),
        ("LOCAL", ["a10ba02", "A10BA02"], "A10BA02"),
    ],
)
def test_a_drug_code_has_one_spelling(system, spellings, code):
    assert set(normalise_drugs(table(spellings, system=system))["code"]) == {code}


def test_the_first_edition_keeps_its_descriptors():
    names = ["Sunitinib Malate", "sodium valproate", "insulin glargine 100 UNT/ML", "0002-7510-01", "Warfarin 5 mg"]
    expected = ["sunitinib malate", "sodium valproate", "insulin glargine unt/ml", "0002-7510-01", "warfarin"]
    assert normalise_drugs(table(names), edition=1)["code"].to_list() == expected
