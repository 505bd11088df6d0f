"""Putting the commands together, and turning every failure into one message and an exit code."""

import errno
import inspect
import os
import re
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup

from ehrflow.cli import data, models, on_stop, plugins, pretraining, studies
from ehrflow.cli.flags import PLUGIN_FLAGS, with_settings
from ehrflow.cli.screen import fail, progress, show_line
from ehrflow.config.discovery import catalogue
from ehrflow.config.settings import DATA, QUESTION, SEARCH, STUDY, Settings
from ehrflow_core import EhrflowError, OptionError
from ehrflow_core.tables import redact

_RUN = ("seed", "jobs", "device", "scheduler")
_PIPELINE = {"Pipeline": ("rep", "pred", "covariates")}
_DATA = {"Data": DATA, "Run": _RUN}
_SCORING = {"Data": DATA, "Question": ("cases", "horizons", "targets"), "Run": _RUN}
_STUDY = {"Data": DATA, "Question": QUESTION, "Study": STUDY, "Run": _RUN}
_PLUGIN_HINT = "Plugins' options are flags too, such as --sda.layers 3. See `ehrflow plugins NAME`."
_COMMANDS: list[tuple[str, Callable[..., None], dict[str, Any]]] = [
    ("Study", studies.run, _PIPELINE | _STUDY),
    ("Study", studies.compare, {"Pipelines": ("pipelines", "covariates")} | _STUDY),
    ("Study", studies.tune, _PIPELINE | {"Search": SEARCH} | _STUDY),
    ("Model", models.fit, _PIPELINE | _STUDY),
    ("Model", pretraining.pretrain, {"Pipeline": ("rep",)} | _DATA),
    ("Model", models.predict, _SCORING),
    ("Model", models.validate, _STUDY),
    ("Model", models.recalibrate, _DATA | {"Question": ("cases",)}),
    ("Model", models.explain, _DATA | {"Question": ("cases", "horizons")}),
    ("Model", models.embed, _DATA | {"Question": ("cases",)}),
    ("Model", models.similar, _DATA),
    ("Data", data.inspect, _DATA),
    ("Data", data.export, _DATA),
]


class _BareSwitches:
    """typer would describe a switch, which takes no value, as taking a <bool>."""

    def get_params(self, context: Any) -> list[Any]:
        parameters: list[Any] = super().get_params(context)  # type: ignore[misc]
        for parameter in parameters:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = " "
        return parameters


class _Command(_BareSwitches, TyperCommand): ...


class _Group(_BareSwitches, TyperGroup): ...


def build() -> typer.Typer:
    app = typer.Typer(
        cls=_Group,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )

    @app.callback(invoke_without_command=True, no_args_is_help=True)
    def ehrflow(
        show_version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
    ) -> None:
        """Learn patient representations from health records, and predict the diseases that each patient will newly get.

        Start with `ehrflow run`. This is research software, not a medical device.
        """
        if show_version:
            show_line(f"ehrflow {version('ehrflow')}")

    for panel, function, settings in _COMMANDS:
        register = app.command(
            function.__name__, cls=_Command, rich_help_panel=panel, context_settings=PLUGIN_FLAGS, epilog=_PLUGIN_HINT
        )
        register(with_settings(function, settings))
    app.command("plugins", cls=_Command, rich_help_panel="Plugins")(plugins.plugins)
    for name, command in catalogue().commands.items():
        if name in {registered.name for registered in app.registered_commands}:
            progress().notice(f"A plugin's command {name} is ignored: ehrflow has its own.")
        else:
            app.command(name, cls=_Command, rich_help_panel="Plugins")(_extra_command(command))
    return app


def _extra_command(function: Callable[..., str]) -> Callable[..., None]:
    signature = inspect.signature(function, eval_str=True)
    wants_context = "context" in signature.parameters

    def command(settings: Settings, **arguments: Any) -> None:
        from ehrflow.engine.parallel import running

        with running(settings, progress()) as context:
            line = function(**arguments, **({"context": context} if wants_context else {}))
        show_line(line)

    own = [parameter for parameter in signature.parameters.values() if parameter.name != "context"]
    command.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
    command.__doc__ = function.__doc__
    return with_settings(command, {"Run": _RUN})


def _refuse_stray_passwords(arguments: list[str]) -> None:
    """Only --data and plugins' options can use one. Elsewhere it would be echoed, or become the name of a file."""
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        flag, _, value = argument.partition("=") if argument.startswith("--") else (previous, "", argument)
        if redact(value) != value and not re.fullmatch(r"--data|--.+\..+", flag):
            raise OptionError(f"{redact(value)} was given with a password, which only --data takes. Check the flags.")


def run() -> NoReturn:
    status: Any = 0
    try:
        on_stop(signal.default_int_handler)
        _refuse_stray_passwords(sys.argv[1:])
        build()(prog_name="ehrflow")
    except SystemExit as stop:
        status = stop.code or 0
    except KeyboardInterrupt:
        status = 130
    except EhrflowError as error:
        status = fail(str(error))
    except MemoryError:
        status = fail("Memory ran out, so no result was written. Lower --jobs; a study takes --resume.")
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            status = fail("The disk is full, so no result was written. Free some space; a study takes --resume.")
        else:
            file = redact(str(error.filename or "a file"))
            status = fail(f"Cannot use {file}: {error.strerror or error}. Check its permissions.")
    if status == 130:
        with suppress(OSError):  # After a hang-up there is no terminal to write to.
            fail("Stopped. Nothing half-written was left; a study with --out can go on with --resume.", label="")
    if status:
        # Threads of an abandoned study may be deep in native code, and waiting for them helps nobody.
        sys.stdout.flush()
        os._exit(status)
    sys.exit(0)
