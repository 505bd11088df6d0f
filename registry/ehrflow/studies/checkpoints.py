"""The finished folds of a study that is still running, kept in its own --out folder for --resume."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

import polars as pl
from attrs import frozen

from ehrflow.engine.study_data import StudyData
from ehrflow_core import ModelError, Notice, OptionError
from ehrflow_core.outputs import new_file, read_archive, write_archive

CHECKPOINTS, SIGN = ".unfinished", "UNFINISHED.txt"
_SIGN_TEXT = f"""This study has not finished. The hidden folder {CHECKPOINTS} holds its patients' scores so far.
Run the same command with --resume to go on, or delete this whole folder.
"""
_REMEDY = "Start afresh with --overwrite in place of --resume."


def fingerprint(study_data: StudyData, patient_ids: pl.Series) -> str:
    """A digest of all the data that a result depends on."""
    timelines, study = study_data.timelines, study_data.study
    tracks = [timelines.events, *timelines.notes.values(), *filter(None, [timelines.columns])]
    frames = [patient_ids.to_frame(), timelines.patients, timelines.stays, study.cases, study.diseases]
    digest = hashlib.sha256()
    for frame in frames + [table for track in tracks for table in (track.rows, track.codes)]:
        for block in frame.iter_slices(1_000_000):
            digest.update(block.hash_rows().to_numpy().tobytes())
    for array in (
        study.labels,
        study.eligible,
        study.patient_folds,
        *([study.follow_up.days] if study.follow_up else ()),
    ):
        digest.update(array.tobytes())
    digest.update(study_data.pretrained.encode())
    return digest.hexdigest()


@frozen
class Checkpoints:
    """Each fold is one file, which appears whole and carries the settings and data that it came from."""

    out: Path
    settings: dict[str, Any]
    data: str

    def _path(self, fold: int) -> Path:
        return self.out / CHECKPOINTS / f"fold-{fold}.npz"

    def clear(self) -> None:
        shutil.rmtree(self.out / CHECKPOINTS, ignore_errors=True)
        (self.out / SIGN).unlink(missing_ok=True)

    def write(self, fold: int, value: Any, notices: tuple[Notice, ...]) -> None:
        for folder in (self.out, self.out / CHECKPOINTS):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.out / SIGN).touch(mode=0o600)
        (self.out / SIGN).write_text(_SIGN_TEXT, encoding="utf-8")
        said = [(notice, notice.about) for notice in notices]
        with new_file(self._path(fold)) as draft:
            write_archive(draft, {"settings": self.settings, "data": self.data, "notices": said}, value)

    def read(self, fold: int, kind: Any) -> tuple[Any, list[Notice]] | None:
        """The fold and its notices, or None if it did not finish."""
        if not (path := self._path(fold)).exists():
            return None
        notices: list[Notice] = []

        def check(header: dict[str, Any]) -> None:
            if changed := ", ".join(_changed(header["settings"], json.loads(json.dumps(self.settings)))):
                raise OptionError(f"Cannot resume {self.out}: the settings have changed ({changed}). {_REMEDY}")
            if header["data"] != self.data:
                raise OptionError(f"Cannot resume {self.out}: the data has changed since the study stopped. {_REMEDY}")
            notices.extend(Notice(*said) for said in header["notices"])

        try:
            return read_archive(path, kind, check, "Delete it, and that fold is run again."), notices
        except ModelError as error:
            raise OptionError(f"Cannot resume: {error}") from None


def _changed(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    names = []
    for name in sorted(before.keys() | now.keys()):
        if isinstance(before.get(name), dict) and isinstance(now.get(name), dict):
            names += [f"{name}.{option}" for option in _changed(before[name], now[name])]
        elif before.get(name) != now.get(name):
            names.append(name)
    return names
