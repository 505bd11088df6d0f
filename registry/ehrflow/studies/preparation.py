"""What comes before and after the folds: designing a study on loaded records, and pooling its scores."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow.config.discovery import catalogue
from ehrflow.config.pipelines import Pipeline
from ehrflow.config.settings import Request
from ehrflow.engine.fitting import Material
from ehrflow.engine.folds import FoldRun
from ehrflow.engine.loading import InMemory, opened, summarise, timelines_for, ungrouped, with_source
from ehrflow.engine.parallel import notices_of
from ehrflow.studies.results import Run, StudyResult
from ehrflow_core import Context, DataError, Records, Scores, Tally
from ehrflow_core.codes import group_codes


@frozen(eq=False)
class Prepared:
    """A study that is loaded and designed."""

    request: Request  # with its source and evaluator settled
    material: Material
    data: dict[str, Any]
    patient_ids: pl.Series
    plugins: list[str]

    @property
    def study_file(self) -> dict[str, Any]:
        return self.request.study_file(self.plugins)

    @property
    def versions(self) -> dict[str, str]:
        plugins = map(catalogue().find, self.plugins)
        return {plugin.name: f"{plugin.distribution} {plugin.version}" for plugin in plugins}

    def score(self, rep: str, pred: str, folds: Sequence[FoldRun], context: Context) -> Run:
        """Pool one pipeline's folds."""
        study = self.material.study
        case_folds = study.case_folds[study.scored]
        risks = np.empty((len(case_folds), len(study.diseases)), dtype=np.float32)
        for number, fold in enumerate(folds):
            risks[case_folds == number] = fold.risks
        scores = Scores(risks, np.stack([fold.thresholds for fold in folds]))
        with context.progress.task("Scoring"):
            results = self.request.plugin(str(self.request.settings.eval)).score(study, scores, context)
        spans = [fold.span for fold in folds]
        overlap = sum(end - start for start, end in spans) / max(_covered(spans), 1e-9)
        represent, predict = (sum(part) / max(overlap, 1) for part in zip(*(f.seconds for f in folds), strict=True))
        seconds = (represent, predict)
        return Run(rep=rep, pred=pred, scores=scores, results=results, seconds=seconds, insight=folds[0].insight)

    def result(self, command: str, runs: Iterable[Run], context: Context, **more: Any) -> StudyResult:
        return StudyResult(
            command=command,
            study_file=self.study_file,
            data=self.data,
            study=self.material.study,
            patient_ids=self.patient_ids,
            runs=tuple(runs),
            notices=notices_of(context),
            plugins=self.versions,
            **more,
        )


def _covered(spans: Iterable[tuple[float, float]]) -> float:
    """The wall time in which any fold ran: folds that run side by side count once."""
    total, reached = 0.0, 0.0
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def prepare(request: Request, data: InMemory, pipelines: Sequence[Pipeline], context: Context) -> Prepared:
    """Load once, design the study, and read the notes if any pipeline needs them."""
    request = with_source(request, data)
    steps = [step for pipeline in pipelines for step in pipeline.predictor.walk()]
    extras = any(pipeline.learns_from_extras for pipeline in pipelines)
    with opened(request, data, context) as records:
        request = with_evaluator(request, records)
        with context.progress.task("Designing the study"):
            study = request.plugin(str(request.settings.eval)).design(records, request.outcome(extras=extras), context)
        timelines, passed_over = timelines_for(records, [step.plugin for step in steps], context)
    material = Material.of(records, timelines, study, extras=extras)
    return describe(request, records, material, [step.name for step in steps], passed_over, context)


def with_evaluator(request: Request, records: Records) -> Request:
    return request.but(eval=request.settings.eval or ("last-admission" if records.labels is None else "given-labels"))


def describe(
    request: Request, records: Records, material: Material, steps: list[str], more: Iterable[Tally], context: Context
) -> Prepared:
    """Sum up the data and the plugins used."""
    settings, study = request.settings, material.study
    plugins = list(dict.fromkeys(name for name in (settings.source, *steps, settings.eval) if name))
    data = summarise(records, [*more, ungrouped(records, group_codes(records.codes, study.grouping))])
    if not len(study.scored):
        raise DataError("No case is eligible: no held-out patient makes a case. Use more data, or another design.")
    for unused in sorted(request.options.keys() - set(plugins)):
        context.progress.notice(f"The options given for {unused} have no effect: this study does not use it.")
    return Prepared(request, material, data, records.patients["patient_id"], plugins)
