"""`pretrain`."""

import datetime as dt
from pathlib import Path
from typing import Annotated

import typer

from ehrflow.cli.flags import Overwrite
from ehrflow.cli.screen import progress, show_line
from ehrflow.config.settings import Settings


def pretrain(
    settings: Settings,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The folder to save the model in.", show_default=False)],
    until: Annotated[
        str | None, typer.Option(metavar="DATE", help="Read nothing known after this day, so studies can test later.")
    ] = None,
    reserve: Annotated[float, typer.Option(metavar="SHARE", help="Set these patients aside for studies.")] = 0,
    overwrite: Overwrite = False,
    resume: Annotated[bool, typer.Option("--resume", metavar=" ", help="Continue a stopped pretraining.")] = False,
) -> None:
    """Learn from every patient, with no outcome named, for later studies to start from."""
    from ehrflow.models.pretraining import pretrain_and_save

    seen = pretrain_and_save(
        settings, None, progress(), out, until=until, reserve=reserve, overwrite=overwrite, resume=resume
    )
    routes = [f"the reserved {seen.reserve:.0%} of patients"] * (seen.reserve > 0)
    routes += [f"cutoffs from {seen.until + dt.timedelta(days=1):%Y-%m-%d}"] if seen.until else []
    show_line(
        f"Pretrained on {seen.patients:,} {'synthetic ' * seen.synthetic}patients. Wrote {out}. A study with "
        f"--pretrained.model {out} may test on {', or on '.join([*routes, 'other people'])}."
    )
