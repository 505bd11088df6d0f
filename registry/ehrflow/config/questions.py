"""From settings to a `Question`, and to the evaluator that answers it."""

from typing import Any

from ehrflow.config.discovery import catalogue
from ehrflow.config.settings import Settings
from ehrflow_core import OptionError, Question
from ehrflow_core.questions import Moment, read_horizons, read_outcomes, read_rule

_FLAGS = {"labels": "the given labels"}


def question_of(settings: Settings) -> Question:
    """Every rule is read now, so that a wrong one is refused before any data is."""
    kinds = {plugin.name: settings.plugin(plugin.name) for plugin in catalogue().of_role("outcome")}
    usual = Question().outcomes
    chosen = not settings.outcome or bool(settings.targets) or "top" in settings.given
    question = Question(
        outcomes=tuple(dict.fromkeys([*settings.outcome, *usual * chosen])),
        cohort=settings.cohort,
        at=settings.at,
        horizons=settings.horizons,
        test_from=settings.test_from,
        test_by=settings.test_by,
        include_repeats=settings.include_repeats,
        kinds=kinds,
        grouping=settings.grouping,
        top=settings.top,
        targets=settings.targets,
    )
    read_outcomes(question.outcomes, kinds)
    read_horizons(question.horizons)
    for text in question.cohort:
        read_rule(text, kinds, "--cohort", cohort=True)
    if question.at is not None:
        Moment.read(question.at, kinds)
        if has_cases(settings):
            raise OptionError("--cases brings its own cutoffs. Leave out --at.")
    return question


def has_cases(settings: Settings) -> bool:
    return settings.cases is not None or settings.case_frame is not None


def with_evaluator(settings: Settings, *, labels: bool) -> Settings:
    """With the evaluator settled: the one named, or whose options are given, or the default for the question."""
    given = {
        "labels": labels,
        "outcome": settings.outcome,
        "cohort": settings.cohort,
        "at": settings.at,
        "horizon": settings.horizons,
        "cases": has_cases(settings),
        "test-from": settings.test_from,
        "test-by": settings.test_by,
    }
    parts = [part for part, value in given.items() if value]
    evaluators = {plugin.name: plugin.target for plugin in catalogue().of_role("evaluator")}
    named = [settings.eval] if settings.eval else [name for name in evaluators if name in settings.options]
    if len(named) > 1:
        raise OptionError(f"Options are given for the designs {' and '.join(named)}. Choose one with --eval.")
    defaults = (
        name for part in (*parts, "") for name, kind in evaluators.items() if part in _declared(kind, "default_for")
    )
    name = named[0] if named else next(defaults)
    for part in parts:
        if part not in _declared(evaluators[name], "takes"):
            able = [other for other, kind in evaluators.items() if set(parts) <= set(_declared(kind, "takes"))]
            remedy = f"Use --eval {' or '.join(able)}" if able else "Leave it out"
            beside = " beside the given labels" * (labels and part != "labels")
            raise OptionError(f"The design {name} cannot use {_FLAGS.get(part, f'--{part}')}{beside}. {remedy}.")
    return settings.but(eval=name)


def _declared(evaluator: Any, name: str) -> tuple[str, ...]:
    return tuple(getattr(evaluator, name, ()))
