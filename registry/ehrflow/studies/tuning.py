"""Nested tuning: each fold chooses its options on its own training patients, so the reported score chose nothing."""

import math
import time
from collections.abc import Sequence

import numpy as np
import polars as pl
from attrs import evolve, frozen

from ehrflow.config.pipelines import Pipeline, key_of
from ehrflow.config.settings import Settings
from ehrflow.engine.fold import Fold
from ehrflow.engine.fold_run import FoldRun, run_fold
from ehrflow.engine.loading import InMemory
from ehrflow.engine.parallel import running, side_by_side
from ehrflow.engine.study_data import StudyData
from ehrflow.studies.preparation import prepare
from ehrflow.studies.results import StudyResult, Tuning
from ehrflow.studies.runner import Output, pool, run_folds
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


def tune_study(settings: Settings, data: InMemory, output: Output, progress: Progress | None) -> StudyResult:
    search = Search.of(settings)
    output.check()
    variants = [search.pipeline({d.option: value}) for d in search.dimensions for value in d.values]
    with running(settings, progress) as context:
        study_data, result = prepare("tune", search.settings, data, variants, context)
        _check_note_readers(search, study_data)
        count = study_data.study.folds
        # Under cross-validation, one more search on all patients gives the options to keep.
        folds = run_folds(
            study_data,
            result,
            output,
            context,
            _tune_fold,
            _TunedFold,
            search,
            output.explain,
            count=count + (count > 1),
        )
        best = folds[-1].trials[folds[-1].chosen]
        run = pool(
            variants[0].rep, variants[0].pred, [fold.run for fold in folds if fold.run], result, settings, context
        )
        chosen = search.settings.but(
            best, search=(), source=result.study_file.get("source"), eval=result.study_file["eval"]
        )
        tuning = Tuning(trials=_table(folds), best=best, best_study_file=chosen.study_file(result.plugins))
        return output.write(evolve(result, runs=(run,), tuning=tuning), context)


def _check_note_readers(search: Search, study_data: StudyData) -> None:
    """Notes are read before the folds, for each value of each option but not for their combinations."""
    last = search.pipeline({dimension.option: dimension.values[-1] for dimension in search.dimensions})
    readers = [step.plugin.note_reader() for step in last.predictor.walk() if isinstance(step.plugin, ReadsNotes)]
    if any(reader.key not in study_data.timelines.notes for reader in readers):
        raise OptionError("Search over one option that changes how notes are read at a time.")


def _tune_fold(study_data: StudyData, search: Search, explain: bool, fold: int, context: Context) -> _TunedFold:
    start, held_out = time.time(), study_data.held_out(fold)
    inner_folds = [
        Fold(study_data, held_out | judges, study_data.rows("trains", judges), context)
        for judges in _judges(study_data, held_out, search.settings.inner_folds, context)
    ]

    def judge(trials: list[Trial]) -> list[float]:
        pipelines = [search.pipeline(trial) for trial in trials]
        return mean_defined(np.array(side_by_side(context, "Trials", _inner_aucs, inner_folds, pipelines))).tolist()  # type: ignore[no-any-return]

    trials, aucs = zip(*search.explore(judge, context.draw_seed("search")), strict=True)
    tuned = _TunedFold(trials, aucs)
    if all(map(math.isnan, aucs)):
        context.progress.notice("A fold had too few new diagnoses to rank the trials, and took the first.")
    if fold == study_data.study.folds:
        return tuned
    inner_folds.clear()
    (run,) = run_fold(study_data, [search.pipeline(trials[tuned.chosen])], explain, fold, context)
    return evolve(tuned, run=evolve(run, span=(start, run.span[1])))


def _judges(study_data: StudyData, held_out: Bools, count: int, context: Context) -> list[Bools]:
    """The sets of patients on which trials are scored: the design's validation set, or inner folds."""
    study = study_data.study
    if len(study_data.rows("trains", validation := study.patient_folds == VALIDATION)):
        return [validation]
    training = study.labels_of(study_data.rows("trains", ~held_out))
    folds = training.inner_folds(count, context.rng("tuning"))
    if folds.max(initial=0) < 1:
        raise DataError("There are too few training patients to tune on. Use more data.")
    return [np.isin(np.arange(len(held_out)), training.patients[folds == fold]) for fold in np.unique(folds)]


def _inner_aucs(pipelines: Sequence[Pipeline], fold: Fold, context: Context) -> list[float]:
    fold.context, study = context, fold.study_data.study
    fold.fit_representers(pipeline.representers for pipeline in pipelines)
    aucs = {
        pipeline: mean_auc(fold.uncalibrated(pipeline), study.labels[fold.tested], study.weights(fold.tested))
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
