"""Predict, at each discharge, what the next admission brings."""

from typing import ClassVar, Literal

import polars as pl
from attrs import evolve, frozen

from ehrflow_core import Context, OptionError, Question, Records, Results, Scores, Study, fit_size, hookimpl, option
from ehrflow_core.metrics import score_study
from ehrflow_core.questions import (
    Design,
    Labeller,
    admissions,
    deaths,
    folds_option,
    in_window,
    known_by,
    mark_tested,
    patient_folds,
    resamples_option,
    stacked,
)


@frozen(kw_only=True)
class NextAdmission:
    """Every discharge that is followed by an admission is a case, and what that admission records is predicted.

    The risks hold for patients who come back. Overlapping admissions count as one.
    """

    takes: ClassVar[tuple[str, ...]] = ("outcome", "cohort", "test-from", "test-by")
    default_for: ClassVar[tuple[str, ...]] = ("",)

    folds: int = folds_option()
    encounters: Literal["inpatient", "all"] = option(
        "inpatient", "Which encounters are admissions. Data with no inpatient stay, or no types, uses all."
    )
    use_splits: bool = option(False, "Test on the data set's own held_out patients.", per_run=True)
    resamples: int = resamples_option()

    def design(self, records: Records, question: Question, context: Context) -> Study:
        design, types = Design(records, question, context), records.encounters["inpatient"]
        visits = self.encounters == "all" or not (types.any() or types.is_null().all())
        stays, noun = (records.stays()[0], "visit") if visits else (admissions(records), "admission")
        remedy = "This design needs patients who come back. For others, give a --horizon"
        remedy += "." if visits or types.is_null().all() else ", or --next-admission.encounters all."
        design.funnel.keep(stays, f"patients with one {noun} or more", remedy, f"had no {noun}")
        cases = stays.select("patient", "start", "end", "number", cutoff=pl.col("end").shift()).filter(
            pl.col("number") > 0
        )
        cases = cases.remove(deaths(records).gather(cases["patient"]) <= pl.col("cutoff"))
        design.funnel.keep(cases, f"patients with two separate {noun}s", remedy, "did not come back")
        cases, until = mark_tested(design.cohort.members(cases, design.funnel), records, question, design.funnel)
        occurrences = design.outcomes(evolve(question, until=until))
        parts = [(cases, occurrences)]
        if until is not None:
            parts = [
                (cases.filter("scored"), occurrences),
                (cases.filter("trains", pl.col("end") <= until), known_by(occurrences, until)),
            ]
        labelled = []
        for part, known in parts:
            found = in_window(part, known, records).filter(pl.col("onset") > pl.col("cutoff"))
            labelled.append(Labeller.of(known, records).during(part, found, context))
        study = design.study(
            cases := pl.concat(part for part, _ in parts),
            occurrences,
            stacked(labelled),
            patient_folds(
                records,
                cases,
                question,
                context,
                folds=lambda limit: fit_size(self, "next-admission.folds", limit, context),
                splits="--next-admission.use-splits" if self.use_splits else None,
            ),
            when=(
                "at the end of each visit" if visits else "at each discharge",
                f"at the next {noun}, if there is one",
            ),
            moment="visit" if visits else "discharge",
            learn_until=until,
        )
        for column, disease in enumerate(study.diseases["disease"]):
            if any(text.startswith(disease) for text in question.outcomes) and study.labels[:, column].all():
                raise OptionError(
                    f"Every case of this design comes back, so {disease} is certain. Add a --horizon, such as 30d."
                )
        return study

    def score(self, study: Study, scores: Scores, context: Context) -> Results:
        return score_study(study, scores, context, resamples=self.resamples)


@hookimpl
def ehrflow_evaluators() -> dict[str, type]:
    return {"next-admission": NextAdmission}
