"""Running a study's folds, for `run`, `compare` and `tune` alike."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from attrs import evolve

from ehrflow.config.pipelines import FLOOR, parse, pipelines_of
from ehrflow.config.settings import Settings
from ehrflow.engine.fold_run import FoldRun, run_fold
from ehrflow.engine.loading import InMemory
from ehrflow.engine.parallel import notices_of, running, side_by_side
from ehrflow.engine.study_data import StudyData
from ehrflow.studies.checkpoints import Checkpoints, fingerprint
from ehrflow.studies.comparison import best_of, difference
from ehrflow.studies.preparation import prepare
from ehrflow.studies.results import Run, StudyResult
from ehrflow_core import Context, OptionError, Progress, Scores
from ehrflow_core.metrics import appraised


class Output(Protocol):
    """Where a study is written, if anywhere."""

    folder: Path | None
    resume: bool
    explain: bool  # find the events that drive each outcome, for the report

    def check(self) -> None:
        """Refuse now what would be refused after the work."""

    def write(self, result: StudyResult, context: Context) -> StudyResult: ...


def run_study(
    settings: Settings, data: InMemory, output: Output, progress: Progress | None, *, compare: bool
) -> StudyResult:
    """One pipeline, or a comparison of several with the age-and-sex floor."""
    if compare and not settings.pipelines and not (settings.rep or settings.pred):
        raise OptionError("compare needs pipelines, such as --pipeline counts/lr --pipeline sda/rf.")
    settings = settings.but(search=())
    asked = pipelines_of(settings)
    pipelines, compare = list(asked), compare or len(asked) > 1
    if compare and FLOOR not in [pipeline.name for pipeline in asked]:
        # The floor is the same in every study, whatever options the user gives `lr`.
        pipelines.append(parse(FLOOR, evolve(settings, options={}, covariates=())))
    if not settings.pipelines:
        settings = settings.but(rep=asked[0].rep, pred=asked[0].pred)
    output.check()
    with running(settings, progress) as context:
        study_data, result = prepare("compare" if compare else "run", settings, data, pipelines, context)
        folds = run_folds(study_data, result, output, context, run_fold, list[FoldRun], pipelines, output.explain)
        runs = [
            evolve(
                pool(p.rep, p.pred, [fold[n] for fold in folds], result, settings, context),
                floor=compare and p.name == FLOOR,
            )
            for n, p in enumerate(pipelines)
        ]
        if compare:
            best = runs[best_of([run.results for run in runs])].results
            runs = [evolve(run, difference=difference(run.results, best)) for run in runs]
        return output.write(evolve(result, runs=tuple(runs)), context)


def run_folds[Result](
    study_data: StudyData,
    result: StudyResult,
    output: Output,
    context: Context,
    function: Callable[..., Result],
    kind: Any,
    *shared: Any,
    count: int | None = None,
) -> list[Result]:
    """`function(study_data, *shared, fold, context)` for each fold that an earlier, stopped run did not finish."""
    folds = range(count or result.study.folds)
    done: dict[int, Result] = {}
    checkpoints = None
    if output.folder is not None:
        settings = result.study_file | {"versions": result.plugins}
        settings.pop("data", None)  # The data may move; its content is compared instead.
        checkpoints = Checkpoints(output.folder, settings, fingerprint(study_data, result.patient_ids))
        if not output.resume:
            checkpoints.clear()
        for fold in folds:
            if saved := checkpoints.read(fold, kind):
                done[fold], notices = saved
                for message in notices:
                    context.progress.notice(message, message.about)
        if done:
            context.progress.notice(f"Resumed with {len(done)} of {len(folds)} folds already finished.")

    def finished(fold: int, value: Result) -> None:
        done[fold] = value
        if checkpoints:
            checkpoints.write(fold, value, notices_of(context))

    side_by_side(
        context, "Folds", function, [fold for fold in folds if fold not in done], study_data, *shared, finished=finished
    )
    return [done[fold] for fold in folds]


def pool(
    rep: str, pred: str, folds: Sequence[FoldRun], result: StudyResult, settings: Settings, context: Context
) -> Run:
    """One pipeline's folds, put together and scored."""
    study = result.study
    case_folds = study.case_folds[study.scored]
    risks = np.empty((len(case_folds), len(study.diseases)), dtype=np.float32)
    for number, fold in enumerate(folds):
        risks[case_folds == number] = fold.risks
    scores = Scores(risks, np.stack([fold.thresholds for fold in folds]))
    with context.progress.task("Scoring"):
        results = settings.plugin(result.study_file["eval"]).score(study, scores, context)
        results = appraised(results, study, scores, context, settings.thresholds())
    wall, reached = 1e-9, 0.0  # Folds that ran side by side count once.
    for start, end in sorted(fold.span for fold in folds):
        wall, reached = wall + max(end - max(start, reached), 0), max(reached, end)
    overlap = max(sum(fold.span[1] - fold.span[0] for fold in folds) / wall, 1)
    represent, predict = (sum(part) / overlap for part in zip(*(fold.seconds for fold in folds), strict=True))
    return Run(
        rep=rep, pred=pred, scores=scores, results=results, seconds=(represent, predict), insight=folds[0].insight
    )
