"""The Python API, on the same runner as the command line."""

import datetime as dt
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import polars as pl
from attrs import asdict, evolve

from ehrflow.engine.loading import inspect_data, opened
from ehrflow.engine.parallel import running
from ehrflow.keywords import (
    Data,
    DataKeywords,
    FitKeywords,
    PathLike,
    RecalibrationKeywords,
    RunKeywords,
    ScoringKeywords,
    StudyKeywords,
    claim_out,
    read_keywords,
)
from ehrflow.model import Model
from ehrflow.models.pretraining import pretrain_and_save
from ehrflow.models.storage import fit_and_save
from ehrflow.result import StudyResult, conduct
from ehrflow.studies.runner import run_study
from ehrflow.studies.tuning import tune_study
from ehrflow_core import Records
from ehrflow_core.questions import Pretraining

__all__ = [
    "Model",
    "StudyResult",
    "compare",
    "fit",
    "inspect",
    "load",
    "load_model",
    "predict",
    "pretrain",
    "recalibrate",
    "run",
    "tune",
    "validate",
]


def load(data: Data = None, **keywords: Unpack[DataKeywords]) -> Records:
    """Read a data set once, to use in many studies.

    Args:
        data: A path or a database URL; or pandas or polars frames by table name. None simulates a hospital.
        source: The layout, such as "mimic" or "omop". For frames it defaults to "warehouse".
        options: Plugins' options, as {"mimic.lab-delay": 4}. A keyword named after the plugin takes them too.
        config: A study file, which the other keywords override.
        progress: False is silent.

    >>> patients = pl.DataFrame({"patient_id": ["a", "b"]})
    >>> diagnoses = pl.DataFrame({"patient_id": ["a"], "date": ["2020-01-31"], "code": ["I50.9"]})
    >>> load({"patients": patients, "diagnoses": diagnoses}, progress=False).codes["name"].to_list()
    ['Heart failure, unspecified']
    """
    settings, tables, progress = read_keywords(data, keywords)
    with running(settings, progress) as context, opened(settings, tables, context) as records:
        if tables is None and settings.data is None and records.notes:
            notes = list(records.notes())  # The simulated files are about to go.
            return evolve(records, notes=lambda: iter(notes))
        return records


def inspect(data: Data = None, **keywords: Unpack[DataKeywords]) -> dict[str, Any]:
    """How many patients, encounters, events and notes `load` reads, and which rows it leaves out and why."""
    return inspect_data(*read_keywords(data, keywords))


def run(data: Data = None, **keywords: Unpack[RunKeywords]) -> StudyResult:
    """Cross-validate one pipeline.

    Args:
        data: `Records`, or whatever `load` takes, with its keywords.
        rep: The representer, such as "counts" or "counts+topics,sda".
        pred: The predictor's name, or a scikit-learn classifier. Without `rep` and `pred`, the default pipeline runs.
        outcome: What to predict, such as "death" or {"hf": "dx:I50,428"}.
        cohort: Rules that all cases meet, such as ["age>=50", "dx:E11,250"].
        at, horizon: From when and how far ahead, such as "yearly" and "1y,5y".
        cases: A file or frame of your own patient_id and cutoff, with an optional split and 0/1 outcomes.
        test_from, test_by: Test on later cutoffs, or on each value of a column in turn, instead of on folds.
        covariates, subgroups: Other columns of patients or encounters, as features or to give results by.
        eval: The study design, if not the one that suits the question.
        grouping, top, targets, include_repeats: Without `outcome`, which diseases to predict.
        threshold: Risks at which to report sensitivity, predictive value and net benefit, such as [0.05, "20%"].
        out, overwrite, resume: The folder to write; whether to replace it, or continue the study that stopped there.
        explain: False skips the search for each outcome's top events.

    >>> from ehrflow.testing import sample_records
    >>> run(sample_records(), rep="counts", pred="lr", top=1, explain=False, progress=False).best.name
    'counts/lr'
    """
    return conduct(partial(run_study, compare=False), data, keywords)


def compare(data: Data = None, pipelines: Sequence[str] = (), **keywords: Unpack[RunKeywords]) -> StudyResult:
    """Run `pipelines`, such as "counts/lr", on the same cases and folds, with paired differences. See `run`."""
    return conduct(partial(run_study, compare=True), data, {**keywords, "pipelines": pipelines or None})


def tune(
    data: Data = None,
    search: Mapping[str, Sequence[object] | str] | Sequence[str] = (),
    *,
    trials: int | None = None,
    inner_folds: int | None = None,
    **keywords: Unpack[RunKeywords],
) -> StudyResult:
    """Search a pipeline's options, nested so that the reported score chose nothing. Otherwise as `run`.

    Args:
        search: Each option's values, {"pdps.decay": [0, 5, 10]}, or its range, {"pdps.decay": "0..20"}.
        trials: Let Optuna choose this many trials instead of a grid.
        inner_folds: Folds within the training patients, on which trials are judged.
    """
    if isinstance(search, Mapping):
        search = [
            f"{name}={tried if isinstance(tried, str) else ','.join(map(str, tried))}" for name, tried in search.items()
        ]
    return conduct(
        tune_study, data, {**keywords, "search": search or None, "trials": trials, "inner_folds": inner_folds}
    )


def fit(data: Data = None, **keywords: Unpack[FitKeywords]) -> Model:
    """Fit one pipeline on all the patients, and save it if `out` is given. The arguments are those of `run`."""
    (settings, tables, progress), out = read_keywords(data, keywords), keywords.get("out")
    with claim_out(data, keywords):
        model = fit_and_save(
            settings, tables, None if out is None else Path(out), keywords.get("overwrite", False), progress
        )
    return Model(**asdict(model, recurse=False))


def pretrain(
    data: Data = None,
    *,
    out: PathLike,
    until: str | dt.date | None = None,
    reserve: float = 0,
    rep: str | None = None,
    overwrite: bool = False,
    resume: bool = False,
    **keywords: Unpack[DataKeywords],
) -> Pretraining:
    """Learn from every patient, with no outcome named. A study uses it with `pretrained={"model": out}`.

    Args:
        until: Read nothing known after this day, so that studies can test on later cutoffs.
        reserve: The share of patients to set aside for studies. The result's `reserves(patient_ids)` says which.
        rep: "sda" or "event2vec", in place of the network that forecasts.
        out, overwrite, resume: The folder to write; whether to replace it, or continue the training that stopped there.
    """
    given = {**keywords, "rep": rep, "out": out}
    with claim_out(data, given):
        return pretrain_and_save(
            *read_keywords(data, given), Path(out), until=until, reserve=reserve, overwrite=overwrite, resume=resume
        )


load_model = Model.load


def predict(
    model: Model | PathLike,
    data: Data = None,
    *,
    limit: int | None = None,
    highest: int | str | None = None,
    reasons: int = 0,
    **keywords: Unpack[ScoringKeywords],
) -> pl.DataFrame:
    """`Model.predict`, for a model or its folder."""
    return (model if isinstance(model, Model) else Model.load(model)).predict(
        data, limit=limit, highest=highest, reasons=reasons, **keywords
    )


def recalibrate(model: Model | PathLike, data: Data = None, **keywords: Unpack[RecalibrationKeywords]) -> Model:
    """`Model.recalibrate`, for a model or its folder."""
    return (model if isinstance(model, Model) else Model.load(model)).recalibrate(data, **keywords)


def validate(
    model: Model | PathLike, data: Data = None, *, explain: bool = True, **keywords: Unpack[StudyKeywords]
) -> StudyResult:
    """`Model.validate`, for a model or its folder."""
    return (model if isinstance(model, Model) else Model.load(model)).validate(data, explain=explain, **keywords)
