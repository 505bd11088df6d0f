"""`run`, `compare` and `tune`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ehrflow.cli.flags import Overwrite
from ehrflow.cli.screen import progress, show, show_line
from ehrflow.config.settings import Settings

if TYPE_CHECKING:
    from ehrflow.studies.results import StudyResult
    from ehrflow.studies.runner import Output

Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Write the report, results, predictions and study file here.")
]
Resume = Annotated[bool, typer.Option("--resume", help="Continue the stopped study in --out from its finished folds.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show every table, and not only the answer.")]


def show_study(result: StudyResult, out: Path | None, verbose: bool) -> None:
    """The details come first, so that the answer stays where a terminal leaves the eye."""
    from ehrflow.cli.details import details
    from ehrflow.cli.summary import summary
    from ehrflow.report.reading import Reading

    reading = Reading(result)
    show([*(details(reading) if verbose else ()), *summary(reading)])
    if out is not None:
        show_line(f"Wrote {out}. Open {out / 'report.html'} in a browser for the rest.")
    elif not verbose:
        show_line("Add --out DIR for the report, or --verbose for every table.")


def out_folder(out: Path | None, overwrite: bool, resume: bool = False) -> Output:
    from ehrflow.report.folder import OutFolder

    return OutFolder(out, overwrite, resume, explain=out is not None)


def run(
    settings: Settings, out: Out = None, overwrite: Overwrite = False, resume: Resume = False, verbose: Verbose = False
) -> None:
    """Measure how well one pipeline answers a question: by default, which diseases each patient will newly get."""
    from ehrflow.studies.runner import run_study

    show_study(run_study(settings, None, out_folder(out, overwrite, resume), progress(), compare=False), out, verbose)


def compare(
    settings: Settings, out: Out = None, overwrite: Overwrite = False, resume: Resume = False, verbose: Verbose = False
) -> None:
    """Run several pipelines on the same cases and folds, beside age and sex alone."""
    from ehrflow.studies.runner import run_study

    show_study(run_study(settings, None, out_folder(out, overwrite, resume), progress(), compare=True), out, verbose)


def tune(
    settings: Settings, out: Out = None, overwrite: Overwrite = False, resume: Resume = False, verbose: Verbose = False
) -> None:
    """Search a pipeline's options, nested so that the reported score chose nothing."""
    from ehrflow.studies.tuning import tune_study

    show_study(tune_study(settings, None, out_folder(out, overwrite, resume), progress()), out, verbose)
