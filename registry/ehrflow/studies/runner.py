"""Running a study's folds, for `run`, `compare` and `tune` alike."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from attrs import evolve, frozen

from ehrflow.config.pipelines import FLOOR, parse, pipelines_of
from ehrflow.config.settings import Request
from ehrflow.engine.folds import FoldRun, run_fold
from ehrflow.engine.loading import InMemory
from ehrflow.engine.parallel import notices_of, running, side_by_side
from ehrflow.studies.checkpoints import CHECKPOINTS, Checkpoints, fingerprint
from ehrflow.studies.comparison import best_of, difference
from ehrflow.studies.preparation import Prepared, prepare
from ehrflow.studies.results import FILES, StudyResult
from ehrflow_core import Context, OptionError, Progress
from ehrflow_core.outputs import check_folder

Result = TypeVar("Result")


@frozen
class Output:
    """Where a study is written, if anywhere."""

    folder: Path | None = None
    overwrite: bool = False
    resume: bool = False
    explain: bool = True  # find the events that drive each disease, for the report

    @classmethod
    def at(
        cls, folder: str | os.PathLike[str] | None, overwrite: bool, resume: bool = False, explain: bool = True
    ) -> "Output":
        return cls(None if folder is None else Path(folder), overwrite, resume, explain)

    def check(self) -> None:
        """Refuse now what would be refused after the work."""
        if self.folder is None:
            if self.resume:
                raise OptionError("--resume continues the study in an --out folder. Name that folder.")
            return
        stopped = (self.folder / CHECKPOINTS).exists()
        if stopped and not (self.resume or self.overwrite):
            raise OptionError(f"{self.folder} holds a stopped study. Add --resume to continue it, or --overwrite.")
        if self.resume and not (self.overwrite or stopped) and (self.folder / "results.json").exists():
            raise OptionError(f"The study in {self.folder} has finished. Add --overwrite to run it again.")
        check_folder(self.folder, overwrite=self.overwrite or stopped, owned=FILES)

    def write(self, result: StudyResult, context: Context) -> StudyResult:
        if self.folder is not None:
            with context.progress.task("Writing the results"):
                result.save(self.folder, overwrite=self.overwrite or (self.folder / CHECKPOINTS).exists())
        return result


def run_study(
    request: Request, data: InMemory, output: Output, progress: Progress | None, *, compare: bool
) -> StudyResult:
    """One pipeline, or a comparison of several with the age-and-sex floor."""
    if compare and not request.settings.pipelines and not (request.settings.rep or request.settings.pred):
        raise OptionError("compare needs pipelines, such as --pipeline counts/lr --pipeline sda/rf.")
    request = request.but(search=())
    asked = pipelines_of(request)
    pipelines, compare = list(asked), compare or len(asked) > 1
    if compare and FLOOR not in [pipeline.name for pipeline in asked]:
        # The floor is the same in every study, whatever options the user gives `lr`.
        pipelines.append(parse(FLOOR, evolve(request, options={})))
    if not request.settings.pipelines:
        request = request.but(rep=asked[0].rep, pred=asked[0].pred)
    output.check()
    with running(request.settings, progress) as context:
        prepared = prepare(request, data, pipelines, context)
        folds = run_folds(prepared, output, context, run_fold, list[FoldRun], pipelines, output.explain)
        runs = [
            evolve(
                prepared.score(p.rep, p.pred, [fold[n] for fold in folds], context), floor=compare and p.name == FLOOR
            )
            for n, p in enumerate(pipelines)
        ]
        if compare:
            best = runs[best_of([run.results for run in runs])].results
            runs = [evolve(run, difference=difference(run.results, best)) for run in runs]
        return output.write(prepared.result("compare" if compare else "run", runs, context), context)


def run_folds(
    prepared: Prepared,
    output: Output,
    context: Context,
    function: Callable[..., Result],
    kind: Any,
    *shared: Any,
    count: int | None = None,
) -> list[Result]:
    """`function(material, *shared, fold, context)` for each fold that an earlier, stopped run did not finish."""
    material, folds = prepared.material, range(count or prepared.material.study.folds)
    done: dict[int, Result] = {}
    checkpoints = None
    if output.folder is not None:
        settings = prepared.study_file | {"versions": prepared.versions}
        settings.pop("data", None)  # The data may move; its content is compared instead.
        checkpoints = Checkpoints(output.folder, settings, fingerprint(material, prepared.patient_ids))
        if not output.resume:
            checkpoints.clear()
        for fold in folds:
            if saved := checkpoints.read(fold, kind):
                done[fold], notices = saved
                for message in notices:
                    context.progress.notice(message)
        if done:
            context.progress.notice(f"Resumed with {len(done)} of {len(folds)} folds already finished.")

    def finished(fold: int, result: Result) -> None:
        done[fold] = result
        if checkpoints:
            checkpoints.write(fold, result, notices_of(context))

    side_by_side(
        context, "Folds", function, [fold for fold in folds if fold not in done], material, *shared, finished=finished
    )
    return [done[fold] for fold in folds]
