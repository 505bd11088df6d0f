"""Fitting pipelines on the patients outside one fold. All that is learned, calibration too, is learned here."""

import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from attrs import evolve

from ehrflow.config.pipelines import Pipeline, Step, gives_of, key_of
from ehrflow.engine.fitted import FittedPipeline, checked_scores, transform
from ehrflow.engine.study_data import StudyData
from ehrflow_core import (
    Bools,
    Context,
    DataError,
    Features,
    Floats,
    Form,
    Histories,
    Ints,
    Labels,
    ScoresHeldOut,
)
from ehrflow_core.metrics import calibrate, calibrate_censored
from ehrflow_core.questions import IsPretrained

_CALIBRATION_FOLDS = 3
# Extra rows of each kind are limited to this, or to the size of the study's own cases if that is more.
_MOST_EXTRA_ROWS, _MOST_EXTRA_EVENTS = 200_000, 20_000_000


def fit_steps(
    steps: Iterable[Step], histories: Histories, context: Context, fitted: dict[str, Step]
) -> dict[str, float]:
    """Add to `fitted` each representer that it lacks, after those that feed it. Returns the seconds that each took."""
    seconds, done = {}, dict[int, Features]()
    for step in (step for last in steps for step in last.walk()):
        if step.key not in fitted:
            start, inputs = time.perf_counter(), tuple(fitted[source.key] for source in step.inputs)
            with context.progress.task(f"Fitting {step.name}"):
                result = step.plugin.fit(transform(inputs, histories, done) if inputs else histories, context)
            fitted[step.key], seconds[step.key] = Step(step.name, result, inputs), time.perf_counter() - start
    return seconds


class Fold:
    """One split of the patients. It fits each distinct representer once, and scores the cases in `tested`."""

    def __init__(self, study_data: StudyData, held_out: Bools, tested: Ints, context: Context) -> None:
        self.study_data, self.tested, self.context = study_data, tested, context
        self._kept = ~held_out
        self._training = study_data.rows("trains", self._kept)
        if not len(self._training):
            raise DataError("A fold has no training case. Use more data, or fewer folds.")
        self._whole = np.flatnonzero(self._kept[study_data.whole["patient"].to_numpy()])
        self._steps: dict[str, Step] = {}
        self._seconds: dict[str, float] = defaultdict(float)
        # Features of the last representation used, and of the steps that fed it, for each set of rows.
        self._features: dict[str, dict[int, Features]] = defaultdict(dict)

    def fit_representers(self, representations: Iterable[tuple[Step, ...]]) -> None:
        """Fit them all at once, so that the wide matrix of all timelines is made once and then let go."""
        if steps := [step for steps in representations for step in steps if step.key not in self._steps]:
            timelines = self.study_data.timelines.cut(self.study_data.whole[self._whole])
            self._seconds |= fit_steps(steps, timelines, self.context, self._steps)

    def fit(self, pipeline: Pipeline) -> FittedPipeline:
        features, labels = self._training_rows(pipeline)
        start, step = time.perf_counter(), pipeline.predictor
        with self.context.progress.task(f"Fitting {step.name}"):
            fitted, scores = self._with_held_out_scores(step, features, labels)
            own = ~labels.extra
            probabilities = Form.PROBABILITIES in gives_of(step.plugin)
            if labels.follow_up:
                scores = self._with_censored_scored(fitted, scores[own], features, labels, rows := np.flatnonzero(own))
                follow_up = labels.follow_up.take(rows)
                calibration = calibrate_censored(scores, labels.values[own], follow_up, probabilities=probabilities)
            else:
                calibration = calibrate(
                    scores[own], labels.values[own], labels.eligible[own], probabilities=probabilities
                )
        self._seconds[step.key] = time.perf_counter() - start
        return FittedPipeline(
            Step(step.name, fitted, self._fitted(step.inputs)), calibration, len(set(self.study_data.study.horizons))
        )

    def _with_censored_scored(
        self, fitted: Any, scores: Floats, features: Features, labels: Labels, rows: Ints
    ) -> Floats:
        """A predictor may give no held-out score to a pair with no label. Its final model has not seen that label."""
        eligible, scored = labels.eligible[rows], np.isfinite(scores)
        censored = ~eligible & ~labels.present[rows]
        shares = [(scored & kind).sum(axis=0) / np.maximum(kind.sum(axis=0), 1) for kind in (eligible, censored)]
        if not (lacking := censored.any(axis=0) & (shares[1] < shares[0] / 2)).any():
            return scores
        drawn = self.context.rng("censored").random((len(rows), 1)) < shares[0]
        return np.where(censored & lacking, np.where(drawn, fitted.predict(features.take(rows)), np.nan), scores)

    def risks(self, pipeline: Pipeline, fitted: FittedPipeline) -> Floats:
        features = self._represent(pipeline, "tested", self.study_data.study.cases[self.tested])
        start = time.perf_counter()
        risks = fitted.risks_from(features)
        self._seconds[pipeline.predictor.key] += time.perf_counter() - start
        return risks

    def uncalibrated(self, pipeline: Pipeline) -> Floats:
        """Scores for the tested cases: enough to rank trials, at the cost of one fit."""
        fitted = pipeline.predictor.plugin.fit(*self._training_rows(pipeline), self.context)
        scores = fitted.predict(self._represent(pipeline, "tested", self.study_data.study.cases[self.tested]))
        return checked_scores(pipeline.predictor.name, scores, (len(self.tested), len(self.study_data.study.diseases)))

    def seconds(self, pipeline: Pipeline) -> tuple[float, float]:
        """What representing and predicting took. Shared work counts for each pipeline that uses it."""
        *representers, predictor = pipeline.predictor.walk()
        keys = {step.key for step in representers} | {f"transform {key_of(pipeline.representers)}"}
        return sum(self._seconds[key] for key in keys), self._seconds[predictor.key]

    def _fitted(self, steps: tuple[Step, ...]) -> tuple[Step, ...]:
        return tuple(self._steps[step.key] for step in steps)

    def _represent(self, pipeline: Pipeline, name: str, cases: pl.DataFrame) -> Features:
        self.fit_representers([pipeline.representers])
        start, steps = time.perf_counter(), self._fitted(pipeline.representers)
        needed = {id(step) for last in steps for step in last.walk()}
        for done in self._features.values():
            for stale in done.keys() - needed:
                del done[stale]
        features = transform(steps, self.study_data.timelines.cut(cases), self._features[name])
        self._seconds[f"transform {key_of(pipeline.representers)}"] += time.perf_counter() - start
        return features

    def _labels(self, pipeline: Pipeline, rows: Ints) -> Labels:
        """A case whose future a pretrained representer saw still teaches, and neither calibrates nor blends."""
        labels, foreseen = self.study_data.study.labels_of(rows), self.study_data.foreseen
        if foreseen is None or not any(isinstance(step.plugin, IsPretrained) for step in pipeline.predictor.walk()):
            return labels
        return evolve(labels, extra=labels.extra | foreseen[rows], foreseen=foreseen[rows])

    def _training_rows(self, pipeline: Pipeline) -> tuple[Features, Labels]:
        study_data, study = self.study_data, self.study_data.study
        if not pipeline.learns_from_extras or study_data.whole_present is None:
            features = self._represent(pipeline, "training", study.cases[self._training])
            return features, self._labels(pipeline, self._training)
        rows = np.concatenate([self._training, self._affordable(study.cases, study_data.rows("extra", self._kept))])
        chosen = self._affordable(study_data.whole, self._beyond(study.cases[rows]))
        cases = pl.concat(
            [study.cases[rows].select("patient", "since", "cutoff"), study_data.whole[chosen]], how="diagonal"
        )
        labels, unlabelled = self._labels(pipeline, rows), ((0, len(chosen)), (0, 0))
        if (follow_up := labels.follow_up) and labels.weights is not None:
            days, cause = (
                np.pad(follow_up.days, unlabelled, constant_values=np.nan),
                np.pad(follow_up.cause, unlabelled),
            )
            labels = evolve(
                labels, weights=np.pad(labels.weights, unlabelled), follow_up=evolve(follow_up, days=days, cause=cause)
            )
        return self._represent(pipeline, "extras", cases), evolve(
            labels,
            values=np.pad(labels.values, unlabelled),
            eligible=np.pad(labels.eligible, unlabelled),
            present=np.concatenate([labels.present, study_data.whole_present[chosen]]),
            patients=cases["patient"].to_numpy(),
            extra=np.pad(labels.extra, unlabelled[0], constant_values=True),
            foreseen=None if labels.foreseen is None else np.pad(labels.foreseen, unlabelled[0]),
        )

    def _beyond(self, cases: pl.DataFrame) -> Ints:
        """The rows of the whole timelines that hold more events than any of these cases."""
        timelines, whole = self.study_data.timelines, self.study_data.whole[self._whole]
        held = np.full(len(timelines.patients), -1)
        np.maximum.at(held, cases["patient"].to_numpy(), timelines.cut(cases).sizes())
        return self._whole.compress(timelines.cut(whole).sizes() > held[whole["patient"].to_numpy()])

    def _affordable(self, cases: pl.DataFrame, rows: Ints) -> Ints:
        """All these rows, or on large data a random sample of them."""
        order = self.context.rng("extras").permutation(rows)[: max(_MOST_EXTRA_ROWS, len(self._training))]
        most_events = max(_MOST_EXTRA_EVENTS, int(self.study_data.histories(self._training).sizes().sum()))
        return np.sort(order[self.study_data.timelines.cut(cases[order]).sizes().cumsum() <= most_events])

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
