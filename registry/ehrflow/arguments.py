"""From the Python API's arguments to a request."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from ehrflow.cli.progress import RichProgress
from ehrflow.config.settings import Request
from ehrflow.engine.loading import InMemory
from ehrflow_core import OptionError, Progress, Records

PathLike: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = PathLike | InMemory


def request_of(data: Data, settings: Mapping[str, Any]) -> tuple[Request, InMemory]:
    values = {name: value for name, value in settings.items() if name != "config" and value is not None}
    if isinstance(data, str | os.PathLike):
        return Request.of(values | {"data": os.fspath(data)}, settings.get("config")), None
    if not isinstance(data, Records | Mapping | None):
        raise OptionError(
            f"The data is a {type(data).__name__}. Pass a path, or frames by table name, such as "
            "{'patients': patients, 'diagnoses': diagnoses}."
        )
    request = Request.of(values, settings.get("config"))
    return request if data is None else request.but(data=None), data


def progress_of(shown: bool | Progress) -> Progress | None:
    return shown if isinstance(shown, Progress) else RichProgress() if shown else None
