import polars as pl
import pytest

from ehrflow_core.assemble import standard_codes, standard_system

SYSTEMS = {
    "ICD9CM": "9|9.0|icd-9|ICD-9-CM Diagnosis|ICD9 Dx Code|ICD9Proc|http://hl7.org/fhir/sid/icd-9-cm"
    "|urn:oid:2.16.840.1.113883.6.103|International Classification of Diseases, Ninth Revision",
    "ICD10CM": "10|I10|ICD-10-CM (diagnosis)|ICD-10-GM 2024|ICD10AM|CIM-10|WHO ICD-10|http://hl7.org/fhir/sid/icd-10",
    "ICD10PCS": "ICD-10-PCS|icd10pcs procedure",
    "SNOMED": "SNOMED CT|http://snomed.info/sct|SNOMEDCT_US",
    None: "NA|n/a|NULL|nan|unknown|-| |ICD",
    "ICD-11": "ICD-11",
    "ICD-O-3": "ICD-O-3",
    "ward_9": "ward:9",
    "109": "109",
}


@pytest.mark.parametrize("standard", SYSTEMS)
def test_the_names_of_a_system(standard):
    written = pl.DataFrame({"system": SYSTEMS[standard].split("|")})
    assert set(written.select(standard_system(pl.col("system")))["system"]) == {standard}


@pytest.mark.parametrize(
    ("system", "cells", "code"),
    [
        ("ICD10", ["i50.9", "I50,9", "I50 9", "I50.9\u2020", "I50.9*", "I50.9 G", "I50.9 - Heart failure"], "I509"),
        ("ICD10", ["Heart failure (I50.9)", "I50.9 Heart failure, stage B12", "I50.9; I50.9", "I50.9 G L"], "I509"),
        ("ICD10", ["I50.-", "I50-", "I50.- G"], "I50"),
        ("ICD10", ["S72.001 A", "S72 001A"], "S72001A"),
        ("ICD10", ["K21.9, I50.9", "K219;I509", "K21.9 I50.9", "K21.9|I50.9|", "['K21.9', 'I50.9']"], "K219,I509"),
        ("ICD10", ["K21.9\u2020 I50.9*", "K21.9 and I50.9", "K21,9; I50,9", "K21.9/I50.9"], "K219,I509"),
        ("ICD9", ["428,0", "428.0 CHF", "428 0"], "4280"),
        ("ICD9", ["428,401", "428; 401"], "428,401"),
        ("ICD9", ["250,00;401,9", "250.00,401.9"], "25000,4019"),
        ("LOCAL", ["K21.9, I50.9"], "K21.9, I50.9"),
    ],
)
def test_what_a_cell_holds(system, cells, code):
    table = pl.DataFrame({"kind": "diagnosis", "system": system, "code": cells})
    assert standard_codes(table)["code"].to_list() == [code] * len(cells)
