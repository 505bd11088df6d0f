"""Pretraining, which is left to the representer that can do it."""

import datetime as dt
from pathlib import Path

from ehrflow.config.discovery import catalogue
from ehrflow.config.pipelines import parse_representers
from ehrflow.config.settings import SETTINGS, Settings
from ehrflow.engine.loading import InMemory, opened, show_tally, with_source
from ehrflow.engine.parallel import running
from ehrflow_core import OptionError, Progress
from ehrflow_core.questions import Pretraining, Pretrains


def pretrain_and_save(
    settings: Settings,
    data: InMemory,
    progress: Progress | None,
    out: Path,
    *,
    until: str | dt.date | None,
    reserve: float,
    overwrite: bool,
    resume: bool,
) -> Pretraining:
    day = None if until is None else SETTINGS["test-from"].read(until, "--until")
    if not 0 <= reserve < 1:
        raise OptionError(f"--reserve is {reserve:g}, and must be a share from 0 to below 1, such as 0.2.")
    name = next(plugin.name for plugin in catalogue().of_role("representer") if hasattr(plugin.target, "pretrain"))
    plugin: Pretrains = settings.plugin(name)
    steps = [
        step for last in (parse_representers(settings.rep, settings) if settings.rep else ()) for step in last.walk()
    ]
    encoder, settings = [step.plugin for step in steps], with_source(settings, data)
    plugin.check_pretraining(encoder, out, overwrite=overwrite, resume=resume)
    with running(settings, progress) as context, opened(settings, data, context) as records:
        show_tally(records, context)
        for unused in sorted(settings.options.keys() - {settings.source, *(step.name for step in steps)}):
            context.progress.notice(f"The options given for {unused} have no effect: pretraining does not use them.")
        return plugin.pretrain(records, encoder, out, context, until=day, reserve=reserve, resume=resume)
