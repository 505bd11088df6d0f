"""Giving a command its flags: those of `Settings`, derived from its fields, and any plugin's."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ehrflow.config.discovery import suggest
from ehrflow.config.inputs import inputs_of
from ehrflow.config.settings import SETTINGS, Settings
from ehrflow_core import OptionError
from ehrflow_core.outputs import claim

_REPEATED = {
    "pipelines": "--pipeline",
    "search": "--search",
    "outcome": "--outcome",
    "cohort": "--cohort",
    "horizons": "--horizon",
    "threshold": "--threshold",
}
_METAVARS = {
    "source": "NAME",
    "data": "PATH",
    "code-map": "FILE",
    "rep": "R",
    "pred": "P",
    "pipelines": "R/P",
    "eval": "NAME",
    "outcome": "NAME=RULE",
    "cohort": "RULE",
    "at": "WHEN",
    "horizons": "SPAN",
    "cases": "FILE",
    "threshold": "RISK",
    "test-from": "DATE",
    "test-by": "COLUMN",
    "grouping": "ccs|ccsr|category|exact",
    "targets": "A,B",
    "covariates": "A,B",
    "subgroups": "A,B",
    "search": "OPTION=VALUES",
    "device": "auto|cpu|cuda",
    "scheduler": "ADDRESS",
}
_CONFIG = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A study file. Flags override it.", rich_help_panel="Run")
]
PLUGIN_FLAGS = {"allow_extra_args": True, "ignore_unknown_options": True}

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result.")]


def _parameter(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _flag(name: str, panel: str) -> inspect.Parameter:
    """Values stay text here, to be read in the same way as a study file's."""
    option = SETTINGS[name]
    shown = option.default not in (None, False, []) or option.type is int
    kind: Any = bool if option.type is bool else list[str] if name in _REPEATED else str
    declared = typer.Option(
        _REPEATED.get(name, f"--{name}"),
        help=option.help + (f" Default: {option.default}." if shown else ""),
        metavar=_METAVARS.get(name, "N"),
        rich_help_panel=panel,
        show_default=False,
    )
    return _parameter(option.field.name, Annotated[kind | None, declared])


def with_settings(function: Callable[..., None], panels: dict[str, Sequence[str]]) -> Callable[..., None]:
    """The command with these settings as flags. It gets them as its `settings` argument."""
    flags = [_flag(name, panel) for panel, names in panels.items() for name in names] + [_parameter("config", _CONFIG)]
    declared = inspect.signature(function, eval_str=True).parameters
    own = [parameter.replace(kind=parameter.KEYWORD_ONLY) for name, parameter in declared.items() if name != "settings"]
    # A script may pass these to every command, also to one with nothing to replace or resume.
    idle = [
        _parameter(name, Annotated[bool | None, typer.Option(f"--{name}", hidden=True)])
        for name in ("overwrite", "resume")
        if name not in declared
    ]

    def command(*, invocation: typer.Context, **arguments: Any) -> None:
        given = {flag.name: arguments[flag.name] for flag in flags if arguments[flag.name] not in (None, False, [])}
        settings, values = Settings.of(given | _plugin_flags(invocation)), {p.name: arguments[p.name] for p in own}
        out = values.get("out") if isinstance(values.get("out"), Path) else None
        read = [value for name, value in arguments.items() if name != "out"]
        with claim(out, inputs_of(settings, *read)):
            function(settings=settings, **values)

    parameters = [_parameter("invocation", typer.Context), *own, *flags, *idle]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    command.__doc__ = function.__doc__
    return command


def _plugin_flags(invocation: typer.Context) -> dict[str, str]:
    """`--sda.layers 3` and `--sda.layers=3`; a flag with no value is true."""
    found, remaining = {}, list(invocation.args)
    while remaining:
        flag, equals, value = remaining.pop(0).partition("=")
        if not flag.startswith("-"):
            raise OptionError("A value follows no option. Name the data with --data, and quote a value with spaces.")
        if not (flag.startswith("--") and "." in flag):
            known = [
                name for parameter in invocation.command.params for name in parameter.opts if name.startswith("--")
            ]
            raise OptionError(f"There is no option {flag}. {suggest(flag, known)} A plugin's are like --sda.layers 3.")
        if not equals:
            value = remaining.pop(0) if remaining and not remaining[0].startswith("--") else "true"
        found[flag.removeprefix("--")] = value
    return found
