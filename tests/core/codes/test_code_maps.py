import polars as pl
import pytest

from ehrflow_core import DataError
from ehrflow_core.codes import apply_code_map
from tests.core.codes.tables import diagnoses


def table(codes, kind, system="LOCAL"):
    return pl.DataFrame({"kind": kind, "system": system, "code": codes, "name": codes})


CODES = pl.concat(
    [
        table(["HTN", "CHF", "K"], "diagnosis"),
        table(["4280"], "diagnosis", "ICD9CM"),
        table(["K"], "lab"),
        table(["2823-3"], "lab", "LOINC").with_columns(name=pl.lit("Potassium")),
    ]
)


def mapped(tmp_path, text, codes=CODES, **options):
    (path := tmp_path / "map.csv").write_text(text)
    return apply_code_map(codes, path, **options)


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
        ("code,standard_code\nHTN,389\n", "'389' seems to have lost its leading zeros"),
        ("code,standard_code\nHTN,38.9\n", "'38.9' seems to have lost its leading zeros"),
        ("code,standard_code\nK,6.3323E+10\n", "lost its last digits"),
    ],
)
def test_a_faulty_map_is_refused(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        mapped(tmp_path, text)


def test_a_row_applies_to_the_codes_under_its_own_unless_they_have_a_nearer_one(tmp_path):
    codes = diagnoses("ICD9CM:428", "ICD9CM:42822", "ICD9CM:42832", "ICD9CM:4281", "ICD9CM:250", "ICD9CM:25040")
    codes = pl.concat([codes, table(["4281"], "procedure", "ICD9CM"), table(["4289"], "diagnosis")])
    text = "code,standard_code\n428,I50\n428.3,I50.30\n428.2,\n250,250.00\n"
    expected = ["I50", "42822", "I5030", "I50", "25000", "25040", "4281", "4289"]
    assert mapped(tmp_path, text, codes)["code"].to_list() == expected
    assert mapped(tmp_path, text, codes, edition=1)["code"].to_list()[:4] == ["I50", "42822", "42832", "4281"]


@pytest.mark.parametrize(("keys", "local"), [(["ICD9CM:0389", "ICD9CM:3899"], "389"), (["LOCAL:007"], "7")])
def test_a_local_code_that_has_lost_the_datas_zeros_is_refused(tmp_path, keys, local):
    with pytest.raises(DataError, match="leading zeros"):
        mapped(tmp_path, f"code,standard_code\n{local},A41.9\n", diagnoses(*keys))


def test_a_category_is_not_taken_for_a_damaged_code(tmp_path):
    codes = diagnoses("ICD9CM:0414", "ICD9CM:41401", "LOCAL:HTN", "LOCAL:deaf")
    result = mapped(tmp_path, "code,standard_code\n414,I25\nHTN,401\ndeaf,389.\n", codes)
    assert result["code"].to_list() == ["0414", "I25", "401", "389"]
