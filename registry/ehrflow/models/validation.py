"""A saved model scored on other data, without refitting."""

import time

import numpy as np
from attrs import evolve

from ehrflow.config.settings import Request
from ehrflow.engine.fitting import Material
from ehrflow.engine.folds import FoldRun, Insight, look_inside
from ehrflow.engine.loading import InMemory, opened, with_source
from ehrflow.engine.parallel import running
from ehrflow.models.model import Trained
from ehrflow.models.prediction import Met, disease_number, outcome_of
from ehrflow.studies.preparation import describe
from ehrflow.studies.results import StudyResult
from ehrflow.studies.runner import Output
from ehrflow_core import OptionError, Progress

# What defines the outcome, and so carries over from the model's study unless the user sets it.
_INHERITED_OPTIONS = ("horizon-days", "gap-days")


def validate_model(
    model: Trained, request: Request, data: InMemory, output: Output, progress: Progress | None
) -> StudyResult:
    request, settings = with_source(request, data), model.study_file
    if "grouping" in request.given and request.settings.grouping != settings["grouping"]:
        raise OptionError(
            f"This model predicts diseases under --grouping {settings['grouping']}. Leave the option out."
        )
    columns = _columns(model, request)
    output.check()
    with running(request.settings, progress) as context:
        with opened(request, data, context) as records:
            met = Met.of(model, records, context)
        request = _as_the_model(request, model)
        diseases = model.diseases[columns]
        outcome = evolve(
            outcome_of(model), targets=tuple(diseases["disease"]), include_repeats=request.settings.include_repeats
        )
        study = request.plugin(str(request.settings.eval)).design(met.labelled, outcome, context)
        study = evolve(study, diseases=diseases, patient_folds=np.minimum(study.patient_folds, 0))
        material = Material.of(records, met.timelines, study, extras=False)
        prepared = describe(request.but(targets=outcome.targets), records, material, [], met.passed_over, context)
        if all(prepared.data[name] == model.training[name] for name in ("patients", "encounters", "events")):
            context.progress.notice(
                "The model seems to have been fitted on this very data, so these figures flatter it."
            )
        if model.training["synthetic"]:
            context.progress.notice("The model was fitted on synthetic data.")

        start, pipeline = time.time(), evolve(model.pipeline, diseases=np.array(columns))
        risks = pipeline.risks(material.histories(study.scored))
        end = time.time()
        insight = look_inside(pipeline, material, study.scored, context) if output.explain else Insight()
        fold = FoldRun(risks, pipeline.calibration.thresholds[columns], (0, end - start), (start, end), insight)
        run = prepared.score(settings["rep"], settings["pred"], [fold], context)
        result = prepared.result("validate", [run], context, coverage=met.coverage)
        steps = [step.name for step in pipeline.predictor.walk()]
        result = evolve(
            result,
            study_file=result.study_file | {name: settings[name] for name in steps},
            plugins=result.plugins | {name: model.plugins[name] for name in steps},
        )
        return output.write(result, context)


def _columns(model: Trained, request: Request) -> list[int]:
    if request.settings.targets:
        return list(dict.fromkeys(disease_number(model, target, "--targets") for target in request.settings.targets))
    return list(range(len(model.diseases)))[: request.settings.top if "top" in request.given else None]


def _as_the_model(request: Request, model: Trained) -> Request:
    """The model's own design, wherever the user has not asked for another."""
    settings = model.study_file
    repeats = request.settings.include_repeats if "include-repeats" in request.given else settings["include-repeats"]
    request = request.but(
        rep=settings["rep"],
        pred=settings["pred"],
        pipelines=(),
        search=(),
        grouping=settings["grouping"],
        include_repeats=repeats,
    )
    name = request.settings.eval or settings["eval"]
    own = request.options.get(name, {})
    inherited = {option: value for option, value in settings.get(name, {}).items() if option in _INHERITED_OPTIONS}
    return request.but(
        {f"{name}.{option}": value for option, value in inherited.items() if option not in own}, eval=name
    )
