import subprocess
import sys
import tomllib

import polars as pl
import pytest

import ehrflow
from ehrflow_core import Context, DataError, OptionError
from ehrflow_plugins.sources.warehouse import Warehouse
from ehrflow_plugins.sources.warehouse.drafting.command import init
from tests.plugins.sources.warehouse.shapes import as_claims, as_long_table, assert_same_records, save, with_own_names


def draft(folder, out, **options):
    said = init(str(folder), out, context=Context(), **options)
    return said, out.read_text()


@pytest.mark.parametrize("shape", [with_own_names, as_long_table, as_claims])
def test_a_draft_reads_the_extract_and_holds_no_values(hospital, tmp_path, shape):
    folder, mapping = save(tmp_path / "data", shape(hospital)), tmp_path / "mapping.toml"
    written = "".join(draft(folder, mapping))
    records, plain = Warehouse(mapping=mapping).load(folder, Context()), Warehouse().load(hospital, Context())
    if shape is with_own_names:
        assert records.encounters["inpatient"].all()
        plain.encounters.replace_column(4, records.encounters["inpatient"])
    assert_same_records(records, plain)
    cells = pl.concat(hospital["patients"].drop("sex").get_columns()).append(hospital["diagnoses"]["code"]).drop_nulls()
    assert not [cell for cell in {*cells, "Zebedee"} if len(cell) > 4 and cell in written]


def test_doubts_and_what_is_left_out_are_marked(hospital, tmp_path):
    headless = "P1,F,Zebedee\n" + "P2,F,Smith\n" * 5
    folder = save(tmp_path / "data", with_own_names(hospital) | {"members": headless})
    (tmp_path / "data" / "vitals.sas7bdat").touch()
    said, text = draft(folder, tmp_path / "mapping.toml")
    assert 'table = "T_0042"  # CHECK: only its columns suggest that it holds labs' in text
    for words in ("Wards: it names no patient", "members: it has no header", "vitals.sas7bdat", "RowID, Surname"):
        assert words in text
    assert "Zebedee" not in said + text


def test_claims_periods_deaths_and_measurements(tmp_path):
    def table(header, row):
        return header + "\n" + "".join(row.format(f"M{number:06}", number) + "\n" for number in range(6))

    tables = {
        "MBR": table("MBR_KEY,YOB,GNDR", "{},195{},2"),
        "Eligibility": table("MBR_KEY,EFF_DT,TERM_DT", "{},20190101,20201231"),
        "Deaths": table("MBR_KEY,WHEN", "{},2021-01-01"),
        "Vitals": table("MBR_KEY,TAKEN_DT,SBP,BMI", "{},2020-01-02,12{},"),
        "Claims": table(
            "MBR_KEY,CLM_NO,SVC_FROM,SVC_TO,PAID_DT,DX1,DX2,DX1_POA", "{},C{},20200102,20200105,20200301,I10,,Y"
        ),
    }
    _, text = draft(folder := save(tmp_path / "data", tables), mapping := tmp_path / "mapping.toml")
    assert tomllib.loads(text)["diagnoses"]["code"] == "DX#"
    records = Warehouse(mapping=mapping).load(folder, Context())
    assert [str(cell)[:10] for cell in records.patients.row(1)[1:5]] == ["1951-07-01", "female", "None", "2021-01-01"]
    assert str(records.periods["end"][0]) == "2020-12-31 23:59:59"
    first = records.readable().head(2).select("code", pl.col("known_at").dt.strftime("%F"), "value")
    assert first.rows() == [("SBP", "2020-01-02", 120), ("I10", "2020-03-01", None)]


def test_only_a_draft_is_ever_replaced(tmp_path):
    folder, out = save(tmp_path / "data", {"people": "mrn,dob\n1,1950-01-01\n"}), tmp_path / "mapping.toml"
    assert "No events were recognised" in draft(folder, out)[0]
    with pytest.raises(OptionError, match="--overwrite"):
        draft(folder, out)
    draft(folder, out, overwrite=True)
    out.write_text("mine")
    with pytest.raises(OptionError, match="no draft"):
        draft(folder, out, overwrite=True)
    with pytest.raises(DataError, match="seems to identify patients"):
        draft(save(tmp_path / "other", {"wards": "ward,beds\nA,1\n"}), tmp_path / "new.toml")


def test_init_then_run_reaches_a_report(hospital, tmp_path):
    folder, mapping = save(tmp_path / "data", with_own_names(hospital)), tmp_path / "mapping.toml"
    command = [sys.executable, "-m", "ehrflow", "init", "--data", folder, "--out", mapping]
    assert f"--warehouse.mapping {mapping}" in subprocess.run(command, capture_output=True, text=True).stdout
    study = {"rep": "counts", "pred": "lr", "top": 3, "progress": False}
    ehrflow.run(folder, source="warehouse", warehouse={"mapping": mapping}, out=tmp_path / "study", **study)
    assert (tmp_path / "study" / "report.html").stat().st_size


def test_names_that_say_nothing(hospital, tmp_path):
    names = {"patient_id": "k1", "encounter_id": "k2", "birth_date": "geb", "sex": "s", "start": "a", "end": "e"}
    names |= {"date": "tag", "code": "schluessel"}
    tables = {
        letter: hospital[name].rename(names, strict=False)
        for letter, name in zip("abc", ("patients", "encounters", "diagnoses"), strict=True)
    }
    _, text = draft(folder := save(tmp_path / "data", tables), mapping := tmp_path / "mapping.toml")
    plain = Warehouse().load({name: hospital[name] for name in ("patients", "encounters", "diagnoses")}, Context())
    records = Warehouse(mapping=mapping).load(folder, Context())
    assert records.readable().equals(plain.readable())
    assert records.patients.equals(plain.patients)
    assert text.count("# CHECK") >= 4
