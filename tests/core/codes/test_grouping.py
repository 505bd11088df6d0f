import polars as pl
import pytest

from ehrflow_core.codes import group_codes, name_codes, translate_codes


def diagnoses(*keys):
    rows = [("diagnosis", *key.split(":")) for key in keys]
    return pl.DataFrame(rows, ["kind", "system", "code"], orient="row").with_columns(name="code")


def of_system(codes, system):
    return pl.DataFrame({"kind": "diagnosis", "system": system, "code": codes})


@pytest.mark.parametrize(
    ("key", "group"),
    [
        ("ICD9CM:4280", "108"),
        ("ICD10CM:I509", "108"),
        ("ICD9CM:428", "108"),
        ("ICD10CM:I50", "108"),
        ("ICD9CM:401", "98"),  # two children of three
        ("ICD9CM:2500", "49"),  # a tie goes to the unspecified child
        ("ICD10CM:I4811", "106"),  # newer than the table
        ("ICD10CM:U071", "7"),
        ("ICD9CM:01882", "1"),
        ("ICD9CM:1882", "32"),
        ("ICD9CM:E8881", "2603"),
        ("ICD10CM:E8881", "58"),
        ("ICD9CM:000", None),
        ("SNOMED:44054006", "44054006"),
    ],
)
def test_ccs_group(key, group):
    assert group_codes(diagnoses(key), "ccs")["disease"].item() == group


def test_ccs_agrees_with_ahrq(samples):
    newer = pl.read_csv(samples / "code-maps/ccs_dx_icd10cm_2019_1.csv.gz", infer_schema=False, columns=[0, 1])
    codes, groups = (column.str.strip_chars("' ") for column in newer)
    assert group_codes(of_system(codes, "ICD10CM"), "ccs")["disease"].equals(groups)

    older = pl.read_csv(samples / "code-maps/ccs_multi_dx.csv.gz", infer_schema=False)
    labels = pl.concat_str(pl.col("^ccs_group.$"), ignore_nulls=True)
    older = older.select(pl.col("icd9_code").str.strip_chars(), group=labels.str.extract(r"\[(\d+)\.?\]")).drop_nulls()
    assert (group_codes(of_system(older["icd9_code"], "ICD9CM"), "ccs")["disease"] == older["group"]).mean() > 0.99


def test_every_code_of_2024_has_a_group(samples):
    lines = pl.read_csv(
        samples / "code-maps/icd10cm-codes-2024.txt.gz", has_header=False, separator="\t", quote_char=None
    )
    codes = lines.to_series().str.extract(r"^(\S+)")
    assert not group_codes(of_system(codes, "ICD10CM"), "ccs")["disease"].has_nulls()


def test_categories_have_names():
    grouped = group_codes(diagnoses("ICD9CM:42822", "ICD10CM:I5023", "ICD9CM:E8881"), "category")
    assert grouped.rows() == [
        ("428", "Heart failure", True),
        ("I50", "Heart failure", True),
        ("E888", "Other and unspecified fall", False),
    ]


@pytest.mark.parametrize("grouping", ["ccs", "category", "exact"])
def test_symptoms_and_circumstances_are_not_predictable(grouping):
    diseases = diagnoses("ICD9CM:25000", "ICD9CM:5859", "ICD10CM:E119", "LOCAL:R1")
    others = diagnoses("ICD9CM:78650", "ICD9CM:E8881", "ICD9CM:V5861", "ICD10CM:R55", "ICD10CM:Z66", "ICD10CM:W19XXXA")
    assert group_codes(diseases, grouping)["predictable"].all()
    assert not group_codes(others, grouping)["predictable"].any()


@pytest.mark.parametrize(
    ("grouping", "keys", "expected"),
    [
        ("exact", ["ICD9CM:E8881", "ICD10CM:E8881"], ["ICD9CM:E8881", "E8881"]),
        ("category", ["ICD10CM:V455XXA", "ICD9CM:V4581"], ["ICD10CM:V45", "V45"]),
        ("ccs", ["LOCAL:108", "ICD9CM:4280", "ICD10CM:I509"], ["LOCAL:108", "108", "108"]),
    ],
)
def test_different_diseases_never_share_an_identifier(grouping, keys, expected):
    assert group_codes(diagnoses(*keys), grouping)["disease"].to_list() == expected


def test_only_diagnoses_are_grouped():
    codes = diagnoses("ICD9CM:0040", "ICD9CM:0040").with_columns(kind=pl.Series(["procedure", "diagnosis"]))
    assert group_codes(codes, "exact")["disease"].to_list() == [None, "0040"]
    assert group_codes(codes.clear(), "ccs").is_empty()
    assert name_codes(codes)["name"].to_list() == ["Procedure on single vessel", "Shigella dysenteriae"]


def test_a_given_name_is_kept():
    assert name_codes(diagnoses("ICD9CM:4280").with_columns(name=pl.lit("CHF")))["name"].item() == "CHF"


def test_translation():
    codes = diagnoses("ICD10CM:I10", "ICD10CM:I50", "ICD10CM:N1830", "ICD10CM:U071", "ICD9CM:4280", "LOCAL:I10")
    older = translate_codes(codes, "ICD9CM")
    assert older["code"].to_list() == ["4019", "428", "5853", "U071", "4280", "I10"]
    assert older["system"].to_list() == ["ICD9CM"] * 3 + ["ICD10CM", "ICD9CM", "LOCAL"]
    assert older["name"][0] == "Unspecified essential hypertension"
    assert translate_codes(codes, "ICD10CM")["code"][4] == "I509"
    assert codes["code"][0] == "I10"
