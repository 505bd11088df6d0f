"""A saved model scored on other data, without refitting."""

import time

import numpy as np
from attrs import evolve

from ehrflow.config.settings import Settings
from ehrflow.engine.fold_run import FoldRun, Insight, look_inside
from ehrflow.engine.loading import InMemory, opened, with_source
from ehrflow.engine.parallel import running
from ehrflow.engine.study_data import StudyData
from ehrflow.models.model import Model
from ehrflow.models.prediction import AdaptedRecords, outcome_of
from ehrflow.studies.preparation import describe
from ehrflow.studies.results import StudyResult
from ehrflow.studies.runner import Output, pool
from ehrflow_core import OptionError, Progress

# What defines the outcome, and so carries over from the model's study unless the user sets it.
_INHERITED_OPTIONS = ("horizon-days", "gap-days")


def validate_model(
    model: Model, settings: Settings, data: InMemory, output: Output, progress: Progress | None
) -> StudyResult:
    settings, own = with_source(model.reading(settings, data), data), model.study_file
    if "grouping" in settings.given and settings.grouping != own["grouping"]:
        raise OptionError(f"This model predicts diseases under --grouping {own['grouping']}. Leave the option out.")
    columns = _columns(model, settings)
    output.check()
    with running(settings, progress) as context:
        with opened(settings, data, context) as records:
            adapted = AdaptedRecords.of(model, records, context)
        settings = _as_the_model(settings, model)
        diseases = model.diseases[columns]
        outcome = evolve(
            outcome_of(model), targets=tuple(diseases["disease"]), include_repeats=settings.include_repeats
        )
        study = settings.plugin(str(settings.eval)).design(adapted.labelled, outcome, context)
        study = evolve(study, diseases=diseases, patient_folds=np.minimum(study.patient_folds, 0))
        study_data = StudyData.of(records, adapted.timelines, study, extras=False)
        result = describe(
            "validate", settings.but(targets=outcome.targets), records, study, [], adapted.passed_over, context
        )
        if all(result.data[name] == model.training[name] for name in ("patients", "encounters", "events")):
            context.progress.notice(
                "The model seems to have been fitted on this very data, so these figures flatter it.", about="validity"
            )
        if model.training["synthetic"]:
            context.progress.notice("The model was fitted on synthetic data.", about="validity")

        start, pipeline = time.time(), evolve(model.pipeline, diseases=np.array(columns))
        risks = pipeline.risks(study_data.histories(study.scored))
        end = time.time()
        insight = look_inside(pipeline, study_data, study.scored, context) if output.explain else Insight()
        fold = FoldRun(risks, pipeline.calibration.thresholds[columns], (0, end - start), (start, end), insight)
        run = pool(own["rep"], own["pred"], [fold], result, settings, context)
        steps = [step.name for step in pipeline.predictor.walk()]
        result = evolve(
            result,
            runs=(run,),
            coverage=adapted.coverage,
            study_file=result.study_file | {name: own[name] for name in steps},
            plugins=result.plugins | {name: model.plugins[name] for name in steps},
        )
        return output.write(result, context)


def _columns(model: Model, settings: Settings) -> list[int]:
    if settings.targets:
        return list(dict.fromkeys(model.column_of(target, "--targets") for target in settings.targets))
    return list(range(len(model.diseases)))[: settings.top if "top" in settings.given else None]


def _as_the_model(settings: Settings, model: Model) -> Settings:
    """The model's own design, wherever the user has not asked for another."""
    own = model.study_file
    repeats = settings.include_repeats if "include-repeats" in settings.given else own["include-repeats"]
    settings = settings.but(
        rep=own["rep"],
        pred=own["pred"],
        pipelines=(),
        search=(),
        grouping=own["grouping"],
        include_repeats=repeats,
    )
    name = settings.eval or own["eval"]
    asked = settings.options.get(name, {})
    inherited = {option: value for option, value in own.get(name, {}).items() if option in _INHERITED_OPTIONS}
    return settings.but(
        {f"{name}.{option}": value for option, value in inherited.items() if option not in asked}, eval=name
    )
