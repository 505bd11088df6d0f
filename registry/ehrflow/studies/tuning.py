"""Nested tuning: each fold chooses its options on its own training patients, so the reported score chose nothing."""

import math
import time
from collections.abc import Sequence

import numpy as np
import polars as pl
from attrs import evolve, frozen

from ehrflow.config.pipelines import Pipeline, key_of
from ehrflow.config.settings import Request
from ehrflow.engine.fitting import Fitter, Material
from ehrflow.engine.folds import FoldRun, run_fold
from ehrflow.engine.loading import InMemory
from ehrflow.engine.parallel import running, side_by_side
from ehrflow.studies.preparation import prepare
from ehrflow.studies.results import StudyResult, Tuning
from ehrflow.studies.runner import Output, run_folds
from ehrflow.studies.search import Search, Trial
from ehrflow_core import VALIDATION, Bools, Context, DataError, OptionError, Progress, ReadsNotes
from ehrflow_core.metrics import mean_auc, mean_defined


@frozen(eq=False)
class _TunedFold:
    trials: tuple[Trial, ...]
    inner_aucs: tuple[float, ...]
    run: FoldRun | None = None  # none for the search on all patients

    @property
    def chosen(self) -> int:
        return int(np.argmax(np.nan_to_num(self.inner_aucs)))


def tune_study(request: Request, data: InMemory, output: Output, progress: Progress | None) -> StudyResult:
    search = Search.of(request)
    output.check()
    variants = [search.pipeline({d.option: value}) for d in search.dimensions for value in d.values]
    with running(request.settings, progress) as context:
        prepared = prepare(search.request, data, variants, context)
        _check_note_readers(search, prepared.material)
        count = prepared.material.study.folds
        # Under cross-validation, one more search on all patients gives the options to keep.
        folds = run_folds(
            prepared, output, context, _tune_fold, _TunedFold, search, output.explain, count=count + (count > 1)
        )
        best = folds[-1].trials[folds[-1].chosen]
        run = prepared.score(variants[0].rep, variants[0].pred, [fold.run for fold in folds if fold.run], context)
        tuning = Tuning(
            trials=_table(folds),
            best=best,
            best_study_file=prepared.request.but(best, search=()).study_file(prepared.plugins),
        )
        return output.write(prepared.result("tune", [run], context, tuning=tuning), context)


def _check_note_readers(search: Search, material: Material) -> None:
    """Notes are read before the folds, for each value of each option but not for their combinations."""
    last = search.pipeline({dimension.option: dimension.values[-1] for dimension in search.dimensions})
    readers = [step.plugin.note_reader() for step in last.predictor.walk() if isinstance(step.plugin, ReadsNotes)]
    if any(reader.key not in material.timelines.notes for reader in readers):
        raise OptionError("Search over one option that changes how notes are read at a time.")


def _tune_fold(material: Material, search: Search, explain: bool, fold: int, context: Context) -> _TunedFold:
    start, held_out = time.time(), material.held_out(fold)
    fitters = [
        Fitter(material, held_out | judges, material.rows("trains", judges), context)
        for judges in _judges(material, held_out, search.request.settings.inner_folds, context)
    ]

    def judge(trials: list[Trial]) -> list[float]:
        pipelines = [search.pipeline(trial) for trial in trials]
        return mean_defined(np.array(side_by_side(context, "Trials", _inner_aucs, fitters, pipelines))).tolist()  # type: ignore[no-any-return]

    trials, aucs = zip(*search.explore(judge, context.draw_seed("search")), strict=True)
    tuned = _TunedFold(trials, aucs)
    if all(map(math.isnan, aucs)):
        context.progress.notice("A fold had too few new diagnoses to rank the trials, and took the first.")
    if fold == material.study.folds:
        return tuned
    fitters.clear()
    (run,) = run_fold(material, [search.pipeline(trials[tuned.chosen])], explain, fold, context)
    return evolve(tuned, run=evolve(run, span=(start, run.span[1])))


def _judges(material: Material, held_out: Bools, count: int, context: Context) -> list[Bools]:
    """The sets of patients on which trials are scored: the design's validation set, or inner folds."""
    study = material.study
    if len(material.rows("trains", validation := study.patient_folds == VALIDATION)):
        return [validation]
    training = study.labels_of(material.rows("trains", ~held_out))
    folds = training.inner_folds(count, context.rng("tuning"))
    if folds.max(initial=0) < 1:
        raise DataError("There are too few training patients to tune on. Use more data.")
    return [np.isin(np.arange(len(held_out)), training.patients[folds == fold]) for fold in np.unique(folds)]


def _inner_aucs(pipelines: Sequence[Pipeline], fitter: Fitter, context: Context) -> list[float]:
    fitter.context, study = context, fitter.material.study
    fitter.fit_representers(pipeline.representers for pipeline in pipelines)
    aucs = {
        pipeline: mean_auc(fitter.uncalibrated(pipeline), study.labels[fitter.tested], study.eligible[fitter.tested])
        for pipeline in sorted(pipelines, key=lambda pipeline: key_of(pipeline.representers))
    }
    return [aucs[pipeline] for pipeline in pipelines]


def _table(folds: Sequence[_TunedFold]) -> pl.DataFrame:
    rows = [
        {"fold": str(number) if fold.run else "all", **trial, "inner_auc": auc, "chosen": place == fold.chosen}
        for number, fold in enumerate(folds)
        for place, (trial, auc) in enumerate(zip(fold.trials, fold.inner_aucs, strict=True))
    ]
    return pl.DataFrame({name: [row[name] for row in rows] for name in rows[0]}, strict=False).fill_nan(None)
