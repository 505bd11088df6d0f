"""Fitting pipelines on the patients outside one fold. All that is learned, calibration too, is learned here."""

import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from attrs import evolve, frozen

from ehrflow.config.pipelines import Pipeline, Step, key_of
from ehrflow.engine.fitted import FittedPipeline, FittedStep, checked_scores, transform
from ehrflow_core import (
    VALIDATION,
    Bools,
    Context,
    DataError,
    Features,
    Floats,
    Histories,
    Ints,
    Labels,
    Outcome,
    Records,
    ScoresHeldOut,
    Study,
    Timelines,
)
from ehrflow_core.metrics import calibrate
from ehrflow_core.questions import Diagnoses

_CALIBRATION_FOLDS = 3
# More extra rows of one kind than this add memory, and nothing that a predictor would have time to learn.
_MOST_EXTRA_ROWS, _MOST_EXTRA_EVENTS = 200_000, 20_000_000


@frozen(eq=False)
class Material:
    """What every fold works from. It holds no identifier and no note text, and is what a cluster receives."""

    timelines: Timelines
    study: Study
    learners: pl.DataFrame  # a case for each patient who may be learned from, cut at their last record
    learners_present: Bools | None  # their diseases, if a predictor learns from extras

    @classmethod
    def of(cls, records: Records, timelines: Timelines, study: Study, *, extras: bool) -> "Material":
        patients = np.arange(len(records.patients)) if study.learners is None else np.flatnonzero(study.learners)
        learners, present = timelines.latest(patients, study.learn_until), None
        if extras:
            outcome = Outcome(grouping=study.grouping, targets=tuple(study.diseases["disease"]), external=True)
            present = Diagnoses.of(records, outcome, Context()).present(learners)
        return cls(timelines, study, learners, present)

    def held_out(self, fold: int) -> Bools:
        """The patients that a fold must not learn from."""
        return np.isin(self.study.patient_folds, [fold, VALIDATION])

    def rows(self, flag: str, patients: Bools) -> Ints:
        """The cases of these patients that have the flag."""
        cases = self.study.cases
        return np.flatnonzero(cases[flag].to_numpy() & patients[cases["patient"].to_numpy()])

    def histories(self, rows: Ints) -> Histories:
        return self.timelines.cut(self.study.cases[rows])


def fit_steps(
    steps: Iterable[Step], histories: Histories, context: Context, fitted: dict[str, FittedStep]
) -> dict[str, float]:
    """Add to `fitted` each representer that it lacks, after those that feed it. Returns the seconds that each took."""
    seconds, done = {}, dict[int, Features]()
    for step in (step for last in steps for step in last.walk()):
        if step.key not in fitted:
            start, inputs = time.perf_counter(), tuple(fitted[source.key] for source in step.inputs)
            with context.progress.task(f"Fitting {step.name}"):
                result = step.plugin.fit(transform(inputs, histories, done) if inputs else histories, context)
            fitted[step.key], seconds[step.key] = FittedStep(step.name, result, inputs), time.perf_counter() - start
    return seconds


class Fitter:
    """Fits each distinct representer once, however many pipelines use it, and scores the cases in `tested`."""

    def __init__(self, material: Material, held_out: Bools, tested: Ints, context: Context) -> None:
        self.material, self.tested, self.context = material, tested, context
        self._kept = ~held_out
        self._training = material.rows("trains", self._kept)
        if not len(self._training):
            raise DataError("A fold has no training case. Use more data, or fewer folds.")
        self._learners = np.flatnonzero(self._kept[material.learners["patient"].to_numpy()])
        self._steps: dict[str, FittedStep] = {}
        self._seconds: dict[str, float] = defaultdict(float)
        # Features of the last representation used, and of the steps that fed it, for each set of rows.
        self._features: dict[str, dict[int, Features]] = defaultdict(dict)

    def fit_representers(self, representations: Iterable[tuple[Step, ...]]) -> None:
        """Fit them all at once, so that the wide matrix of all timelines is made once and then let go."""
        if steps := [step for steps in representations for step in steps if step.key not in self._steps]:
            timelines = self.material.timelines.cut(self.material.learners[self._learners])
            self._seconds |= fit_steps(steps, timelines, self.context, self._steps)

    def fit(self, pipeline: Pipeline) -> FittedPipeline:
        features, labels = self._training_rows(pipeline)
        start, step = time.perf_counter(), pipeline.predictor
        with self.context.progress.task(f"Fitting {step.name}"):
            fitted, scores = self._with_held_out_scores(step, features, labels)
            own = ~labels.extra
            probabilities = getattr(step.plugin, "gives_probabilities", False)
            calibration = calibrate(scores[own], labels.values[own], labels.eligible[own], probabilities=probabilities)
        self._seconds[step.key] = time.perf_counter() - start
        return FittedPipeline(FittedStep(step.name, fitted, self._fitted(step.inputs)), calibration)

    def risks(self, pipeline: Pipeline, fitted: FittedPipeline) -> Floats:
        features = self._represent(pipeline, "tested", self.material.study.cases[self.tested])
        start = time.perf_counter()
        risks = fitted.risks_from(features)
        self._seconds[pipeline.predictor.key] += time.perf_counter() - start
        return risks

    def uncalibrated(self, pipeline: Pipeline) -> Floats:
        """Scores for the tested cases: enough to rank trials, at the cost of one fit."""
        fitted = pipeline.predictor.plugin.fit(*self._training_rows(pipeline), self.context)
        scores = fitted.predict(self._represent(pipeline, "tested", self.material.study.cases[self.tested]))
        return checked_scores(pipeline.predictor.name, scores, (len(self.tested), len(self.material.study.diseases)))

    def seconds(self, pipeline: Pipeline) -> tuple[float, float]:
        """What representing and predicting took. Shared work counts for each pipeline that uses it."""
        *representers, predictor = pipeline.predictor.walk()
        keys = {step.key for step in representers} | {f"transform {key_of(pipeline.representers)}"}
        return sum(self._seconds[key] for key in keys), self._seconds[predictor.key]

    def _fitted(self, steps: tuple[Step, ...]) -> tuple[FittedStep, ...]:
        return tuple(self._steps[step.key] for step in steps)

    def _represent(self, pipeline: Pipeline, name: str, cases: pl.DataFrame) -> Features:
        self.fit_representers([pipeline.representers])
        start, steps = time.perf_counter(), self._fitted(pipeline.representers)
        needed = {id(step) for last in steps for step in last.walk()}
        for done in self._features.values():
            for stale in done.keys() - needed:
                del done[stale]
        features = transform(steps, self.material.timelines.cut(cases), self._features[name])
        self._seconds[f"transform {key_of(pipeline.representers)}"] += time.perf_counter() - start
        return features

    def _training_rows(self, pipeline: Pipeline) -> tuple[Features, Labels]:
        material, study = self.material, self.material.study
        if not pipeline.learns_from_extras or material.learners_present is None:
            return self._represent(pipeline, "training", study.cases[self._training]), study.labels_of(self._training)
        rows = np.concatenate([self._training, self._affordable(study.cases, material.rows("extra", self._kept))])
        chosen = self._affordable(material.learners, self._learners)
        cases = pl.concat(
            [study.cases[rows].select("patient", "since", "cutoff"), material.learners[chosen]], how="diagonal"
        )
        labels, unlabelled = study.labels_of(rows), ((0, len(chosen)), (0, 0))
        return self._represent(pipeline, "extras", cases), evolve(
            labels,
            values=np.pad(labels.values, unlabelled),
            eligible=np.pad(labels.eligible, unlabelled),
            present=np.concatenate([labels.present, material.learners_present[chosen]]),
            patients=cases["patient"].to_numpy(),
            extra=np.pad(labels.extra, unlabelled[0], constant_values=True),
        )

    def _affordable(self, cases: pl.DataFrame, rows: Ints) -> Ints:
        """All these rows, or on large data a random sample of them."""
        order = self.context.rng("extras").permutation(rows)[:_MOST_EXTRA_ROWS]
        return np.sort(order[self.material.timelines.cut(cases[order]).sizes().cumsum() <= _MOST_EXTRA_EVENTS])

    def _with_held_out_scores(self, step: Step, features: Features, labels: Labels) -> tuple[Any, Floats]:
        """The fitted predictor, and scores for the training cases from models that did not see their patient."""
        predictor, context = step.plugin, self.context
        if isinstance(predictor, ScoresHeldOut):
            return predictor.fit_held_out(features, labels, context)
        scores = np.full(labels.values.shape, np.nan)
        folds = labels.inner_folds(_CALIBRATION_FOLDS, context.rng("calibration"))
        for fold in range(_CALIBRATION_FOLDS):
            inside, outside = np.flatnonzero(folds != fold), np.flatnonzero((folds == fold) & ~labels.extra)
            if len(outside) and not labels.extra[inside].all():
                found = step.plugin.fit(features.take(inside), labels.take(inside), context).predict(
                    features.take(outside)
                )
                scores[outside] = checked_scores(step.name, found, (len(outside), len(labels.diseases)))
        return step.plugin.fit(features, labels, context), scores
