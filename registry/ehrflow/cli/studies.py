"""`run`, `compare` and `tune`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ehrflow.cli.flags import Overwrite
from ehrflow.cli.screen import progress, show, show_line
from ehrflow.cli.terminal import study_tables

if TYPE_CHECKING:
    from ehrflow.studies.results import StudyResult

Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Write the report, results, predictions and study file here.")
]
Resume = Annotated[
    bool, typer.Option("--resume", metavar=" ", help="Continue the stopped study in --out from its finished folds.")
]


def show_study(result: "StudyResult", out: Path | None) -> None:
    show(study_tables(result))
    if out is not None:
        show_line(f"Wrote {out}. Open {out / 'report.html'} in a browser.")


def _study(command: str, settings: dict[str, Any], out: Path | None, overwrite: bool, resume: bool) -> None:
    from ehrflow import api

    study = getattr(api, command)
    show_study(
        study(out=out, overwrite=overwrite, resume=resume, explain=out is not None, progress=progress(), **settings),
        out,
    )


def run(settings: dict[str, Any], out: Out = None, overwrite: Overwrite = False, resume: Resume = False) -> None:
    """Measure how well one pipeline predicts each disease's first diagnosis."""
    _study("run", settings, out, overwrite, resume)


def compare(settings: dict[str, Any], out: Out = None, overwrite: Overwrite = False, resume: Resume = False) -> None:
    """Run several pipelines on the same cases and folds, beside age and sex alone."""
    _study("compare", settings, out, overwrite, resume)


def tune(settings: dict[str, Any], out: Out = None, overwrite: Overwrite = False, resume: Resume = False) -> None:
    """Search a pipeline's options, nested so that the reported score chose nothing."""
    _study("tune", settings, out, overwrite, resume)
