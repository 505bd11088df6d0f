import pytest

from ehrflow_core import DataError, OptionError
from ehrflow_core.codes import search_terms, select_diagnoses, select_groups
from tests.core.codes.tables import diagnoses

NINE = ["0389", "185", "25000", "3051", "41401", "4280", "42822", "E8881"]
TEN = ["C61", "E8881", "F17210", "I2510", "I209", "I2699", "I509", "I639"]
CODES = diagnoses(*(f"ICD9CM:{code}" for code in NINE), *(f"ICD10CM:{code}" for code in TEN), "LOCAL:htn", "LOCAL:108")


def chosen(marks, codes=CODES):
    return codes.filter(marks)["code"].to_list()


@pytest.mark.parametrize(
    ("parts", "matches", "recoded"),
    [
        (["I50", "428"], ["4280", "42822", "I509"], []),
        (["i50.x"], ["I509"], ["4280", "42822"]),
        (["428.2*"], ["42822"], []),
        (["428.0"], ["4280"], ["I509"]),
        (["I20-I25"], ["I2510", "I209"], ["41401"]),
        (["I60\u201369"], ["I639"], []),
        (["410 - 414", "038"], ["0389", "41401"], ["I2510", "I209"]),
        (["I2*"], ["I2510", "I209", "I2699"], ["41401"]),
        (["F17"], ["F17210"], ["3051"]),
        (["HTN"], ["htn"], []),
        (["local:108"], ["108"], []),
    ],
)
def test_codes_and_all_codes_under_them(parts, matches, recoded):
    selection = select_diagnoses(CODES, parts)
    assert (chosen(selection.matches), chosen(selection.recoded), selection.unmatched) == (matches, recoded, ())


def test_a_code_of_both_versions_needs_its_system_unless_the_data_or_its_dot_settles_it():
    with pytest.raises(OptionError, match="ICD9CM:E888 or ICD10CM:E888"):
        select_diagnoses(CODES, ["E888"])
    for part, system in [("icd9:E888", "ICD9CM"), ("E888.1", "ICD9CM"), ("E88.8", "ICD10CM")]:
        assert CODES.filter(select_diagnoses(CODES, [part]).matches)["system"].to_list() == [system]
    assert select_diagnoses(CODES.filter(system="ICD9CM"), ["E888"]).versions == {"ICD9CM"}


def test_what_a_list_lacks_and_whom_it_concerns():
    one = select_diagnoses(CODES, ["C61", "C62"])
    assert (one.unmatched, one.versions, one.lacking, one.sex) == (("C62",), {"ICD10CM"}, "ICD9CM", "male")
    both = select_diagnoses(CODES, ["C61", "428"])
    assert (both.lacking, both.sex) == (None, None)
    assert select_diagnoses(CODES, ["htn"]).lacking is None


@pytest.mark.parametrize("part", ["38", "heart", "I5", "I25-I20", "I20-428", "ICD9CM:I50", ""])
def test_a_part_that_cannot_be_read_is_refused(part):
    with pytest.raises(OptionError):
        select_diagnoses(CODES.head(len(NINE + TEN)), [part])


def test_a_list_in_a_file(tmp_path):
    (path := tmp_path / "list.csv").write_text(
        "Description;ICD code;Version\nfall;E888;9\n;;\nsepsis;038.9;9\nHF;I50;\n"
    )
    assert chosen(select_diagnoses(CODES, [f"@{path}"]).matches) == ["0389", "E8881", "I509"]
    path.write_text("code\n389\n4280\n")
    with pytest.raises(DataError, match="leading zeros"):
        select_diagnoses(CODES, [f"@{path}"])


@pytest.mark.parametrize(
    ("parts", "grouping", "matches", "recoded", "sex"),
    [
        (["108"], "ccs", ["4280", "42822", "I509"], [], None),
        (["CHF"], "ccs", ["4280", "42822", "I509"], [], None),
        (["661"], "ccs", ["F17210"], ["3051"], None),
        (["cir019"], "ccsr", ["4280", "42822", "I509"], [], None),
        (["prostate cancer"], "ccs", ["185", "C61"], [], "male"),
    ],
)
def test_groups(parts, grouping, matches, recoded, sex):
    selection = select_groups(CODES, parts, grouping)
    assert (chosen(selection.matches), chosen(selection.recoded), selection.sex) == (matches, recoded, sex)


def test_a_group_must_exist_but_need_not_occur():
    assert select_groups(CODES, ["108", "128"], "ccs").unmatched == ("128",)
    for part in ("428", "CIR019", "diabetes"):
        with pytest.raises(OptionError, match=part):
            select_groups(CODES, [part], "ccs")


@pytest.mark.parametrize(
    ("grouping", "failure", "stroke"), [("ccs", "108", "109"), ("ccsr", "CIR019", "CIR020"), ("category", "428", "I63")]
)
def test_search_terms(grouping, failure, stroke):
    first, second, unknown = search_terms([failure, stroke, "readmission"], grouping)
    assert all(term in first for term in ("congestive heart failure", "chf", "428.0", "4280"))
    assert "stroke" in second
    assert "stroke" not in first
    assert not unknown
