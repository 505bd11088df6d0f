"""A fitted pipeline: histories in, risks out."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from attrs import frozen

from ehrflow.config.pipelines import Step
from ehrflow_core import Features, Floats, Histories, Ints, ModelError
from ehrflow_core.metrics import Calibration

# Scoring goes in batches of at most this many cases, so that its memory does not grow with patients x features.
_CASES_A_BATCH = 8192


def transform(steps: tuple[Step, ...], histories: Histories, done: dict[int, Features] | None = None) -> Features:
    """The steps' columns side by side. `done` keeps each step's features for these histories, by its `id`."""
    done = {} if done is None else done
    for step in steps:
        if id(step) not in done:
            features = step.plugin.transform(transform(step.inputs, histories, done) if step.inputs else histories)
            if not isinstance(features, Features) or len(features) != len(histories):
                raise ModelError(f"{step.name} must give `Features` with one row a case. Tell its author.")
            done[id(step)] = features
    parts = [done[id(step)] for step in steps]
    return parts[0] if len(parts) == 1 else Features.join(parts)


def batches(histories: Histories) -> Iterator[Histories]:
    return histories.batches(events=1_000_000, cases=_CASES_A_BATCH)


def checked_scores(name: str, scores: Any, shape: tuple[int, int]) -> Floats:
    scores = np.asarray(scores)
    if scores.shape != shape or not np.isfinite(scores).all():
        raise ModelError(f"{name} must give a finite score for each case and disease. Tell its author.")
    return scores  # type: ignore[no-any-return]


def rising(risks: Floats, horizons: int) -> Floats:
    """A risk cannot fall as the horizon grows. Sorting never adds error (Chernozhukov and others, 2009)."""
    by_outcome = risks.reshape(len(risks), risks.shape[1] // horizons, horizons)
    return np.sort(by_outcome).reshape(risks.shape) if horizons > 1 else risks


@frozen(eq=False)
class FittedPipeline:
    predictor: Step
    calibration: Calibration
    horizons: int = 1  # columns for each outcome
    columns: Ints | None = None  # which to give risks for, if not all

    @property
    def parts(self) -> list[Any]:
        """The plugins' fitted objects."""
        return [step.plugin for step in self.predictor.walk()]

    def features(self, histories: Histories) -> Features:
        return transform(self.predictor.inputs, histories)

    def risks_from(self, features: Features) -> Floats:
        shape = (len(features), len(self.calibration.slopes))
        scores = checked_scores(self.predictor.name, self.predictor.plugin.predict(features), shape)
        risks = rising(self.calibration.risks(scores), self.horizons)
        return risks if self.columns is None else risks[:, self.columns]

    def risks(self, histories: Histories) -> Floats:
        return np.concatenate([self.risks_from(self.features(batch)) for batch in batches(histories)])
