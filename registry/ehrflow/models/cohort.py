"""Whom a saved model scores in new data, and for which outcomes."""

import datetime as dt
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import polars as pl
from attrs import evolve

from ehrflow.config.options import read_value
from ehrflow.config.settings import Settings
from ehrflow.engine.loading import SYNTHETIC, InMemory, opened, show_tally, with_given_cases
from ehrflow.engine.parallel import running
from ehrflow.models.model import Model
from ehrflow.models.prediction import Patients
from ehrflow.models.question import ask_again, columns_for
from ehrflow.models.vocabulary import AdaptedRecords
from ehrflow_core import TIME, Bools, Context, DataError, OptionError, Progress, end_of_day
from ehrflow_core.questions import (
    LAST_RECORD,
    Design,
    Labeller,
    current_cases,
    find_outcomes,
    outcomes_of,
    read_horizons,
)


@contextmanager
def patients_for(
    model: Model,
    settings: Settings,
    data: InMemory,
    as_of: object,
    progress: Progress | None,
    *,
    risks: bool = True,
    living: bool = True,
) -> Iterator[Patients]:
    """Those whom the model's question covers; or, without `risks`, everyone as of their last record.

    Without `living`, the dead are kept, so that one patient's past risk can be explained.
    """
    (settings, question), day = ask_again(model, settings, data), read_value(as_of, dt.date | None, "--as-of")
    with running(settings, progress) as context:
        with opened(settings, data, context, model.coding) as records:
            records, question = with_given_cases(records, settings, question, context)
            show_tally(records, context)
            adapted = AdaptedRecords.of(model, records, context)
        if adapted.missing == ("observations",) and settings.source != model.study_file.get("source"):
            # What counts as an observation differs between layouts, and MIMIC's has none to add.
            context.progress.notice(f"{adapted.lacks} Check its risks with `ehrflow validate`.", about="validity")
        elif adapted.lacks:
            raise DataError(f"{adapted.lacks} Its risks would be wrong. Add them, or fit a model without them.")
        if records.synthetic or model.training["synthetic"]:
            context.progress.notice(SYNTHETIC if records.synthetic else "The model was fitted on synthetic data.")
        if question.cases is None and records.labels is not None and model.given_labels:
            question = evolve(question, cases=records.labels.select("patient", "cutoff").unique().sort(pl.all()))
        if day and question.cases is not None:
            raise OptionError("--cases brings its own cutoffs. Leave out --as-of.")
        if day and not records.shared_calendar:
            context.progress.notice("Each patient's dates are shifted, so --as-of is a different real day for each.")
        design = Design(adapted.labelled, question if risks else evolve(question, cohort=()), context)
        yield _chosen(model, adapted, design, end_of_day(day) if day else None, risks, living)


def _chosen(
    model: Model, adapted: AdaptedRecords, design: Design, now: dt.datetime | None, risks: bool, living: bool
) -> Patients:
    records, question, context = design.records, design.question, design.context
    cases, left_out = current_cases(
        design,
        adapted.timelines,
        model.moment if risks else LAST_RECORD,
        now,
        living=living and (risks or now is not None),
    )
    horizons: list[float | None] = [*(read_horizons(question.horizons) or model.horizons or [None])]
    diseases, at_risk = list[str](), np.ones((len(cases), 0), dtype=bool)
    if risks and len(cases):
        diseases, at_risk = _at_risk(model, design, cases, now)
        left_out["are at risk of none of the model's outcomes"] = int((~at_risk.any(axis=1)).sum())
    reasons = [
        f"{count:,} {'patient' if question.cases is None else 'case'}(s) {reason}"
        for reason, count in left_out.items()
        if count
    ]
    if cases.is_empty():
        raise DataError(f"Nobody can be scored: {' and '.join(reasons)}. Check --data and --as-of.")
    for reason in reasons:
        context.progress.notice(f"{reason}, and are left out.")
    columns = columns_for(model, [disease for disease in diseases for _ in horizons], horizons * len(diseases))
    cases = cases.with_columns(records.patients["patient_id"].gather(cases["patient"]))
    return Patients(
        model, adapted, cases, columns, at_risk.repeat(len(horizons), axis=1), context, question.cases is not None
    )


def _at_risk(model: Model, design: Design, cases: pl.DataFrame, now: dt.datetime | None) -> tuple[list[str], Bools]:
    question = design.question
    if model.given_labels:
        return list(question.targets), np.ones((len(cases), len(question.targets)), dtype=bool)
    found, _ = find_outcomes(design.records, question, Context())
    outcomes = outcomes_of(found).select("disease").join(model.outcomes, on="disease", maintain_order="left")
    # Whoever has had an outcome since their cutoff needs no risk of it either.
    latest = cases if question.cases is not None else cases.with_columns(cutoff=pl.lit(now or dt.datetime.max, TIME))
    at_risk = Labeller.of(evolve(found, outcomes=outcomes), design.records).status(latest, design.context)[1]
    return outcomes["disease"].to_list(), at_risk
