"""A saved model asks its own question of new data, and reads that data as it read its own."""

from pathlib import Path
from typing import Any

from attrs import evolve

from ehrflow.config.discovery import catalogue
from ehrflow.config.options import members, options_of, resolved
from ehrflow.config.questions import has_cases, question_of
from ehrflow.config.settings import SETTINGS, Settings
from ehrflow.engine.loading import InMemory
from ehrflow.models.model import Model
from ehrflow_core import OptionError, Question
from ehrflow_core.questions import read_horizons, read_outcomes

_FIXED = ("eval", "grouping", "include-repeats", "outcome", "cohort", "at", "covariates")


def ask_again(model: Model, settings: Settings, data: InMemory) -> tuple[Settings, Question]:
    """The model's settings and question. The user may pick among its outcomes and horizons, and change nothing."""
    own, given = model.study_file, resolved(settings)
    for name in _FIXED:
        if name in settings.given and given[name] != own.get(name, SETTINGS[name].default):
            raise _another_question(name, own.get(name))
    fixed = {SETTINGS[name].field.name: SETTINGS[name].read(own[name], name) for name in _FIXED if name in own}
    if has_cases(settings):
        fixed["at"] = None
    horizons = tuple(own.get("horizons", ()))
    if settings.horizons:
        asked = read_horizons(settings.horizons)
        if asked != read_horizons(horizons) and not (asked and set(asked) <= set(model.horizons)):
            raise _another_question("horizon", horizons)
        horizons = settings.horizons if horizons else ()
    for name in (plugin.name for plugin in catalogue().of_role("evaluator") if plugin.name != own["eval"]):
        if name in settings.options:
            raise _another_question("eval", own["eval"])
    rules = [plugin.name for plugin in catalogue().of_role("outcome") if plugin.name in own]
    for name in (own["eval"], *rules):
        settings = _with_own_options(model, settings, name, fixed=True)
    settings = _reading(model, settings, data).but(
        **fixed, horizons=horizons, rep=own["rep"], pred=own["pred"], pipelines=(), search=()
    )
    return settings, _narrowed(model, settings)


def _another_question(flag: str, value: Any) -> OptionError:
    stated = " ".join(map(str, value)) if isinstance(value, list | tuple) else value
    has = f"--{flag} {stated}" if stated else f"no --{flag}"
    remedy = "Leave the option out" + ", and give other cutoffs with --cases" * (flag == "at")
    return OptionError(f"This model was fitted with {has}, and another would change its question. {remedy}.")


def _with_own_options(model: Model, settings: Settings, name: str, *, fixed: bool, paths: bool = True) -> Settings:
    """With the options that the model gave this plugin, except those that were about that one run."""
    if name not in catalogue().plugins:
        return settings
    options, own, carried = options_of(catalogue().find(name).target), model.study_file.get(name, {}), {}
    given = resolved(settings.plugin(name))
    for key, value in own.items():
        if key not in options or options[key].field.metadata.get("per_run"):
            continue
        if key in settings.options.get(name, {}):
            if fixed and given[key] != value:
                raise _another_question(f"{name}.{key}", value)
        elif value != given[key] and (Path not in members(options[key].type) or (paths and Path(value).exists())):
            carried[f"{name}.{key}"] = value
    return settings.but(carried)


def _reading(model: Model, settings: Settings, data: InMemory) -> Settings:
    """Data of no stated source is taken to be laid out as the model's own was, with the same mapping file."""
    own = model.study_file
    source = settings.source or (own.get("source") if data is None else None)
    if source is not None and source == own.get("source"):
        settings = _with_own_options(model, settings, source, fixed=False, paths=settings.source is None)
    if "code-map" not in settings.given and Path(own.get("code-map", "")).is_file():
        settings = settings.but(code_map=Path(own["code-map"]))
    return settings.but(source=source, keep_drug_spellings=own["keep-drug-spellings"])


def _narrowed(model: Model, settings: Settings) -> Question:
    diseases = model.outcomes["disease"].to_list()
    if settings.targets:
        diseases = list(dict.fromkeys(model.outcome_called(target, "--targets") for target in settings.targets))
    elif "top" in settings.given:
        diseases = diseases[: settings.top]
    question = question_of(evolve(settings, targets=(), given=settings.given - {"top"}))
    names = {text: next(iter(read_outcomes([text], question.kinds))) for text in question.outcomes}
    # What no rule is named after was chosen by a rule of several outcomes, or was a given label.
    targets = tuple(disease for disease in diseases if disease not in names.values())
    choosers = [text for text, name in names.items() if name not in model.outcomes["disease"]] or Question().outcomes
    outcomes = (*(text for text, name in names.items() if name in diseases), *(choosers if targets else ()))
    return evolve(question, outcomes=outcomes, targets=targets, external=True)


def columns_for(model: Model, diseases: list[str], horizons: list[float | None]) -> list[int]:
    """Where the model has each of these outcomes at its horizon."""
    places = {pair: column for column, pair in enumerate(model.columns.select("disease", "horizon").rows())}
    return [
        places[disease, horizon if model.horizons else None]
        for disease, horizon in zip(diseases, horizons, strict=True)
    ]
