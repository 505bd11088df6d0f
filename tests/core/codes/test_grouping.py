import polars as pl
import pytest

from ehrflow_core.codes import group_codes, name_codes, recoded_diseases, sex_of_diseases, translate_codes
from tests.core.codes.tables import diagnoses, of_system


@pytest.mark.parametrize(
    ("key", "group"),
    [
        ("ICD9CM:4280", "108"),
        ("ICD10CM:I509", "108"),
        ("ICD9CM:428", "108"),
        ("ICD10CM:I50", "108"),
        ("ICD9CM:401", "98"),
        ("ICD9CM:2500", "49"),
        ("ICD9CM:599", "159"),  # by use, though most of its children are symptoms
        ("ICD10CM:N39", "159"),
        ("ICD9CM:272", "53"),
        ("ICD9CM:250", "49"),
        ("ICD10CM:E11", "49"),
        ("ICD10CM:I25", "101"),
        ("ICD10CM:U07", "7"),
        ("ICD10CM:I64", "109"),  # WHO's
        ("ICD10CM:E149", "49"),
        ("ICD10CM:E145", "50"),
        ("ICD10CM:E117", "50"),
        ("ICD10CM:J46", "128"),
        ("ICD10CM:F00", "653"),
        ("ICD10CM:F001", "653"),
        ("ICD10CM:B24", "5"),
        ("ICD10CM:R074", "102"),
        ("ICD10CM:I5013", "108"),  # Germany's
        ("ICD9CM:4287", None),
        ("ICD10CM:I29", None),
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


@pytest.mark.parametrize("grouping", ["ccs", "ccsr"])
def test_every_billable_code_of_2026_has_a_group(samples, grouping):
    path = samples / "code-maps/icd10cm_order_2026.txt.gz"
    lines = pl.read_csv(path, has_header=False, separator="\t", quote_char=None, encoding="utf8-lossy").to_series()
    codes = lines.str.extract(r"^\d+ (\S+) +1 ").drop_nulls()
    assert len(codes) > 74_000
    assert not group_codes(of_system(codes, "ICD10CM"), grouping)["disease"].has_nulls()


def test_ccsr_is_ahrqs_default_wherever_that_is_still_a_category_of_the_code(samples):
    defaults = pl.read_csv(samples / "code-maps/CCSR_DX_defaults.csv.gz").filter(inpatient_default_ccsr_y_n_x="Y")
    current = pl.read_csv(samples / "code-maps/CCSR_DX_mapping.csv.gz")
    kept = defaults.join(current, left_on=["ICD10", "CCSRCat"], right_on=["code", "CCSR_category_code"], how="semi")
    assert len(kept) > 0.99 * len(defaults)
    assert group_codes(of_system(kept["ICD10"], "ICD10CM"), "ccsr")["disease"].equals(kept["CCSRCat"])


def test_ccsr_takes_in_icd9_and_codes_with_no_default():
    codes = diagnoses("ICD9CM:4280", "ICD10CM:I110", "ICD10CM:F17210", "ICD9CM:599", "ICD10CM:I64")
    assert group_codes(codes, "ccsr")["disease"].to_list() == ["CIR019", "CIR019", "MBD024", "GEN004", "CIR020"]


@pytest.mark.parametrize(("version", "system", "most"), [("9", "ICD9CM", 0.14), ("10", "ICD10CM", 0.10)])
def test_few_real_diagnoses_change_group_when_cut_to_their_category(samples, version, system, most):
    rows = pl.read_csv(next(samples.glob("mimic-iv-demo/hosp/diagnoses_icd*")), infer_schema=False)
    codes = rows.filter(icd_version=version)["icd_code"]
    cut = codes.str.extract(r"^(E...|...)" if version == "9" else r"^(...)")
    whole, short = (group_codes(of_system(each, system), "ccs")["disease"] for each in (codes, cut))
    assert whole.ne_missing(short).mean() <= most


def test_categories_have_names():
    grouped = group_codes(diagnoses("ICD9CM:42822", "ICD10CM:I5023", "ICD9CM:E8881"), "category")
    assert grouped.rows() == [
        ("428", "Heart failure", True),
        ("I50", "Heart failure", True),
        ("E888", "Other and unspecified fall", False),
    ]


@pytest.mark.parametrize("grouping", ["ccs", "ccsr", "category", "exact"])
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


@pytest.mark.parametrize(
    ("key", "expected"),
    [("ICD9CM:599", "N39"), ("ICD9CM:305", "F17"), ("ICD10CM:I4819", "42731"), ("ICD9CM:49390", "J45909")],
)
def test_translation_goes_by_use(key, expected):
    other = "ICD10CM" if key.startswith("ICD9") else "ICD9CM"
    assert translate_codes(diagnoses(key), other)["code"].item() == expected


@pytest.mark.parametrize("grouping", ["ccs", "ccsr", "category", "exact"])
@pytest.mark.parametrize(
    "keys",
    [
        ("ICD9CM:3051", "ICD10CM:F17210"),
        ("ICD9CM:4280", "ICD10CM:I509"),
        ("ICD9CM:43491", "ICD10CM:I639"),
        ("ICD9CM:7907", "ICD10CM:R7881"),
        ("ICD9CM:25000", "ICD10CM:E119"),
        ("ICD10CM:E149", "ICD10CM:E119"),
    ],
)
def test_a_disease_is_known_however_it_was_recorded(keys, grouping):
    codes = diagnoses(*keys)
    groups, known = group_codes(codes, grouping)["disease"], recoded_diseases(codes, grouping)
    for row in (0, 1):
        assert groups[1 - row] in {groups[row], *known.filter(row=row)["disease"]}


@pytest.mark.parametrize(
    "keys",
    [
        ("ICD9CM:3051", "ICD9CM:30400"),  # One version has no two tables to disagree.
        ("ICD9CM:25000", "ICD10CM:E1122"),
        ("ICD9CM:V5889", "ICD10CM:S72001A"),
        ("ICD9CM:4019", "ICD10CM:I110"),
    ],
)
def test_another_disease_is_still_new(keys):
    codes = diagnoses(*keys)
    assert group_codes(codes, "ccs")["disease"][1] not in recoded_diseases(codes, "ccs").filter(row=0)["disease"]


@pytest.mark.parametrize(
    ("grouping", "male", "female", "anybody"),
    [
        ("ccs", ["29", "164"], ["27", "183"], ["24", "108", "44054006"]),
        ("ccsr", ["NEO039", "GEN012"], ["NEO033", "GEN019"], ["NEO030", "CIR019"]),
        ("category", ["185", "C61", "N40"], ["174", "N80", "O14"], ["C50", "428", "LOCAL:185"]),
        ("exact", ["60000", "C50921"], ["C50911", "ICD9CM:V220"], ["V220XXA", "I509"]),
    ],
)
def test_diseases_of_one_sex(grouping, male, female, anybody):
    expected = ["male"] * len(male) + ["female"] * len(female) + [None] * len(anybody)
    assert sex_of_diseases([*male, *female, *anybody], grouping).to_list() == expected
