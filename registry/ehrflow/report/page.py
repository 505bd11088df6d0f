"""The page, from its templates."""

from typing import TYPE_CHECKING

import jinja2

if TYPE_CHECKING:
    from ehrflow.result import StudyResult


def render(result: "StudyResult") -> str:
    """The report, as one page of HTML."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader("ehrflow.report"), autoescape=True)
    return templates.get_template("report.html").render(result=result)
