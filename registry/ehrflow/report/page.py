"""The page, from its templates."""

import base64
import hashlib
import re
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from ehrflow.report import charts, event_map, figures, methods, privacy, tables
from ehrflow.report.pipelines import entries_of, gaps_of, is_thin, strength
from ehrflow.studies.results import StudyResult
from ehrflow_core import Interval
from ehrflow_core.metrics import SUBGROUP_PATIENTS, SUBGROUP_POSITIVES


def render(result: StudyResult) -> str:
    """The report, as one page of HTML that asks the network for nothing."""
    entries, counts, cohort = entries_of(result), tables.headcounts(result), result.cohort
    leader, groups = entries[0], tables.cohort_groups(result)
    diseases, rows = leader.run.results.by_disease, tables.disease_rows(entries, cohort["cases"])
    script, style = (_asset(name) for name in ("report.js", "report.css"))
    page = _templates().get_template("report.html")
    return page.render(
        **_notes(result, counts),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=style,
        version=version("ehrflow"),
        command=result.command,
        data=result.data,
        study_file=result.study_file,
        design=result.study_file.get(result.study_file["eval"], {}),
        split=result.study.learn_until,
        folds=cohort["folds"],
        cases=counts.show(cohort["cases"]),
        patients=counts.show(cohort["patients"]),
        all_patients=counts.show(result.data["patients"]),
        entries=entries,
        leader=leader,
        strength=strength(leader.means),
        gaps=gaps_of(entries),
        judged=sum(disease.auc is not None for disease in diseases),
        thin=sum(map(is_thin, diseases)),
        known=tables.known_shares(result),
        attrition=tables.attrition(result, counts),
        groups=groups,
        ages=tables.age_quartiles(result),
        diseases=rows,
        performance=figures.performance(result.study, entries),
        subgroups=tables.subgroup_rows(leader, groups),
        misjudged=tables.misjudged(leader),
        by_patient=list(tables.patient_rows(entries)),
        events=tables.top_events(entries, rows),
        maps=event_map.maps_of(entries),
        training=list(figures.training(entries)),
        tuning=methods.trials_of(result),
        settings=methods.settings_of(result),
        parts=list(methods.parts_of(result)),
    )


def _notes(result: StudyResult, counts: privacy.Nested) -> dict[str, list[str]]:
    total = result.data["patients"]

    def safe(text: str) -> str:
        text = re.sub(rf"^{total:,} patients", f"{counts.show(total).capitalize()} patients", text)
        return privacy.without_small_counts(privacy.without_locations(text, result.study_file.get("data")))

    # What the model knows has a table. What bears on every figure is a caveat.
    notices = [notice for notice in result.notices if notice.about != "model"]
    origins = [notice for notice in notices if notice.about == "validity"]
    return {
        "caveats": [safe(caveat) for caveat in (*result.caveats, *origins)],
        "notices": [safe(notice) for notice in notices if notice not in origins],
    }


def _asset(name: str) -> Markup:
    return Markup((files("ehrflow.report") / "templates" / name).read_text(encoding="utf-8"))


def _figure(value: float | None, digits: int = 3, sign: str = "") -> str:
    return "\N{EN DASH}" if value is None else f"{value:{sign}z.{digits}f}".replace("-", "\N{MINUS SIGN}")


def _span(interval: Interval, digits: int = 3, sign: str = "") -> str:
    return " to ".join(_figure(end, digits, sign) for end in interval)


def _breakable(name: str) -> Markup:
    """A pipeline's name, free to wrap between its parts."""
    return Markup("<wbr>").join(re.split(r"(?<=[/,+])", name))


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ehrflow.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    filters: dict[str, Any] = {"figure": _figure, "span": _span, "count": privacy.count, "percent": privacy.percent}
    templates.filters.update(filters, without_locations=privacy.without_locations, breakable=_breakable)
    templates.globals.update(
        COLOURS=charts.COLOURS,
        GUIDE_PEN=charts.GUIDE_PEN,
        MAP_SIZE=(event_map.WIDTH, event_map.HEIGHT),
        POSITIVES_FOR_A_CURVE=figures.POSITIVES_FOR_A_CURVE,
        SUBGROUP_PATIENTS=SUBGROUP_PATIENTS,
        SUBGROUP_POSITIVES=SUBGROUP_POSITIVES,
    )
    return templates
