import pytest

from ehrflow_core import OptionError
from ehrflow_core.codes import find_disease, group_codes
from tests.core.codes.tables import diagnoses

NINE = "0389 1629 185 25000 25040 4019 41401 42731 42822 43491 486 496 5849 59654 99672 E8881"
TEN = "A419 C3490 E119 E8881 I2510 I25810 I5022 I639 N319"
DATA = {
    9: diagnoses(*(f"ICD9CM:{code}" for code in NINE.split()), "LOCAL:Frail"),
    10: diagnoses(*(f"ICD10CM:{code}" for code in TEN.split())),
}


def found(text, version=9, grouping="ccs"):
    diseases = group_codes(DATA[version], grouping).unique("disease")
    return find_disease(text, diseases, DATA[version], grouping, "--targets")


@pytest.mark.parametrize(
    ("texts", "disease"),
    [
        ("I25|i25.1|414|dx:414|coronary disease|CAD|101|ccs:101|ICD9CM:414.01", "101"),
        ("108|428|428.0|I50|heart failure|Heart  Failure|CHF|congestive heart failure|failure of the heart", "108"),
        ("250|250.00|E11|dx:250|Diabetes mellitus without complication", "49"),
        ("038|038.9|0389|sepsis|septicaemia|2", "2"),
        ("dx:162|162.9|lung cancer|cancer of the lung", "19"),
        ("ccs:162|CCS: 162|neurogenic bladder", "162"),
        ("stroke|Strokes|CVA|I64|ischaemic stroke", "109"),
        ("122|pneumonia", "122"),
        ("atrial fibrillation|afib|atrial flutter", "106"),
        ("hypertension|high blood pressure", "98"),
        ("Frail|frail|dx:frail", "Frail"),
    ],
)
def test_the_ways_to_name_a_group(texts, disease):
    assert {text: found(text) for text in texts.split("|")} == dict.fromkeys(texts.split("|"), disease)


@pytest.mark.parametrize(
    ("text", "version", "grouping", "disease"),
    [
        ("250", 10, "ccs", "49"),
        ("162", 10, "ccs", "162"),  # The data speaks no ICD-9, and has this group.
        ("428", 10, "ccsr", "CIR019"),
        ("ccsr:cir019", 9, "ccsr", "CIR019"),
        ("cir019", 9, "ccsr", "CIR019"),
        ("stroke", 10, "ccsr", "CIR020"),
        ("162", 9, "category", "162"),
        ("I50.9", 9, "category", "428"),
        ("heart failure", 10, "category", "I50"),
        ("stroke", 9, "category", "434"),
        ("E888", 9, "category", "E888"),
        ("E88.81", 10, "exact", "E8881"),
        ("428", 9, "exact", "42822"),
        ("heart failure", 10, "exact", "I5022"),
    ],
)
def test_other_groupings_and_versions(text, version, grouping, disease):
    assert found(text, version, grouping) == disease


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("162", "ccs:162 for the group 'Other diseases of bladder.*dx:162 .*'Cancer of bronchus"),
        ("diabetes", r"several.*49 \(.*50 \("),
        ("401-428", "several"),
        ("128", "not among"),  # asthma, which nobody has; never the group of ICD-9's 128
        ("asthma", "not among"),
        ("38", "not among"),
        ("", "not among"),
        ("ccsr:CIR019", "needs --grouping ccsr"),
        ("ccs:428", "not a group"),
    ],
)
def test_what_is_unclear_or_absent_is_refused(text, message):
    with pytest.raises(OptionError, match=message):
        found(text)
