"""Results go to standard output; progress, notices and errors to standard error."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from ehrflow.cli.progress import RichProgress
from ehrflow.cli.terminal import plain_console, text


@cache
def progress() -> RichProgress:
    return RichProgress()


def show(parts: Iterable[Any]) -> None:
    console = plain_console()
    for part in parts:
        console.print(part)


def show_line(line: str) -> None:
    plain_console().print(text(line), soft_wrap=True)


def fail(message: str, label: str = "Error: ") -> int:
    progress().close()
    plain_console(stderr=True).print(text(label + message, "red"), soft_wrap=True)
    return 2
