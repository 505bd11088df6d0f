"""A pretrained model's folder, and the checkpoint that it holds until training ends."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from attrs import frozen

from ehrflow_core import ModelError, OptionError
from ehrflow_core.outputs import FolderKind, check_folder, new_file, new_folder, read_archive, write_archive
from ehrflow_plugins.pretrained.model import FittedPretrained

_FORMAT = 1
_MODEL, _CHECKPOINT = "pretrained.npz", "unfinished.npz"
_FILES = FolderKind(needs=(_MODEL, "card.md"), unfinished=(_CHECKPOINT,))
_CARD = """# Pretrained model

This is research software, not a medical device.

{note}

Use it with `--pretrained.model`. A study may test it on reserved patients, on later cutoffs, or on other people.

The folder holds weights and vocabularies, and no patient identifier or note text.
It is still derived from patient data: share it only as your data agreement allows.
"""


def check(out: Path, *, overwrite: bool, resume: bool) -> None:
    stopped = (out / _CHECKPOINT).exists()
    if stopped and not (resume or overwrite):
        raise OptionError(f"{out} holds a stopped pretraining. Add --resume to continue it, or --overwrite.")
    check_folder(out, overwrite=overwrite or stopped, owned=_FILES)


def write(model: FittedPretrained, out: Path) -> None:
    with new_folder(out, overwrite=True, owned=_FILES) as folder:
        write_archive(folder / _MODEL, {"format": _FORMAT, "ehrflow": version("ehrflow")}, model)
        (folder / "card.md").write_text(_CARD.format(note=model.card_note), encoding="utf-8")


def read(folder: Path) -> FittedPretrained:
    if not (folder / _MODEL).is_file():
        if (folder / _CHECKPOINT).exists():
            raise ModelError(f"The pretraining in {folder} has not finished. Run it again with --resume.")
        raise ModelError(f"{folder} has no {_MODEL}. Name the folder that `ehrflow pretrain` wrote.")

    def check_format(header: dict[str, Any]) -> None:
        if header["format"] > _FORMAT:
            raise ModelError(f"{folder} was pretrained by a later ehrflow, {header['ehrflow']}. Upgrade ehrflow.")

    return read_archive(folder / _MODEL, FittedPretrained, check_format, "Copy it again, or pretrain again.")


@frozen
class Checkpoint:
    out: Path
    resume: bool

    def write(self, fingerprint: str, state: object) -> None:
        self.out.mkdir(mode=0o700, parents=True, exist_ok=True)
        with new_file(self.out / _CHECKPOINT) as draft:
            write_archive(draft, {"data": fingerprint, "ehrflow": version("ehrflow")}, state)

    def read[State](self, fingerprint: str, kind: type[State]) -> State | None:
        if not (self.resume and (self.out / _CHECKPOINT).exists()):
            return None
        remedy = "Start afresh with --overwrite in place of --resume."

        def check_unchanged(header: dict[str, Any]) -> None:
            if header != {"data": fingerprint, "ehrflow": version("ehrflow")}:
                raise OptionError(f"Cannot resume {self.out}: the data, a setting or ehrflow has changed. {remedy}")

        return read_archive(self.out / _CHECKPOINT, kind, check_unchanged, remedy)
