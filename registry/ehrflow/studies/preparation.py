"""What comes before the folds: loading the records, and designing a study on them."""

from collections.abc import Iterable, Sequence

from ehrflow.config.discovery import catalogue
from ehrflow.config.pipelines import Pipeline
from ehrflow.config.settings import Settings
from ehrflow.engine.loading import InMemory, opened, summarise, timelines_for, ungrouped, with_source
from ehrflow.engine.study_data import StudyData
from ehrflow.studies.results import StudyResult
from ehrflow_core import Context, DataError, Records, Study, Tally
from ehrflow_core.codes import group_codes


def prepare(
    command: str, settings: Settings, data: InMemory, pipelines: Sequence[Pipeline], context: Context
) -> tuple[StudyData, StudyResult]:
    """What the folds work from, and the result that their runs will complete."""
    settings = with_source(settings, data)
    steps = [step for pipeline in pipelines for step in pipeline.predictor.walk()]
    extras = any(pipeline.learns_from_extras for pipeline in pipelines)
    with opened(settings, data, context) as records:
        settings = settings.but(eval=settings.eval or ("last-admission" if records.labels is None else "given-labels"))
        with context.progress.task("Designing the study"):
            study = settings.plugin(str(settings.eval)).design(records, settings.outcome(extras=extras), context)
        timelines, passed_over = timelines_for(records, [step.plugin for step in steps], context)
    result = describe(command, settings, records, study, [step.name for step in steps], passed_over, context)
    return StudyData.of(records, timelines, study, extras=extras), result


def describe(
    command: str,
    settings: Settings,
    records: Records,
    study: Study,
    steps: list[str],
    more: Iterable[Tally],
    context: Context,
) -> StudyResult:
    """A result with no run yet: the data, the design and the plugins used."""
    names = list(dict.fromkeys(name for name in (settings.source, *steps, settings.eval) if name))
    data = summarise(records, [*more, ungrouped(records, group_codes(records.codes, study.grouping))])
    if not len(study.scored):
        raise DataError("No case is eligible: no held-out patient makes a case. Use more data, or another design.")
    for unused in sorted(settings.options.keys() - set(names)):
        context.progress.notice(f"The options given for {unused} have no effect: this study does not use it.")
    return StudyResult(
        command=command,
        study_file=settings.study_file(names),
        data=data,
        study=study,
        patient_ids=records.patients["patient_id"],
        plugins={plugin.name: f"{plugin.distribution} {plugin.version}" for plugin in map(catalogue().find, names)},
    )
