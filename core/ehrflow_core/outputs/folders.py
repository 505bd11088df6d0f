"""Output folders: private, whole or absent, and replaced only if they hold nothing but what was written there."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from attrs import frozen

from ehrflow_core import OptionError
from ehrflow_core.outputs.claims import claimed

_LEFT_BY_BROWSING = (".DS_Store", "Thumbs.db")
_HEADING = "Written by ehrflow. --overwrite replaces this folder only while it holds nothing else:"


@frozen(kw_only=True)
class FolderKind:
    """How to recognise a command's own folder. Paths are relative to it, at any depth."""

    needs: tuple[str, ...]  # a folder that lacks one of these is somebody else's
    others: tuple[str, ...] = ()  # patterns of the other files, for a folder that has no list
    listed_in: str | None = None  # a text file, to which the list of the files written is added
    unfinished: tuple[str, ...] = ()  # patterns of what a stopped run leaves
    editable: bool = False  # users may put their own records in these files, so a changed one is theirs


def check_folder(path: Path, *, overwrite: bool, owned: FolderKind) -> None:
    """Refuse a path that `new_folder` would, before any work is spent."""
    if path.exists() and not path.is_dir():
        raise OptionError(f"{path} is a file. Name a folder for --out.")
    with claimed(path):
        entries = sorted(entry for entry in path.rglob("*") if entry.name not in _LEFT_BY_BROWSING)
        if stranger := next(_strangers(path, entries, owned), None):
            raise OptionError(f"{path} holds {stranger}. Move that, or choose another --out.")
    if entries and not overwrite:
        raise OptionError(f"{path} holds an earlier result. Add --overwrite, or choose another --out.")


@contextmanager
def new_folder(path: Path, *, overwrite: bool, owned: FolderKind) -> Iterator[Path]:
    """Yield an empty folder that becomes `path` if the block ends well."""
    with claimed(path) as held:
        check_folder(path, overwrite=overwrite, owned=owned)
        with held.drafts() as drafts:
            (new := drafts / "new").mkdir(mode=0o700)
            yield new
            if owned.listed_in:
                _write_list(new, owned.listed_in)
            for entry in new.rglob("*"):
                entry.chmod(0o700 if entry.is_dir() else 0o600)
            check_folder(path, overwrite=overwrite, owned=owned)
            if held.path.exists():
                held.path.rename(drafts / "old")
            new.rename(held.path)


def _strangers(folder: Path, entries: list[Path], kind: FolderKind) -> Iterator[str]:
    sizes = _read_list(folder / kind.listed_in) if kind.listed_in else {}
    recognised = all((folder / name).is_file() for name in kind.needs)
    known = (*kind.needs, *kind.others) if recognised and not sizes else ()
    for entry in entries:
        name = entry.relative_to(folder).as_posix()
        if entry.is_symlink():
            yield f"the link {name}, which this command did not write"
        elif entry.is_dir() or any(fnmatchcase(name, pattern) for pattern in (*known, *kind.unfinished)):
            continue
        elif name not in sizes and not (sizes and name == kind.listed_in):
            yield f"{name}, which this command did not write"
        elif kind.editable and name in sizes and entry.stat().st_size != sizes[name]:
            yield f"{name}, which has been changed since it was written"


def _write_list(folder: Path, name: str) -> None:
    files = sorted(entry for entry in folder.rglob("*") if entry.is_file() and entry != folder / name)
    lines = [f"{file.relative_to(folder).as_posix()} ({file.stat().st_size} bytes)" for file in files]
    with (folder / name).open("a", encoding="utf-8") as listing:
        print(_HEADING, *lines, sep="\n", file=listing)


def _read_list(file: Path) -> dict[str, int]:
    text = file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""
    return {name: int(size) for name, size in re.findall(r"(?m)^(.+) \((\d+) bytes\)$", text.partition(_HEADING)[2])}
