import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from ehrflow_core import OptionError
from ehrflow_core.outputs import FolderKind, claim, new_folder, scratch_folder

KIND = FolderKind(needs=("a.txt",), others=("deep/*.csv",), listed_in="list.txt", editable=True)


def fill(path, text, *, overwrite=False, meanwhile=lambda: None):
    with new_folder(path, overwrite=overwrite, owned=KIND) as folder:
        (folder / "a.txt").write_text(text)
        (folder / "deep").mkdir()
        (folder / "deep" / "b.csv").write_text(text)
        meanwhile()


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_folder_is_private_and_is_replaced_only_on_request(tmp_path):
    fill(out := tmp_path / "out", "first")
    assert (out.stat().st_mode & 0o777, (out / "a.txt").stat().st_mode & 0o777) == (0o700, 0o600)
    with pytest.raises(OptionError, match="--overwrite"):
        fill(out, "second")
    fill(out, "third", overwrite=True)
    assert (out / "a.txt").read_text() == "third"


def test_an_interruption_leaves_the_earlier_result_and_nothing_else(tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    fill(out := tmp_path / "out", "first")
    for path in (out, tmp_path / "new" / "er" / "out"):
        with pytest.raises(KeyboardInterrupt):
            fill(path, "second", overwrite=True, meanwhile=interrupt)
    assert names(tmp_path) == ["out"]
    assert (out / "a.txt").read_text() == "first"


@pytest.mark.parametrize("name", ["thesis.docx", ".notes", "deep/mine.csv", "deep/b.csv"])
@pytest.mark.parametrize("late", [False, True])
def test_overwrite_never_deletes_what_the_user_added_or_changed(tmp_path, name, late):
    def add():
        (out / name).write_text("years of work")

    fill(out := tmp_path / "out", "first")
    if not late:
        add()
    with pytest.raises(OptionError, match=name):
        fill(out, "second", overwrite=True, meanwhile=add)
    assert (out / name).read_text() == "years of work"


def test_a_folder_with_no_list_is_recognised_by_its_names(tmp_path):
    for out in (ours := tmp_path / "ours", theirs := tmp_path / "theirs"):
        fill(out, "first")
        (out / "list.txt").unlink()
    fill(ours, "second", overwrite=True)
    (theirs / "a.txt").unlink()
    with pytest.raises(OptionError, match=r"b\.csv"):
        fill(theirs, "second", overwrite=True)


def test_an_output_is_no_input_and_holds_none(tmp_path):
    fill(out := tmp_path / "out", "first")
    (link := tmp_path / "link").symlink_to(out)
    (data := tmp_path / "data").mkdir()
    (data / "labs.csv").symlink_to(out / "deep" / "b.csv")
    (hard := tmp_path / "hard.txt").hardlink_to(out / "a.txt")
    for path, source in [(out, out), (link, out), (out, link), (out, out / "deep"), (out, data), (hard, out / "a.txt")]:
        with pytest.raises(OptionError, match="one of the inputs"), claim(path, [source]):
            pass
    with claim(data / "results", [data]):
        fill(data / "results", "beside the data")


def test_two_runs_cannot_share_a_folder(tmp_path):
    (link := tmp_path / "link").symlink_to(out := tmp_path / "out")
    with claim(out), ThreadPoolExecutor() as other:
        with pytest.raises(OptionError, match="Another run"):
            other.submit(fill, link, "theirs").result()
        fill(out, "ours", meanwhile=lambda: other.submit(fill, tmp_path / "other", "theirs").result())
    assert (out / "a.txt").read_text() == "ours"
    assert names(tmp_path) == ["link", "other", "out"]


@pytest.mark.parametrize("following", ["out", "other"])
def test_the_next_run_removes_what_a_killed_run_left(tmp_path, following):
    (alive := tmp_path / "alive").mkdir()
    fill(alive / "out", "patient data", meanwhile=lambda: shutil.copytree(alive, tmp_path / "killed"))
    assert list((tmp_path / "killed").rglob("a.txt"))
    fill(tmp_path / "killed" / following, "next")
    assert names(tmp_path / "killed") == [following]


@pytest.mark.parametrize("drafts", [".out.ehrflow-draft", ".out.k3_x9a0q"])
def test_a_run_killed_between_its_two_renames_loses_no_result(tmp_path, drafts):
    (tmp_path / drafts).mkdir(mode=0o700)
    fill(tmp_path / drafts / "old", "earlier")
    fill(tmp_path / drafts / "new", "later")
    with pytest.raises(OptionError, match="earlier result"):
        fill(tmp_path / "out", "next")
    assert names(tmp_path) == ["out"]
    assert (tmp_path / "out" / "a.txt").read_text() == "earlier"


def test_a_killed_runs_temporary_folder_goes_and_a_living_runs_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with scratch_folder() as living:
        (living / "notes.csv").touch()
        shutil.copytree(living, dead := living.with_name(living.name.replace("ehrflow-", "ehrflow-0", 1)))
        with scratch_folder():
            assert (living.exists(), dead.exists()) == (True, False)
    assert names(tmp_path) == []
