"""The study's settings, less whatever says where the data is or how to reach it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attrs import frozen

from ehrflow.config.discovery import Plugin, catalogue
from ehrflow.config.options import members, options_of
from ehrflow.report.privacy import without_locations
from ehrflow.studies.results import StudyResult

_WITHHELD = "(not shown)"
_PRIVATE = re.compile(r"^(data|code-map)$|password|secret|credential|(^|-)(token|key|url|dsn)$")
_MOST_TRIALS = 50


@frozen
class Part:
    name: str
    role: str
    summary: str
    version: str
    options: dict[str, str]


def settings_of(result: StudyResult) -> dict[str, str]:
    return {name: shown(name, value) for name, value in result.study_file.items() if not isinstance(value, dict)}


def parts_of(result: StudyResult) -> Iterator[Part]:
    """Each plugin that the study used."""
    for name, version in result.plugins.items():
        plugin, values = catalogue().find(name), result.study_file.get(name, {})
        options = {key: shown(key, value, private=_is_private(plugin, key, value)) for key, value in values.items()}
        yield Part(name, plugin.role, plugin.summary, version, options)


def _is_private(plugin: Plugin, name: str, value: object) -> bool:
    """A path; or a source's free text, which may name a server, a schema or an account."""
    option = options_of(plugin.target).get(name)
    kinds = members(option.type) if option else ()
    is_free_text = str in kinds or isinstance(value, list | dict)
    return Path in kinds or (plugin.role == "source" and is_free_text)


def shown(name: str, value: object, *, private: bool = False) -> str:
    if value in ("none", [], None):
        return "unset"
    if private or _PRIVATE.search(name):
        return _WITHHELD
    if isinstance(value, list):
        return "; ".join(shown(name, item) for item in value)
    if isinstance(value, bool | float):
        return f"{value:.6g}" if isinstance(value, float) else str(value).lower()
    return without_locations(str(value))


def trials_of(result: StudyResult) -> dict[str, Any] | None:
    """The last search, whose options are the ones to keep, and what each fold chose for itself."""
    if result.tuning is None:
        return None
    rows, options = result.tuning.trials.to_dicts(), list(result.tuning.best)
    for row in rows:
        row["options"] = [shown(name, row[name]) for name in options]
    last = sorted((row for row in rows if row["fold"] == rows[-1]["fold"]), key=lambda row: -(row["inner_auc"] or 0))
    return {
        "options": options,
        "best": {name: shown(name, value) for name, value in result.tuning.best.items()},
        "tried": len(last),
        "trials": last[:_MOST_TRIALS],
        "folds": [row for row in rows if row["chosen"] and row["fold"] != rows[-1]["fold"]],
    }
