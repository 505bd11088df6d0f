"""What comes before the folds: loading the records, and designing a study on them."""

from collections.abc import Iterable, Sequence

from attrs import evolve

from ehrflow.config.discovery import catalogue
from ehrflow.config.pipelines import Pipeline
from ehrflow.config.questions import question_of, with_evaluator
from ehrflow.config.settings import Settings
from ehrflow.engine.loading import (
    InMemory,
    columns_read,
    opened,
    summarise,
    timelines_for,
    with_given_cases,
    with_source,
)
from ehrflow.engine.study_data import StudyData
from ehrflow.studies.results import StudyResult
from ehrflow.studies.reuse import Reuse, in_their_units, with_reuse, without_leaks
from ehrflow_core import SUBGROUP, Context, DataError, Progress, Question, Records, Study, Tally
from ehrflow_core.codes import has_open_short_codes, with_short_codes_settled
from ehrflow_core.questions import code_keys, find_outcomes, refuse_giveaways, subgroup_at, undated
from ehrflow_core.tables import column_name


def prepare(
    command: str, settings: Settings, data: InMemory, pipelines: Sequence[Pipeline], context: Context
) -> tuple[StudyData, StudyResult]:
    """What the folds work from, and the result that their runs will complete."""
    settings = with_source(settings, data)
    steps = [step for pipeline in pipelines for step in pipeline.predictor.walk()]
    extras = any(pipeline.learns_from_extras for pipeline in pipelines)
    question = evolve(question_of(settings), extras=extras)
    reuses = Reuse.among(steps)
    with opened(settings, data, context) as records:
        records = in_their_units(records, reuses)
        records, question = with_given_cases(records, settings, question, context)
        settings = with_evaluator(settings, labels=records.labels is not None)
        if has_open_short_codes(records.codes, question.grouping):
            # Which full codes may be counted depends on the cutoffs, so a silent first design finds those.
            records = with_short_codes_settled(
                records, design(settings, records, question, evolve(context, progress=Progress()))
            )
        study = design(settings, records, question, context)
        if command != "fit":
            study = without_leaks(study, records, reuses, context)
        timelines, passed_over = timelines_for(records, plugins := [step.plugin for step in steps], context)
    check_columns(records, study, plugins, context)
    result = describe(command, settings, records, study, [step.name for step in steps], passed_over, context)
    return with_reuse(StudyData.of(records, timelines, study, extras=extras), records, reuses, context), result


def design(settings: Settings, records: Records, question: Question, context: Context) -> Study:
    with context.progress.task("Designing the study"):
        study: Study = settings.plugin(str(settings.eval)).design(records, question, context)
    if study.occurrences is None:  # The evaluator made its own labels, of the diseases that it names.
        found, _ = find_outcomes(
            records, evolve(question, targets=tuple(study.diseases["disease"]), external=True), Context()
        )
        study = evolve(study, occurrences=found, codes=tuple(code_keys(found, records)))
    sentence = (
        study.sentence
        or f"What is the risk of each of {len(study.diseases)} outcomes, as {settings.eval} defines them?"
    )
    context.progress.notice(sentence, about="detail")
    groups = [
        subgroup_at(records, name, study.cases).alias(SUBGROUP + column_name(name)) for name in settings.subgroups
    ]
    return evolve(study, sentence=sentence, cases=study.cases.with_columns(groups))


def check_columns(records: Records, study: Study, plugins: Sequence[object], context: Context) -> None:
    refuse_giveaways(records, study, names := undated(records, columns_read(plugins)))
    if names:
        context.progress.notice(
            f"Undated covariates: {', '.join(names)}. If one was filled in later, the figures are too good.",
            about="validity",
        )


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
    rules = [plugin.name for plugin in catalogue().of_role("outcome") if plugin.name in settings.options]
    names = list(dict.fromkeys(name for name in (settings.source, *steps, settings.eval, *rules) if name))
    data = summarise(records, [*more, *(study.occurrences.tally if study.occurrences else ())])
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
