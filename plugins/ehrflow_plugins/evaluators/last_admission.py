"""Predict the diagnoses of each patient's last admission from the ones before."""

from datetime import timedelta
from typing import ClassVar

import polars as pl
from attrs import frozen

from ehrflow_core import (
    Context,
    Question,
    Records,
    Results,
    Scores,
    Study,
    fit_size,
    hookimpl,
    option,
)
from ehrflow_core.metrics import score_study
from ehrflow_core.questions import (
    Design,
    Labeller,
    folds_option,
    in_window,
    patient_folds,
    resamples_option,
)


@frozen(kw_only=True)
class LastAdmission:
    """Hold out each patient's last admission, and predict its diagnoses from the discharge before it.

    This is the papers' design. Which admission is the last depends on the future, so its risks are not for use.
    """

    takes: ClassVar[tuple[str, ...]] = ("outcome", "cohort", "test-by")

    folds: int = folds_option()
    gap_days: int | None = option(
        None,
        "Start a new sequence, with a case of its own, after a longer gap between admissions.",
        minimum=0,
        maximum=36_500,
    )
    use_splits: bool = option(
        False, "Test on the data set's own held_out patients instead of cross-validating.", per_run=True
    )
    resamples: int = resamples_option()

    def design(self, records: Records, question: Question, context: Context) -> Study:
        design = Design(records, question, context)
        funnel, (stays, stay_of_encounter) = design.funnel, records.stays()
        remedy = "last-admission needs patients who come back; for other data give a --horizon."
        funnel.keep(stays, "patients with an encounter", remedy, "had no encounter")
        funnel.keep(stays.filter(number=1), "patients with two separate encounters", remedy, "did not come back")

        # An admission that nobody coded says nothing of its diseases, so it cannot be a label.
        is_diagnosis = (records.codes["kind"] == "diagnosis").gather(records.events["code"])
        coded = stay_of_encounter.gather(records.events["encounter"].filter(is_diagnosis).drop_nulls().unique())
        cases = self._returns(stays)
        if self.gap_days is not None:
            step = f"patients who came back within {self.gap_days} days"
            funnel.keep(cases, step, "Raise --last-admission.gap-days.", "came back later")
        cases = cases.filter(pl.col("stay").is_in(coded.implode()))
        last = pl.col("stay") == pl.col("stay").max().over("sequence")
        cases = cases.with_columns(scored=last, trains=last, extra=~last).filter(last | question.extras)
        step = "patients with a diagnosis in a later encounter"
        funnel.keep(cases, step, "Check the diagnoses' dates.", "had no later encounter that was coded")
        if question.cohort:
            cases = pl.concat(
                [design.cohort.members(cases.filter("scored"), funnel), design.cohort.members(cases.filter("extra"))]
            )

        occurrences = design.outcomes()
        folds = patient_folds(
            records,
            cases.filter("scored"),
            question,
            context,
            folds=lambda limit: fit_size(self, "last-admission.folds", limit, context),
            splits="--last-admission.use-splits" if self.use_splits else None,
        )
        held_out = cases.with_columns(*stays.select("start", "end")[cases["stay"]])
        found = in_window(held_out, occurrences, records).filter(pl.col("onset") > pl.col("cutoff"))
        labelled = Labeller.of(occurrences, records).during(cases, found, context)
        when = "at the discharge before their last admission", "at that admission"
        return design.study(cases, occurrences, labelled, folds, when=when, moment="visit")

    def _returns(self, stays: pl.DataFrame) -> pl.DataFrame:
        """Every stay that follows another of its sequence, cut at that one's discharge."""
        discharge = pl.when(pl.col("number") > 0).then(pl.col("end").shift())
        opens = discharge.is_null()
        if self.gap_days is not None:
            opens |= pl.col("start") - discharge > timedelta(days=self.gap_days)
        stay = pl.int_range(pl.len(), dtype=pl.Int32)
        stays = stays.select("patient", stay=stay, cutoff=discharge, opens=opens, sequence=opens.cum_sum())
        return stays.with_columns(since=pl.col("cutoff").first().over("sequence")).filter(~pl.col("opens"))

    def score(self, study: Study, scores: Scores, context: Context) -> Results:
        return score_study(study, scores, context, resamples=self.resamples)


@hookimpl
def ehrflow_evaluators() -> dict[str, type]:
    return {"last-admission": LastAdmission}
