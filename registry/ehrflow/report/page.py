"""The page, from its templates, and the files of its charts and tables."""

import base64
import hashlib
import re
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from itertools import pairwise
from typing import Any

import jinja2
from attrs import frozen
from markupsafe import Markup

from ehrflow.report import charts, cohort, event_map, figures, methods, overview, privacy, tables, wording
from ehrflow.report.answer import findings
from ehrflow.report.charts import Chart, Heading
from ehrflow.report.depth import depths
from ehrflow.report.pipelines import EVENTS_FOR_A_CURVE
from ehrflow.report.reading import Reading
from ehrflow.report.sheets import Table
from ehrflow.studies.results import StudyResult
from ehrflow_core.metrics import SUBGROUP_PATIENTS, SUBGROUP_POSITIVES


@frozen
class Report:
    page: str  # HTML that asks the network for nothing
    files: dict[str, str]  # every chart and table on it, by its path in the --out folder


def render(result: StudyResult) -> str:
    return report_of(result).page


def report_of(result: StudyResult) -> Report:
    reading, found = Reading(result), dict[str, str]()

    def svg_of(chart: Chart) -> Markup:
        found[f"figures/{chart.heading.name}.svg"] = chart.svg
        return Markup(chart.svg)

    def csv_of(table: Table) -> str:
        return found.setdefault(f"tables/{table.name}.csv", table.csv(reading.caution))

    script, style = (_asset(name) for name in ("report.js", "report.css"))
    page = _templates().get_template("report.html")
    html = page.render(
        **_accuracy(reading),
        **_setting(reading),
        svg_of=svg_of,
        csv_of=csv_of,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=style,
        version=version("ehrflow"),
        reading=reading,
        command=result.command,
        data=result.data,
        noun=reading.noun,
        caution=reading.caution,
        entries=reading.entries,
        leader=reading.leader,
    )
    return Report(html, found)


def _accuracy(reading: Reading) -> dict[str, Any]:
    groups = cohort.groups_of(reading)
    with charts.easel(reading.caution) as easel:
        drawn = {
            "depths": depths(reading, groups, easel),
            "mean_curves": overview.mean_curves(reading, easel),
            "models_chart": overview.models(reading, easel),
            "subgroup_charts": list(overview.subgroups(reading, groups, easel)),
            "training": list(figures.training(easel, reading.entries)),
        }
    maps = [
        _drawing(
            "map.svg",
            Heading(f"event-map-{number}", "A map of events", ", ".join(e.name for e in sharing), ""),
            reading,
            marks=marks,
        )
        for number, (sharing, marks) in enumerate(event_map.maps_of(reading.entries), 1)
    ]
    return drawn | {
        "findings": findings(reading),
        "opening": max(reading.distinct, key=lambda outcome: 0 if outcome.thin else outcome.figures.positives),
        "by_outcome": tables.by_outcome(reading, reading.search_terms),
        "by_model": tables.by_model(reading),
        "by_subgroup": tables.by_subgroup(reading, groups),
        "by_patient": tables.by_patient(reading),
        "characteristics": cohort.characteristics(reading, groups),
        "maps": maps,
    }


def _setting(reading: Reading) -> dict[str, Any]:
    result, steps, known = reading.result, cohort.flow(reading), cohort.known_shares(reading)
    telling = [
        step for before, step in pairwise([None, *steps]) if step and (not before or step.remaining != before.remaining)
    ]
    return {
        "flow": _drawing("flow.svg", Heading("cohort-flow", "From patients to cases", "", ""), reading, steps=telling),
        "attrition": cohort.attrition(steps),
        "rules": cohort.rules(reading),
        "matches": cohort.matches(reading),
        "known": known,
        "coverage": cohort.coverage(known),
        "caveats": [reading.safe(caveat) for caveat in reading.caveats],
        # What a model knows has a table.
        "notices": [reading.safe(notice) for notice in result.notices if notice.about not in ("model", "validity")],
        "plain_names": methods.plain_names(result, (entry.name for entry in reading.entries)),
        "leader_names": methods.plain_names(result, [reading.leader.name]),
        "tuning": methods.trials_of(result),
        "settings": methods.settings_of(result),
        "parts": list(methods.parts_of(result)),
        "study_toml": methods.study_file_of(result),
        "tripod": methods.tripod(),
    }


def _drawing(template: str, heading: Heading, reading: Reading, **content: Any) -> Chart:
    return Chart(
        heading, _templates().get_template(template).render(heading=heading, caution=reading.caution, **content)
    )


def _asset(name: str) -> Markup:
    return Markup((files("ehrflow.report") / "templates" / name).read_text(encoding="utf-8"))


def _breakable(name: str) -> Markup:
    """A name, free to wrap between the parts of a pipeline."""
    return Markup("<wbr>").join(re.split(r"(?<=[/,+])(?=[a-z])", name))


def _with_code(text: str) -> Markup:
    return Markup(re.sub(r"`(ehrflow \w+)`", r"<code>\1</code>", str(Markup.escape(text))))


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ehrflow.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    filters: dict[str, Any] = {"figure": wording.figure, "span": wording.span, "count": privacy.count}
    templates.filters.update(filters, capital=wording.capital, breakable=_breakable, with_code=_with_code)
    templates.globals.update(
        COLOURS=charts.COLOURS,
        MAP_SIZE=(event_map.WIDTH, event_map.HEIGHT),
        METRICS=tables.METRICS,
        EVENTS_FOR_A_CURVE=EVENTS_FOR_A_CURVE,
        SUBGROUP_PATIENTS=SUBGROUP_PATIENTS,
        SUBGROUP_POSITIVES=SUBGROUP_POSITIVES,
    )
    return templates
