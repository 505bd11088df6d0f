import csv

import polars as pl
import pytest

from ehrflow_core import OptionError
from ehrflow_core.outputs import new_folder, write_table


def fill(path, text, *, overwrite=False, interrupted=False):
    with new_folder(path, overwrite=overwrite, owned=["a.txt"]) as folder:
        (folder / "a.txt").write_text(text)
        if interrupted:
            raise KeyboardInterrupt


def test_a_folder_is_private_and_is_replaced_only_on_request(tmp_path):
    fill(out := tmp_path / "out", "first")
    assert (out.stat().st_mode & 0o777, (out / "a.txt").stat().st_mode & 0o777) == (0o700, 0o600)
    with pytest.raises(OptionError, match="--overwrite"):
        fill(out, "second")
    fill(out, "third", overwrite=True)
    assert (out / "a.txt").read_text() == "third"


def test_an_interruption_leaves_the_earlier_result_and_nothing_else(tmp_path):
    fill(out := tmp_path / "out", "first")
    with pytest.raises(KeyboardInterrupt):
        fill(out, "second", overwrite=True, interrupted=True)
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "a.txt"]
    assert (out / "a.txt").read_text() == "first"


def test_overwrite_never_deletes_the_users_own_files(tmp_path):
    (tmp_path / "thesis.docx").write_text("years of work")
    with pytest.raises(OptionError, match=r"thesis\.docx"):
        fill(tmp_path, "result", overwrite=True)
    assert (tmp_path / "thesis.docx").exists()


def test_formulas_stay_text_in_csv_and_numbers_stay_numbers(tmp_path):
    cells = ["=1+1", "+cmd", "@SUM(A1)", "-2+3", "\t=1", "-4567", "a=b"]
    write_table([pl.DataFrame({"=name": cells, "value": -1.5})], path := tmp_path / "t.csv", overwrite=False)
    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "value"]
    assert [row[0] for row in rows] == ["'=1+1", "'+cmd", "'@SUM(A1)", "'-2+3", "'\t=1", "-4567", "a=b"]
    assert rows[0][1] == "-1.5"
