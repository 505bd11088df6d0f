"""A saved model's risks fitted to another hospital. Its order of patients stays as it is."""

from pathlib import Path
from typing import Any

import numpy as np
from attrs import evolve, frozen

from ehrflow.config.settings import Settings
from ehrflow.engine.fitted import rising
from ehrflow.engine.fold_run import FoldRun, Insight
from ehrflow.engine.loading import InMemory
from ehrflow.engine.parallel import notices_of, running
from ehrflow.models.model import Model
from ehrflow.models.question import ask_again
from ehrflow.models.storage import FILES, save_model
from ehrflow.models.validation import SIZES, validation_on
from ehrflow.studies.results import StudyResult
from ehrflow.studies.runner import pool
from ehrflow_core import LEAST_PATIENTS, Context, DataError, DiseaseResult, Floats, Ints, OptionError, Progress, Study
from ehrflow_core.metrics import Calibration, recalibration
from ehrflow_core.outputs import check_folder
from ehrflow_core.questions import shuffle_patients

FOLDS = 5
LEAST_EVENTS = 30


@frozen(eq=False)
class Recalibrated:
    model: Model
    before: StudyResult
    after: StudyResult  # each patient by curves that were fitted without them


def recalibrate_model(
    model: Model, settings: Settings, data: InMemory, out: Path | None, overwrite: bool, progress: Progress | None
) -> Recalibrated:
    settings, question = ask_again(model, settings, data)
    if out is not None:
        check_folder(out, overwrite=overwrite, owned=FILES)
    with running(settings, progress) as context:
        before, settings = validation_on(model, settings, question, data, context, explain=False, whole=True)
        study, risks = before.study, before.best.scores.risks
        if study.diseases["disease"].to_list() != model.columns["disease"].to_list():
            raise OptionError("recalibrate fits every outcome and horizon. Leave out --targets, --top and --horizon.")
        ill = study.cases["patient"].gather(study.scored[study.labels[study.scored].any(axis=1)]).n_unique()
        if ill < LEAST_EVENTS:
            raise DataError(
                f"Only {ill} patient(s) here had an outcome, and recalibrating takes {LEAST_EVENTS}: with fewer, "
                "it would fit chance. Use more patients, or a longer period."
            )
        with context.progress.task("Recalibrating"):
            after = _held_aside(model, before, settings, context)
            curves = model.pipeline.calibration.followed_by(_curves(study, risks, study.scored))
        pairs = zip(before.best.results.by_disease, after.best.results.by_disease, strict=True)
        record = {name: before.data[name] for name in (*SIZES, "synthetic")}
        training = model.training | {
            "synthetic": model.training["synthetic"] or record["synthetic"],
            "recalibration": record | {"outcomes": [_checked(*pair) for pair in pairs]},
        }
        fitted = evolve(model, pipeline=evolve(model.pipeline, calibration=curves), training=training)
        after = evolve(after, notices=notices_of(context))
    if out is not None:
        save_model(fitted, out, overwrite=overwrite)
    return Recalibrated(fitted, before, after)


def _curves(study: Study, risks: Floats, rows: Ints) -> Calibration:
    follow_up = study.follow_up and study.follow_up.take(rows)
    return recalibration(risks, study.labels[rows], study.eligible[rows], follow_up)


def _held_aside(model: Model, before: StudyResult, settings: Settings, context: Context) -> StudyResult:
    study, run = before.study, before.best
    patients = np.unique(study.cases["patient"].to_numpy()[study.scored])
    patient_folds = study.patient_folds.copy()
    patient_folds[shuffle_patients(before.patient_ids, patients, context.seed)] = np.arange(len(patients)) % FOLDS
    study = evolve(study, patient_folds=patient_folds)
    scored, folds = study.scored, []
    for fold in range(FOLDS):
        aside = study.case_folds[scored] == fold
        curves = _curves(study, run.scores.risks[~aside], scored[~aside])
        risks = rising(curves.risks(run.scores.risks[aside]), model.pipeline.horizons)
        folds.append(FoldRun(risks, curves.thresholds, (0, 0), (0, 0), Insight()))
    after = evolve(before, command="recalibrate", study=study)
    return evolve(after, runs=(pool(run.rep, run.pred, folds, after, settings, context),))


def _checked(before: DiseaseResult, after: DiseaseResult) -> dict[str, Any]:
    """For the card, which gives no figure that rests on a few patients."""
    verdict = after.calibration
    enough = verdict is not None and min(verdict.everyone.positives, verdict.everyone.negatives) >= LEAST_PATIENTS
    figures = {"before": before.expected_over_observed, "after": after.expected_over_observed, "auc": after.auc}
    rounded = {name: round(value, 2) if enough and value is not None else None for name, value in figures.items()}
    return rounded | {"risks": verdict.verdict if verdict and enough else "unclear"}
