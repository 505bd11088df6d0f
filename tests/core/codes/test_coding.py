import hashlib
from types import SimpleNamespace

import polars as pl
import pytest
from attrs import evolve

from ehrflow_core import ModelError, code_key
from ehrflow_core.codes import (
    Coding,
    broader_concepts,
    group_codes,
    has_open_short_codes,
    link_concepts,
    recoded_diseases,
    select_diagnoses,
    translate_codes,
    with_short_codes_settled,
)
from ehrflow_core.codes.icd import EDITION, code_table
from tests.builders import day
from tests.core.codes.tables import records_with


def groups(records, grouping="ccs"):
    return dict(zip(records.codes["code"], group_codes(records.codes, grouping)["disease"], strict=True))


def known(records, grouping="ccs"):
    recoded = recoded_diseases(records.codes, grouping)
    return set(zip(records.codes["code"].gather(recoded["row"]), recoded["disease"], strict=True))


def coding_of(records):
    return Coding.of(records.codes, records.codes.select(code_key()).to_series().to_list())


def settled(records, until):
    cases = pl.select(patient=pl.int_range(len(records.patients), dtype=pl.Int32), cutoff=day(until), extra=False)
    return with_short_codes_settled(records, SimpleNamespace(cases=cases, grouping="ccs", learn_until=None))


def read_by(coding, records):
    return evolve(records, codes=coding.apply(records.codes))


HEMATURIA = records_with(
    *((patient, 0, "ICD9CM:599.70") for patient in range(6)),
    *((patient, 50, "ICD9CM:599.0") for patient in range(9)),
    (10, 0, "ICD9CM:599"),
)


def test_a_short_code_goes_by_the_full_codes_known_so_far():
    assert has_open_short_codes(HEMATURIA.codes, "ccs")
    assert [groups(settled(HEMATURIA, until))["599"] for until in (-1, 10, 60)] == ["159", "163", "159"]
    early = settled(HEMATURIA, 10)
    assert groups(early, "exact")["599"] == "599"
    assert translate_codes(early.codes, "ICD10CM")["code"][0] == "R31"


def test_a_few_patients_or_codes_without_their_zeros_settle_nothing():
    few = records_with(*((patient, 0, "ICD9CM:599.70") for patient in range(4) for _ in range(3)), (9, 0, "ICD9CM:599"))
    assert groups(settled(few, 10))["599"] == "159"
    complicated = ((patient, 0, f"ICD9CM:250.{digit}1") for patient in range(9) for digit in range(1, 10))
    assert groups(settled(records_with(*complicated, (0, 0, "ICD9CM:250")), 10))["250"] == "49"


def test_a_stored_choice_holds_whoever_else_is_in_the_data():
    coding = coding_of(settled(HEMATURIA, 10))
    assert groups(read_by(coding, records_with((0, 0, "ICD9CM:599"))))["599"] == "163"
    assert groups(read_by(Coding(), settled(HEMATURIA, 10)))["599"] == "159"

    smoker, other = (0, 0, "ICD9CM:305.1"), (1, 0, "ICD10CM:I10")
    for rows in ([smoker], [smoker, other]):
        assert ("3051", "661") not in known(read_by(Coding(versions=("ICD9CM",)), records_with(*rows)))
        assert ("3051", "661") in known(read_by(Coding(versions=("ICD9CM", "ICD10CM")), records_with(*rows)))


def test_the_first_edition_keeps_its_groups_and_translations():
    keys = ["ICD9CM:599", "ICD9CM:250", "ICD9CM:4287", "ICD9CM:305.1", "ICD10CM:I25", "ICD10CM:I64", "ICD10CM:I48.19"]
    records = read_by(Coding(edition=1), records_with(*((0, 0, key) for key in keys)))
    expected = {"599": "163", "250": "50", "4287": "108", "3051": "663", "I25": "237", "I64": None, "I4819": "106"}
    assert groups(records) == expected
    assert set(broader_concepts(records.codes).filter(system="CCS")["code"]) == set(expected.values()) - {None}
    assert "42732" in translate_codes(records.codes, "ICD9CM")["code"]
    assert not known(records)
    assert ("599", "N36") in known(records, "category")


def test_the_first_edition_keeps_its_names_of_systems():
    records = records_with((0, 0, "ICD-9-CM Diagnosis:428.0"), (0, 0, "ICD9CM:4019"), (0, 0, "ICD9CM:486"))
    keys = ["diagnosis:ICD-9-CM Diagnosis:428.0", "diagnosis:ICD9CM:4019", "diagnosis:NA:486"]
    assert Coding(edition=1).respell(records, keys).codes.select(code_key()).to_series().to_list() == keys


def test_a_later_edition_is_refused():
    with pytest.raises(ModelError, match="Upgrade"):
        Coding(edition=EDITION + 1)


def test_no_group_or_translation_changes_without_a_new_edition():
    tables = (code_table(system).drop("title", "use").write_csv() for system in ("ICD9CM", "ICD10CM"))
    digest = hashlib.sha256("".join(tables).encode()).hexdigest()[:12]
    assert (EDITION, digest) == (2, "1173cf5e7262"), "Saved models go by these tables: see codes/data/README.md."


OMOP = records_with(
    (0, 0, "SNOMED:diabetes"),
    (0, 9, "ICD10CM:E11.9"),
    (1, 0, "ICD10CM:E11.22"),
    (2, 0, "SNOMED:kidney"),
    (3, 0, "OMOP:sinus"),
    (3, 0, "ICD10CM:N18.9"),
)
RECORDED = pl.DataFrame(
    [
        ("SNOMED", "diabetes", 1, True),
        ("ICD10CM", "E11.9", 1, None),
        ("ICD10CM", "E11.22", 1, None),
        ("ICD10CM", "E11.22", 2, None),
        ("ICD10CM", "N18.9", 2, None),
        ("SNOMED", "kidney", 2, True),
        ("OMOP", "sinus", 3, False),
    ],
    ["system", "code", "concept", "disease"],
    orient="row",
)


def test_a_standard_concept_makes_one_disease_of_its_codes():
    linked = link_concepts(OMOP, RECORDED)
    assert groups(linked)["diabetes"] == "diabetes"
    assert known(linked) == {
        ("diabetes", "49"),
        ("E119", "diabetes"),
        ("E1122", "diabetes"),
        ("E1122", "kidney"),
        ("kidney", "158"),
        ("N189", "kidney"),
    }
    assert linked.codes.filter(~group_codes(linked.codes, "ccs")["predictable"])["code"].to_list() == ["sinus"]
    assert linked.codes.filter(select_diagnoses(linked.codes, ["E11"]).recoded)["code"].to_list() == ["diabetes"]
    assert known(read_by(coding_of(linked), records_with((0, 0, "SNOMED:diabetes")))) == {("diabetes", "49")}


def test_a_concept_is_grouped_as_the_most_used_of_its_nearest_codes():
    vocabulary = pl.DataFrame(
        [
            (1, "ICD10CM", "E11.9", 0, False),
            (1, "ICD9CM", "250.00", 0, False),
            (1, "ICD10CM", "E11.8", 0, False),
            (2, "ICD10CM", "I12.9", 0, True),
            (2, "ICD9CM", "585.9", 0, False),
        ],
        ["concept", "system", "code", "steps", "several"],
        orient="row",
    )
    linked = link_concepts(OMOP, RECORDED, vocabulary)
    assert [groups(linked, grouping)["diabetes"] for grouping in ("ccs", "category", "exact")] == [
        "49",
        "E11",
        "diabetes",
    ]
    assert (groups(linked)["kidney"], groups(linked)["sinus"]) == ("158", "sinus")
    assert linked.codes.filter(select_diagnoses(linked.codes, ["N18"]).matches)["code"].to_list() == ["N189", "kidney"]
