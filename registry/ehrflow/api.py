"""The Python API, on the same runner as the command line.

Keyword arguments are the flags' names: `grouping="category"`, `include_repeats=True`. A plugin's options go in a dict
under its name: `sda={"layers": 2}`, `last_admission={"folds": 10}`. `config=` names a study file.
`explain=False` skips the search for each disease's top events, and `progress=False` is silent.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl
from attrs import evolve

from ehrflow.arguments import Data, PathLike, progress_of, request_of
from ehrflow.engine.loading import inspect_records, opened
from ehrflow.engine.parallel import running
from ehrflow.model import Model
from ehrflow.models.model import train
from ehrflow.models.storage import FILES
from ehrflow.studies.results import StudyResult
from ehrflow.studies.runner import Output, run_study
from ehrflow.studies.tuning import tune_study
from ehrflow_core import Progress, Records
from ehrflow_core.outputs import check_folder


def load(data: Data = None, *, progress: bool | Progress = True, **settings: Any) -> Records:
    """Read a data set once, to use in many studies.

    `data` is a path or a database URL, read by `source=`; or pandas or polars frames by table name, in the
    `warehouse` layout unless `source=` says otherwise. Without it, a synthetic hospital is simulated.
    """
    request, tables = request_of(data, settings)
    with running(request.settings, progress_of(progress)) as context, opened(request, tables, context) as records:
        if tables is None and request.settings.data is None and records.notes:
            notes = list(records.notes())  # The simulated files are about to go.
            return evolve(records, notes=lambda: iter(notes))
        return records


def inspect(data: Data = None, *, progress: bool | Progress = True, **settings: Any) -> dict[str, Any]:
    """How many patients, encounters, events and notes were read, and which rows were left out and why."""
    request, tables = request_of(data, settings)
    with running(request.settings, progress_of(progress)) as context, opened(request, tables, context) as records:
        return inspect_records(records, context)


def run(
    data: Data = None,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
    explain: bool = True,
    progress: bool | Progress = True,
    **settings: Any,
) -> StudyResult:
    """Cross-validate one pipeline: `rep=` and `pred=`, or the most accurate one."""
    return run_study(
        *request_of(data, settings), Output.at(out, overwrite, resume, explain), progress_of(progress), compare=False
    )


def compare(
    data: Data = None,
    pipelines: Sequence[str] = (),
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
    explain: bool = True,
    progress: bool | Progress = True,
    **settings: Any,
) -> StudyResult:
    """Run pipelines such as "counts/lr" on the same cases and folds, with paired differences."""
    request = request_of(data, settings | ({"pipelines": pipelines} if pipelines else {}))
    return run_study(*request, Output.at(out, overwrite, resume, explain), progress_of(progress), compare=True)


def tune(
    data: Data = None,
    search: Mapping[str, Sequence[Any] | str] | Sequence[str] = (),
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
    explain: bool = True,
    progress: bool | Progress = True,
    **settings: Any,
) -> StudyResult:
    """Search options, nested: `search={"pdps.decay": [0, 5, 10]}`, or a range, `{"pdps.decay": "0..20"}`."""
    if isinstance(search, Mapping):
        search = [
            f"{name}={tried if isinstance(tried, str) else ','.join(map(str, tried))}" for name, tried in search.items()
        ]
    request = request_of(data, settings | ({"search": search} if search else {}))
    return tune_study(*request, Output.at(out, overwrite, resume, explain), progress_of(progress))


def fit(
    data: Data = None,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: bool | Progress = True,
    **settings: Any,
) -> Model:
    """Fit one pipeline on all the patients, and save it if `out` is given."""
    if out is not None:
        check_folder(Path(out), overwrite=overwrite, owned=FILES)
    model = Model(train(*request_of(data, settings), progress_of(progress), to_save=out is not None))
    if out is not None:
        model.save(out, overwrite=overwrite)
    return model


def load_model(path: PathLike) -> Model:
    return Model.load(path)


def predict(model: Model | PathLike, data: Data = None, **settings: Any) -> pl.DataFrame:
    """`Model.predict`, for a model or its folder."""
    return (model if isinstance(model, Model) else Model.load(model)).predict(data, **settings)


def validate(model: Model | PathLike, data: Data = None, **settings: Any) -> StudyResult:
    """`Model.validate`, for a model or its folder."""
    return (model if isinstance(model, Model) else Model.load(model)).validate(data, **settings)
