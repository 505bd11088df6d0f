"""A saved model scored on other data, without refitting."""

import time

import numpy as np
from attrs import evolve

from ehrflow.config.questions import with_evaluator
from ehrflow.config.settings import Settings
from ehrflow.engine.fold_run import FoldRun, Insight, look_inside
from ehrflow.engine.loading import InMemory, opened, with_given_cases, with_source
from ehrflow.engine.parallel import running
from ehrflow.engine.study_data import StudyData
from ehrflow.models.model import Model
from ehrflow.models.question import ask_again, columns_for
from ehrflow.models.vocabulary import AdaptedRecords
from ehrflow.studies.preparation import check_columns, describe, design
from ehrflow.studies.results import StudyResult
from ehrflow.studies.reuse import Reuse, without_leaks
from ehrflow.studies.runner import Output, pool
from ehrflow_core import Context, DataError, OptionError, Progress, Question
from ehrflow_core.questions import GIVEN

SIZES = ("patients", "encounters", "events")  # by which a data set is recognised


def validate_model(
    model: Model, settings: Settings, data: InMemory, output: Output, progress: Progress | None
) -> StudyResult:
    settings, question = ask_again(model, settings, data)
    output.check()
    with running(settings, progress) as context:
        return output.write(validation_on(model, settings, question, data, context, explain=output.explain)[0], context)


def validation_on(
    model: Model,
    settings: Settings,
    question: Question,
    data: InMemory,
    context: Context,
    *,
    explain: bool,
    whole: bool = False,
) -> tuple[StudyResult, Settings]:
    """With the settings that the data completed. `whole` refuses data that lacks a kind of event."""
    settings, own = with_source(settings, data), model.study_file
    with opened(settings, data, context, model.coding) as records:
        records, question = with_given_cases(records, settings, question, context)
        adapted = AdaptedRecords.of(model, records, context, as_a_whole=True)
    if (model.moment == GIVEN or model.given_labels) and question.cases is None and records.labels is None:
        raise OptionError("This model was fitted on given cases. Name this data's with --cases FILE.")
    settings = with_evaluator(settings, labels=records.labels is not None)
    study = design(settings, adapted.labelled, question, context)
    reuses = Reuse.among(model.pipeline.predictor.walk(), settings)
    study, reused = without_leaks(study, records, reuses, context), [reuse.name for reuse in reuses]
    columns = columns_for(model, study.diseases["disease"].to_list(), study.horizons)
    study = evolve(
        study, diseases=model.columns[columns].drop("horizon"), patient_folds=np.minimum(study.patient_folds, 0)
    )
    check_columns(records, study, model.pipeline.parts, context)
    if adapted.lacks and whole:
        raise DataError(f"{adapted.lacks} Add them, or fit a model without them.")
    if adapted.lacks:
        context.progress.notice(adapted.lacks, about="validity")
    study_data = StudyData.of(records, adapted.timelines, study, extras=False)
    result = describe(
        "validate", settings.but(targets=question.targets), records, study, reused, adapted.passed_over, context
    )
    for done, seen in (("fitted", model.training), ("recalibrated", model.training.get("recalibration"))):
        if seen and all(result.data[name] == seen[name] for name in SIZES):
            flattered = f"The model seems to have been {done} on this very data, so these figures flatter it."
            context.progress.notice(flattered, about="validity")
    if model.training["synthetic"]:
        context.progress.notice("The model was fitted on synthetic data.", about="validity")

    start, pipeline = time.time(), evolve(model.pipeline, columns=np.array(columns))
    risks = pipeline.risks(study_data.histories(study.scored))
    end = time.time()
    insight = look_inside(pipeline, study_data, study.scored, context) if explain else Insight()
    fold = FoldRun(risks, pipeline.calibration.thresholds[columns], (0, end - start), (start, end), insight)
    run = pool(own["rep"], own["pred"], [fold], result, settings, context)
    steps = [step.name for step in pipeline.predictor.walk()]
    stated = {reuse.name: own[reuse.name] | {"other-patients": reuse.other_patients} for reuse in reuses}
    result = evolve(
        result,
        runs=(run,),
        coverage=adapted.coverage,
        study_file=result.study_file | {name: own[name] for name in steps} | stated,
        plugins=result.plugins | {name: model.plugins[name] for name in steps},
    )
    return result, settings
