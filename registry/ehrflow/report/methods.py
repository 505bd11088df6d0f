"""The study's settings, less whatever says where the data is or how to reach it."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import tomli_w
from attrs import frozen

from ehrflow.config.discovery import Plugin, catalogue
from ehrflow.config.options import members, options_of
from ehrflow.report.privacy import is_small, without_locations
from ehrflow.report.sheets import Cell, Column, Row, Table, headed
from ehrflow.report.wording import figure
from ehrflow.studies.results import StudyResult

_WITHHELD = "(not shown)"
_PRIVATE = re.compile(r"^(data|code-map|cases)$|password|secret|credential|(^|-)(token|key|url|dsn)$")
_MOST_TRIALS = 50
_SECTIONS = {
    "answer": "The answer",
    "depth": "In depth",
    "comparison": "Accuracy",
    "subgroups": "Subgroups",
    "cohort": "Who was studied",
    "methods": "Methods",
    "repeat": "Repeating the study",
}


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
    last = sorted((row for row in rows if row["fold"] == rows[-1]["fold"]), key=lambda row: -(row["inner_auc"] or 0))
    folds = [row for row in rows if row["chosen"] and row["fold"] != rows[-1]["fold"]]
    hidden = is_small(sum(disease.positives for disease in result.best.results.by_disease))

    def table(name: str, title: str, first: str, labelled: dict[str, dict[str, Any]]) -> Table:
        cells = (
            [label, *(shown(option, row[option]) for option in options), figure(None if hidden else row["inner_auc"])]
            for label, row in labelled.items()
        )
        return Table(name, title, headed(first, *options, "Inner AUC"), [Row(list(map(Cell, row))) for row in cells])

    ranks = {f"#{rank}{' (chosen)' * row['chosen']}": row for rank, row in enumerate(last[:_MOST_TRIALS], 1)}
    by_fold = {f"Fold {number}": row for number, row in enumerate(folds, 1)}
    return {
        "best": {name: shown(name, value) for name, value in result.tuning.best.items()},
        "tried": len(last),
        "tables": [table("best-trials", "The best trials", "Rank", ranks)]
        + [table("trials-by-fold", "What each fold chose", "Fold", by_fold)] * bool(folds),
    }


def study_file_of(result: StudyResult) -> str:
    """The file that repeats the study, with a line to fill in wherever a location was."""
    withheld: list[str] = []

    def kept(values: dict[str, Any], plugin: Plugin | None = None) -> Iterator[tuple[str, Any]]:
        for name, value in values.items():
            if plugin is None and isinstance(value, dict):
                yield name, dict(kept(value, catalogue().find(name)))
                continue
            private = plugin is not None and _is_private(plugin, name, value)
            if shown(name, value, private=private) != _WITHHELD and without_locations(str(value)) == str(value):
                yield name, value
            else:
                withheld.append(f"{plugin.name}.{name}" if plugin else name)

    content = tomli_w.dumps(dict(kept(result.study_file)))
    return f"# Left out, as they say where files are: {', '.join(withheld)}\n" * bool(withheld) + content


def plain_names(result: StudyResult, pipelines: Iterable[str]) -> dict[str, str]:
    """What each part of these pipelines' names stands for."""
    named = dict.fromkeys(word for pipeline in pipelines for word in re.split(r"[/,+()]", pipeline))
    return {name: catalogue().find(name).summary for name in named if name in result.plugins}


def tripod() -> Table:
    """Where the page answers each item of the TRIPOD+AI checklist, and what is left to the authors."""
    items = tomllib.loads((files("ehrflow.report") / "templates" / "tripod.toml").read_text(encoding="utf-8"))["items"]
    columns = [Column(title, words=True) for title in ("Item", "Topic", "Answered under", "For the authors to add")]
    rows = [
        Row([Cell(item), Cell(topic), Cell(_SECTIONS.get(section, ""), link=section and f"#{section}"), Cell(rest)])
        for item, topic, section, rest in items
    ]
    return Table("tripod-ai", "TRIPOD+AI checklist", columns, rows)
