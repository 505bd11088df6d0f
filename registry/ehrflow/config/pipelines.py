"""Pipelines as users write them, such as `counts+topics,sda(layers=2)/rf`, checked before any data is read."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

from attrs import frozen

from ehrflow.config.discovery import catalogue
from ehrflow.config.settings import Settings
from ehrflow_core import Form, OptionError

DEFAULT_REPRESENTER, DEFAULT_PREDICTOR = "timeline", "multitask"
FLOOR = "demographics/lr"
_MATRIX_MAKER, _COVARIATES = "counts", "covariates"
_FORMS = {Form.MATRIX: "a matrix", Form.NON_NEGATIVE: "non-negative features", Form.EVENT_VECTORS: "event vectors"}


@frozen(eq=False)
class Step:
    """A plugin, or what it fitted, fed by the joined columns of `inputs`, or by histories if there are none."""

    name: str
    plugin: Any
    inputs: tuple[Step, ...] = ()

    @property
    def key(self) -> str:
        """Equal for steps that compute the same."""
        return f"{self.name}{self.plugin!r}<{key_of(self.inputs)}>"

    def walk(self) -> Iterator[Step]:
        """Its inputs, theirs before them, and then itself."""
        for step in self.inputs:
            yield from step.walk()
        yield self


def key_of(steps: tuple[Step, ...]) -> str:
    return "+".join(step.key for step in steps)


@frozen(eq=False)
class Pipeline:
    rep: str
    pred: str
    predictor: Step

    @property
    def name(self) -> str:
        return f"{self.rep}/{self.pred}"

    @property
    def representers(self) -> tuple[Step, ...]:
        return self.predictor.inputs

    @property
    def learns_from_extras(self) -> bool:
        return Form.EXTRA_ROWS in needs_of(self.predictor.plugin)


def pipelines_of(settings: Settings) -> list[Pipeline]:
    """The pipelines that the settings names, or the default one."""
    if settings.pipelines and (settings.rep or settings.pred):
        raise OptionError("Give either --pipeline, or --rep and --pred, not both.")
    if settings.pipelines:
        return list(
            {pipeline.name: pipeline for pipeline in (parse(text, settings) for text in settings.pipelines)}.values()
        )
    pred = settings.pred or DEFAULT_PREDICTOR
    rep = settings.rep
    reused = [name for name in settings.options if hasattr(catalogue().find(name).target, "pretraining")]
    if rep is None and reused:
        # The default predictor keeps the study's own columns to fall back on. Another would drown in them.
        rep = "+".join([DEFAULT_REPRESENTER] * (pred == DEFAULT_PREDICTOR) + reused)
    if rep is None:
        able = _able_to_feed(needs_of(_step(pred, "predictor", settings).plugin))
        rep = DEFAULT_REPRESENTER if DEFAULT_REPRESENTER in able or not able else able[0]
    return [parse(f"{rep}/{pred}", settings)]


def parse(text: str, settings: Settings) -> Pipeline:
    halves = _split(text, "/")
    if len(halves) != 2:
        raise OptionError(f"--pipeline {text} must be a representer and a predictor with / between, such as counts/lr.")
    rep, pred = halves
    predictor = _step(pred, "predictor", settings)
    steps = parse_representers(rep, settings)
    if settings.covariates:
        if Form.EVENT_VECTORS in needs_of(predictor.plugin):
            raise OptionError(
                f"{predictor.name} reads event vectors alone, so it cannot use --covariates. Change --pred."
            )
        steps += (Step(_COVARIATES, settings.plugin(_COVARIATES, overrides={"columns": settings.covariates})),)
    return Pipeline(rep, pred, _fed(predictor, steps))


def parse_representers(text: str, settings: Settings) -> tuple[Step, ...]:
    steps: tuple[Step, ...] = ()
    for stage in _split(text, ","):
        parts = [_step(part, "representer", settings) for part in _split(stage, "+")]
        steps = tuple(_representer(part, steps, settings) for part in parts)
    return steps


def _split(text: str, separator: str) -> list[str]:
    """Split wherever the separator is outside brackets."""
    return [part.strip() for part in re.split(re.escape(separator) + r"(?![^()]*\))", text)]


def _step(text: str, role: str, settings: Settings) -> Step:
    name, _, inside = text.partition("(")
    try:
        overrides = dict(pair.split("=", 1) for pair in shlex.split(inside.removesuffix(")")))
    except ValueError:
        raise OptionError(f"Cannot read the options in {text}. Write them like sda(layers=2 units=100).") from None
    return Step(name.strip(), settings.plugin(name.strip(), role, overrides))


def _representer(step: Step, inputs: tuple[Step, ...], settings: Settings) -> Step:
    if Form.HISTORIES not in needs_of(step.plugin, Form.HISTORIES):
        return _fed(step, inputs or (_step(_MATRIX_MAKER, "representer", settings),))
    if inputs:
        before = "+".join(source.name for source in inputs)
        raise OptionError(
            f"{step.name} reads histories, so it cannot follow {before}. Join them: {before}+{step.name}."
        )
    return step


def _fed(step: Step, inputs: tuple[Step, ...]) -> Step:
    needs = needs_of(step.plugin)
    forms = [gives_of(source.plugin) for source in inputs]
    given = Form.MATRIX | Form.EXTRA_ROWS
    if all(Form.NON_NEGATIVE in form for form in forms):
        given |= Form.NON_NEGATIVE
    if any(Form.EVENT_VECTORS in form for form in forms):
        given |= Form.EVENT_VECTORS
    if missing := needs & ~given:
        source = "+".join(source.name for source in inputs)
        joiner = "/" if catalogue().find(step.name).role == "predictor" else ","
        working = [f"{name}{joiner}{step.name}" for name in _able_to_feed(needs)]
        working += [f"{source}/{p.name}" for p in catalogue().of_role("predictor") if needs_of(p.target) in given]
        wanted = " and ".join(_FORMS.get(form, "histories") for form in missing)
        raise OptionError(
            f"{step.name} needs {wanted}, which {source} does not give. These work: {', '.join(working)}."
        )
    return Step(step.name, step.plugin, inputs)


def _able_to_feed(needs: Form) -> list[str]:
    representers = catalogue().of_role("representer")
    return [plugin.name for plugin in representers if needs in gives_of(plugin.target) | Form.EXTRA_ROWS]


def needs_of(plugin: Any, default: Form = Form.MATRIX) -> Form:
    needs: Form = getattr(plugin, "needs", default)
    return needs


def gives_of(plugin: Any) -> Form:
    return Form.MATRIX | getattr(plugin, "gives", Form.MATRIX)
