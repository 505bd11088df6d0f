import polars as pl
import pytest

from ehrflow_core import Context, DataError
from ehrflow_core.codes import group_codes, in_vocabulary, tidy_codes
from ehrflow_plugins.sources.warehouse import Warehouse
from tests.builders import day
from tests.core.codes.tables import of_system, records_with

FULL = "250.00 250.40 305.00 305.1 401.9 414.01 427.31 428.0 486 518.81 530.81 584.9 585.9 599.0 780.2 V45.0"


def tidied(system, cells, **options):
    """The codes in the order of their cells, and the tally."""
    records = tidy_codes(records_with(*((0, n, f"{system}:{cell}") for n, cell in enumerate(cells))), **options)
    return records.readable()["code"].to_list(), {tally.reason: tally.rows for tally in records.tally}


def test_a_list_in_a_cell_is_each_of_its_codes_and_a_suspected_diagnosis_is_none():
    codes, tally = tidied("ICD10CM", ["I10", "K21.9, I50.9", "C61 V", "I50.9", "K21.9, I50.9", "I21.4 A; R07.9 G"])
    assert codes == ["I10", "K219", "I509", "I509", "K219", "I509", "R079"]
    assert tally == {"cell lists several codes: read as each of them": 3, "code is marked as suspected or ruled out": 2}


@pytest.mark.parametrize("cell", ["I20-I25", "i20 \u2013 i25", "I20-25", "I10, I60.0-I60.9", "410-414"])
def test_a_range_in_a_cell_is_refused(cell):
    with pytest.raises(DataError, match="is a range"):
        tidied("ICD10CM", [cell])


def test_padding_is_removed():
    codes, tally = tidied("ICD10CM", ["I10X", "I64.X", "J46XD", "DI509", "I50.9X", "W19XXXA", "D509"])
    assert codes == ["I10", "I64", "J46", "I509", "I509", "W19XXXA", "D509"]
    assert tally == {"ICD code is padded: padding removed": 5}
    assert tidied("ICD9CM", ["42800", "486.00", "428.XX", "25000"])[0] == ["4280", "486", "428", "25000"]


def test_codes_that_do_not_exist_are_counted():
    assert tidied("ICD10CM", ["I50.9", "I50", "I64", "I50.77", "I29.1", "4280"])[1] == {
        "code does not exist in ICD10CM: grouped with its nearest parent": 1,
        "code does not exist in ICD10CM": 2,
    }
    assert tidied("ICD9CM", ["428.7", "428.0", "000", "428.7"])[1] == {"code does not exist in ICD9CM": 3}


def test_codes_that_lost_trailing_zeros_are_the_clean_ones():
    clean = tidied("ICD9CM", FULL.split())[0]
    numbers = [code if code[0] == "V" else f"{float(code):g}" for code in FULL.split()]
    codes, tally = tidied("ICD9CM", numbers)
    assert codes == clean
    assert list(tally.values()) == [5]
    assert tidied("ICD9CM", ["305"], zeros_lost=True)[0] == ["30500"]


def test_codes_cut_on_purpose_get_no_zeros():
    cut = [*(f"250.{digit}1" for digit in range(1, 10)), "250", "305", "401", "585", "780", "786", "427", "530", "584"]
    assert tidied("ICD9CM", cut) == ([code.replace(".", "") for code in cut], {})


def test_the_first_edition_reads_cells_as_it_did():
    assert tidied("ICD10CM", ["K21.9, I50.9", "I10X", "C61 V"], edition=1)[0] == ["K219I509", "I10X", "C61"]


@pytest.mark.parametrize(
    ("cells", "stated", "expected"),
    [
        (["E87.88", "428.0"], "ICD9CM", "ICD9CM:4280 ICD9CM:E8788"),
        (["E87.1", "428.0"], "ICD9CM", "ICD9CM:4280 ICD9CM:E871"),
        (["V45.81", "I10"], "ICD10CM", "ICD10CM:I10 ICD10CM:V4581"),
        (["E87.1", "I10", "E87.88", "428.0"], "ICD9CM", "ICD10CM:E871 ICD10CM:I10 ICD9CM:4280 ICD9CM:E8788"),
        (
            ["K21.9, I50.9", "I64X", "DE119", "G30.9\u2020"],
            None,
            "ICD10CM:E119 ICD10CM:G309 ICD10CM:I509 ICD10CM:I64 ICD10CM:K219",
        ),
        (["100-234", "250-401"], None, "LOCAL:100-234 LOCAL:250-401"),
    ],
)
def test_cells_with_no_system(cells, stated, expected):
    tables = {
        "patients": pl.DataFrame({"patient_id": ["1"]}),
        "diagnoses": pl.DataFrame({"patient_id": "1", "date": day(0), "code": cells, "system": "NA"}),
    }
    codes = tidy_codes(Warehouse(system=stated).load(tables, Context())).codes
    assert (codes["system"] + ":" + codes["code"]).to_list() == expected.split()


def test_real_diagnoses_saved_as_numbers_keep_their_groups(samples):
    rows = pl.read_csv(next(samples.glob("mimic-iii-demo/DIAGNOSES_ICD*")), infer_schema=False)
    clean = [code for code in rows.rename(str.lower)["icd9_code"] if code[0] in "123456789"]
    restored = tidied("ICD9CM", [f"{float(f'{code[:3]}.{code[3:]}'):g}" for code in clean])[0]
    assert group_codes(of_system(restored, "ICD9CM"), "ccs").equals(group_codes(of_system(clean, "ICD9CM"), "ccs"))


def test_local_codes_that_differ_in_case_are_one_unless_case_may_matter():
    codes, tally = tidied("LOCAL", ["gout", "GOUT", "gout", "Gout.", "C10E.", "C10e.", "Co", "CO"])
    assert codes == ["gout"] * 4 + ["C10E.", "C10e.", "Co", "CO"]
    assert tally == {
        "code differs from another in case alone: merged": 2,
        "code differs from another in case, which may matter": 4,
    }


def test_a_model_finds_its_local_codes_in_any_case():
    codes = pl.DataFrame({"kind": "lab", "system": "LOCAL", "code": ["HDL", "LDL", "CO"], "name": ""})
    assert in_vocabulary(codes, ["lab:LOCAL:hdl", "lab:LOCAL:Co"])["code"].to_list() == ["hdl", "LDL", "CO"]


def test_a_code_map_tells_apart_local_codes_that_differ_in_case(tmp_path):
    (path := tmp_path / "map.csv").write_text("local_code,standard_code\nASD,Q21.1\nasd,F84.0\n")
    assert tidied("LOCAL", ["ASD", "ASD", "asd"], code_map=path)[0] == ["Q211", "Q211", "F840"]
