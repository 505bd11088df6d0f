"""The Python API's keywords. Each is a flag's name; docs/reference.md describes them all."""

import datetime as dt
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typing_extensions import TypedDict

from ehrflow.cli.progress import RichProgress
from ehrflow.config.inputs import inputs_of
from ehrflow.config.settings import Settings
from ehrflow.engine.loading import InMemory
from ehrflow_core import Device, Grouping, OptionError, Progress, Records
from ehrflow_core.outputs import claim

if TYPE_CHECKING:
    import pandas
    import polars as pl

type PathLike = str | os.PathLike[str]
type Data = PathLike | InMemory
type Cases = PathLike | pl.DataFrame | pandas.DataFrame | None


# Any other keyword names a plugin and holds its options. mypy does not know `extra_items`; editors do.
class DataKeywords(TypedDict, total=False, extra_items=Mapping[str, object]):  # type: ignore[call-arg]
    source: str | None
    code_map: PathLike | None
    keep_drug_spellings: bool
    options: Mapping[str, object]
    config: PathLike | None
    seed: int
    jobs: int | None
    device: Device
    scheduler: str | None
    progress: bool | Progress


class ScoringKeywords(DataKeywords, total=False):
    as_of: str | dt.date | None
    cases: Cases
    horizon: str | Sequence[str]


class RecalibrationKeywords(DataKeywords, total=False):
    cases: Cases
    out: PathLike | None
    overwrite: bool


class StudyKeywords(DataKeywords, total=False):
    outcome: str | Sequence[str] | Mapping[str, str]
    cohort: str | Sequence[str]
    at: str | dt.date | None
    horizon: str | Sequence[str]
    cases: Cases
    test_from: str | dt.date | None
    test_by: str | None
    subgroups: str | Sequence[str]
    eval: str | None
    grouping: Grouping
    top: int
    targets: str | Sequence[str]
    include_repeats: bool
    threshold: float | str | Sequence[float | str]
    out: PathLike | None
    overwrite: bool


class FitKeywords(StudyKeywords, total=False):
    rep: str | None
    pred: object
    covariates: str | Sequence[str] | None


class RunKeywords(FitKeywords, total=False):
    resume: bool
    explain: bool


def read_keywords(data: Data, keywords: Mapping[str, Any]) -> tuple[Settings, InMemory, Progress | None]:
    values = {name: value for name, value in keywords.items() if name not in ("out", "overwrite", "resume", "explain")}
    shown = values.pop("progress", True)
    progress = shown if isinstance(shown, Progress) else RichProgress() if shown else None
    if isinstance(data, str | os.PathLike):
        return Settings.of(values | {"data": os.fspath(data)}), None, progress
    if not isinstance(data, Records | Mapping | None):
        raise OptionError(
            f"The data is a {type(data).__name__}. Pass a path, or frames by table name, such as "
            "{'patients': patients, 'diagnoses': diagnoses}."
        )
    settings = Settings.of(values)
    return settings if data is None else settings.but(data=None), data, progress


def claim_out(data: Data, keywords: Mapping[str, Any]) -> AbstractContextManager[None]:
    """Reserve `out`, if it is given and is none of the inputs."""
    config = keywords.get("config")
    return claim(keywords.get("out"), inputs_of(read_keywords(data, keywords)[0], config and Path(config)))
