"""Whom a saved model scores, and as of when."""

import datetime as dt

import numpy as np
import polars as pl

from ehrflow_core import TIME, DataError, Timelines
from ehrflow_core.questions.cutoffs import Moment, require_calendar
from ehrflow_core.questions.design import Design
from ehrflow_core.questions.follow_up import FOR_EVER

# Beside what `--at` takes, `Study.moment` may be one of these.
LAST_RECORD, CALENDAR, GIVEN = "", "calendar", "given"


def current_cases(
    design: Design, timelines: Timelines, moment: str, now: dt.datetime | None, *, living: bool = True
) -> tuple[pl.DataFrame, dict[str, int]]:
    """The living members of the cohort, each at the latest such moment by `now`; and how many are left out, and why."""
    records, question = design.records, design.question
    by = f" by {now:%Y-%m-%d}" if now else ""
    left_out, remaining = {}, len(records.patients) if question.cases is None else len(question.cases)

    def keep(kept: pl.DataFrame, reason: str) -> pl.DataFrame:
        nonlocal remaining
        left_out[reason], remaining = remaining - len(kept), len(kept)
        return kept

    if question.cases is not None:
        cases = question.cases.select("patient", "cutoff")
        cases = keep(cases.filter(design.observation.alive(cases)), "had died by their cutoff") if living else cases
    elif moment == GIVEN:
        raise DataError(
            "This model was fitted on given cases, so only you know its cohort. Name them with --cases FILE."
        )
    else:
        everyone = pl.select(patient=pl.int_range(len(records.patients), dtype=pl.Int32))
        if moment == CALENDAR:
            require_calendar(records, "This model", "Fit one with --at discharge.")
            end = design.observation.end or FOR_EVER
            cases, now = everyone.with_columns(cutoff=pl.lit(now or end, TIME)), now or end
        elif moment == LAST_RECORD:
            cases = keep(timelines.latest(np.arange(remaining), now), f"have no record{by}")
            cases = cases.with_columns(cutoff=pl.lit(now, TIME)) if now else cases
        else:
            at = Moment.read(moment, question.kinds)
            cases = at.cutoffs(records, design.observation, question, design.context)[0]
            cases = cases.filter(pl.col("cutoff") <= (now or FOR_EVER)).unique(
                "patient", keep="last", maintain_order=True
            )
            cases = keep(cases, f"have no cutoff{by} (the model predicts {at.words})")
        dead = records.patients["death"].gather(cases["patient"]) <= (now or FOR_EVER)
        cases = keep(cases.remove(dead & living), f"had died{by}")
        if moment == CALENDAR:
            spans = design.observation.span_of(cases.with_columns(pl.min_horizontal("cutoff", pl.lit(end, TIME))))
            cases = keep(
                cases.filter(spans["end"].is_not_null()), f"are not under follow-up on {now:%Y-%m-%d} (see --as-of)"
            )
    return keep(design.cohort.members(cases), "are outside the model's cohort"), left_out
