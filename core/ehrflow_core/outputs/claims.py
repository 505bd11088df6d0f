"""One run at a time writes an output, which is none of its inputs, and what a killed run left is cleared away."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from attrs import frozen

from ehrflow_core import OptionError

_LOCK, _DRAFTS = ".ehrflow-lock", ".ehrflow-draft"
# Another run holds a dead run's lock for a moment while it clears up.
_WAIT_SECONDS = 0.5


@frozen
class Claim:
    path: Path  # with links resolved
    among_inputs: bool  # it exists, in a folder that the command reads

    @contextmanager
    def drafts(self) -> Iterator[Path]:
        """A private, empty folder on the output's file system."""
        (folder := _beside(self.path, _DRAFTS)).mkdir(mode=0o700)
        try:
            yield folder
        finally:
            _discard(folder, self.path)


_held: ContextVar[tuple[Claim, ...]] = ContextVar("claims", default=())


@contextmanager
def claim(out: str | os.PathLike[str] | None, inputs: Iterable[str | os.PathLike[str]] = ()) -> Iterator[None]:
    """Reserve `out`, if there is one, until the block ends. `inputs` are the files and folders that will be read."""
    if out is None:
        yield
        return
    with claimed(Path(out), map(Path, inputs)):
        yield


@contextmanager
def claimed(out: Path, inputs: Iterable[Path] = ()) -> Iterator[Claim]:
    """As `claim`. Within a claim on the same path, it is that claim."""
    path = out.resolve()
    among_inputs = True in {_holds(source, out) for source in inputs if os.access(source, os.F_OK)}
    if held := next((held for held in _held.get() if held.path == path), None):
        yield held
        return
    if path == path.parent or path == Path.cwd():
        raise OptionError("--out is the current folder. Name a folder of its own, such as --out results.")
    with _parents_of(out), _locked(path, _WAIT_SECONDS) as free:
        if not free:
            raise OptionError(f"Another run is writing {out}. Wait for it to end, or choose another --out.")
        _clear_leftovers(path)
        token = _held.set((*_held.get(), held := Claim(path, among_inputs)))
        try:
            yield held
        finally:
            _held.reset(token)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private temporary folder. If the run is killed, the next one that needs such a folder removes it."""
    home = Path(tempfile.gettempdir()) / f"ehrflow-{os.urandom(8).hex()}"
    with claimed(home) as held, held.drafts() as folder:
        yield folder


def _holds(source: Path, out: Path) -> bool:
    """Whether the output is already in this input folder. One that is the input, or contains it, is refused."""
    if not out.exists():
        return False
    inside = [*source.rglob("*")] if source.is_dir() else []
    links = [entry for entry in inside if entry.is_symlink() and entry.exists()]
    if out.samefile(source):
        raise OptionError(f"--out {out} is one of the inputs. Choose another --out.")
    for entry in (source, *links):
        if out.resolve() in entry.resolve().parents or (out.is_dir() and out.samefile(entry)):
            raise OptionError(f"--out {out} holds {entry}, which is one of the inputs. Choose another --out.")
    return any(entry.resolve() in (out.resolve(), *out.resolve().parents) for entry in (source, *links))


@contextmanager
def _parents_of(out: Path) -> Iterator[None]:
    """Make the folders above an output, and remove them again if nothing was written."""
    missing = [parent for parent in out.resolve().parents if not parent.exists()]
    nearest = out.resolve().parents[len(missing)]
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise OptionError(f"Cannot write {out}: {nearest} is not a writable folder. Choose another --out.")
    out.resolve().parent.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for parent in missing:
                parent.rmdir()


def _beside(path: Path, ending: str) -> Path:
    return path.with_name(f".{path.name}{ending}")


@contextmanager
def _locked(path: Path, wait: float) -> Iterator[bool]:
    """Whether the lock was free. The system releases it when its process dies, however that happens."""
    from filelock import FileLock, Timeout

    lock = FileLock(file := _beside(path, _LOCK), mode=0o600)
    try:
        lock.acquire(timeout=wait)
    except Timeout, PermissionError:
        yield False
        return
    try:
        yield True
    finally:
        with suppress(OSError):
            file.unlink()
        lock.release()


def _clear_leftovers(path: Path) -> None:
    """Remove the drafts of this output, and of its neighbours, that no living run holds."""
    _discard(_beside(path, _DRAFTS), path)
    with suppress(OSError):  # A folder can be writable without being readable.
        for entry in [*path.parent.glob(".*")]:
            if named := re.fullmatch(rf"\.(.+)({_LOCK}|{_DRAFTS})", entry.name):
                neighbour = path.with_name(named[1])
                with suppress(OSError), _locked(neighbour, 0) as free:
                    if free:
                        _discard(_beside(neighbour, _DRAFTS), neighbour)
            elif _is_unlocked_draft(entry, path):
                _discard(entry, path)


def _is_unlocked_draft(entry: Path, path: Path) -> bool:
    """Version 0.1 wrote its drafts in a private folder named after the output and eight random characters."""
    named = re.fullmatch(rf"\.{re.escape(path.name)}\.\w{{8}}", entry.name)
    private = bool(named) and entry.is_dir() and entry.stat().st_mode & 0o777 == 0o700
    return private and {part.name for part in entry.iterdir()} in ({"new"}, {"new", "old"}, {path.name})


def _discard(drafts: Path, path: Path) -> None:
    """A run that stopped between moving the earlier result aside and putting its own in place has lost nothing."""
    if not drafts.is_symlink() and (drafts / "old").exists() and not path.exists():
        (drafts / "old").rename(path)
    shutil.rmtree(drafts, ignore_errors=True)
