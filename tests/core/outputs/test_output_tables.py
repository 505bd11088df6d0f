import csv

import polars as pl
import pytest

from ehrflow_core import OptionError
from ehrflow_core.outputs import TableKind, claim, csv_text, write_table

RISKS, VECTORS = TableKind(("patient_id", "risk")), TableKind(("patient_id",), vectors=True, records=True)
TABLE = pl.DataFrame({"patient_id": ["a"], "risk": [0.5]})


@pytest.mark.parametrize("kind", [RISKS, VECTORS, None])
@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("content", [b"patient_id,sex\na,F\n", b"patient_id\n1\n", b"\xff\x00 years of work"])
def test_overwrite_leaves_a_file_that_the_command_did_not_write(tmp_path, kind, name, content):
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(OptionError, match="not a table that this command wrote"):
        write_table([TABLE], path, kind, overwrite=True)
    assert [entry.read_bytes() for entry in tmp_path.iterdir()] == [content]


@pytest.mark.parametrize("kind", [RISKS, VECTORS])
@pytest.mark.parametrize("name", ["t[1].csv", "t.parquet"])
def test_its_own_table_is_replaced_on_request_even_if_the_columns_differ(tmp_path, kind, name):
    write_table([TABLE.with_columns(more=1.0)], path := tmp_path / name, kind, overwrite=False)
    with pytest.raises(OptionError, match="Add --overwrite"):
        write_table([TABLE], path, kind, overwrite=False)
    assert write_table([TABLE, TABLE], path, kind, overwrite=True) == 2
    assert path.stat().st_mode & 0o777 == 0o600


def test_among_the_data_only_a_table_that_no_source_reads_is_replaced(tmp_path):
    write_table([TABLE], path := tmp_path / "t.csv", overwrite=False)
    with claim(path, [tmp_path]):
        assert write_table([TABLE], path, RISKS, overwrite=True) == 1
        with pytest.raises(OptionError, match="among the data"):
            write_table([TABLE], path, VECTORS, overwrite=True)


def test_csv_text_is_what_would_be_written():
    assert csv_text(pl.DataFrame({"name": ["=1"]})) == "name\n'=1\n"


def test_formulas_stay_text_in_csv_and_numbers_stay_numbers(tmp_path):
    cells = ["=1+1", "+cmd", "@SUM(A1)", "-2+3", "\t=1", "-4567", "a=b"]
    write_table([pl.DataFrame({"=name": cells, "value": -1.5})], path := tmp_path / "t.csv", overwrite=False)
    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "value"]
    assert [row[0] for row in rows] == ["'=1+1", "'+cmd", "'@SUM(A1)", "'-2+3", "'\t=1", "-4567", "a=b"]
    assert rows[0][1] == "-1.5"
