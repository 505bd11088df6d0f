"""Predict what happens within a span of time after each cutoff."""

import datetime as dt
from typing import ClassVar

import polars as pl
from attrs import evolve, frozen

from ehrflow_core import (
    Context,
    Occurrences,
    OptionError,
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
    CALENDAR,
    GIVEN,
    Design,
    Labelled,
    Labeller,
    Moment,
    admissions,
    folds_option,
    in_window,
    known_by,
    lots,
    mark_tested,
    patient_folds,
    read_horizons,
    resamples_option,
    stacked,
    within,
)

_EARLIER_YEARS, _LATER_DATES, _SHORTEST_STEP = 5, 2, 180


@frozen(kw_only=True)
class Horizon:
    """Predict each outcome within --horizon of every cutoff that --at names, or that --cases lists.

    Leaving follow-up early is censoring, and death is a competing risk. A risk is a cumulative incidence.
    """

    takes: ClassVar[tuple[str, ...]] = ("outcome", "cohort", "at", "horizon", "cases", "test-from", "test-by")
    default_for: ClassVar[tuple[str, ...]] = ("horizon", "at", "cases")

    folds: int = folds_option()
    share: float = option(
        1.0, "Keep this share of the cutoffs, each by its own lot.", minimum=1e-6, maximum=1, per_run=True
    )
    use_splits: bool = option(False, "Test on the data set's own held_out patients.", per_run=True)
    resamples: int = resamples_option()

    def _check(self, question: Question) -> None:
        if not question.horizons:
            raise OptionError("This question needs a --horizon, such as 30d, 1y or stay.")
        if (
            read_horizons(question.horizons) is None
            and question.cases is None
            and not (question.at or "").lower().startswith(("admission", "first"))
        ):
            raise OptionError("--horizon stay needs a cutoff within a stay. Add --at admission+48h, or --cases.")

    def design(self, records: Records, question: Question, context: Context) -> Study:
        self._check(question)
        design, horizons = Design(records, question, context), read_horizons(question.horizons)
        moment = Moment.read(question.at or "discharge", question.kinds) if question.cases is None else None
        cases = self._cutoffs(design, moment)
        if horizons is None:
            cases = design.funnel.keep(
                _in_hospital(cases, records), "patients in a stay then", "Change --at.", "were in no stay"
            )
        cases, until = mark_tested(design.cohort.members(cases, design.funnel), records, question, design.funnel)
        occurrences = design.outcomes(evolve(question, until=until))
        folds = patient_folds(
            records,
            cases,
            question,
            context,
            folds=lambda limit: fit_size(self, "horizon.folds", limit, context),
            splits="--horizon.use-splits" if self.use_splits else None,
        )
        if question.extras and moment and moment.dates and horizons:
            cases = pl.concat([cases, _other_dates(design, moment, horizons[-1], until)])
        if until is None:
            parts = [(cases, _labelled(design, cases, occurrences, horizons, None))]
        else:
            later, earlier = cases.filter("scored"), cases.remove("scored")
            earlier = earlier.filter(pl.col("end") <= until) if horizons is None else earlier
            parts = [
                (part, _labelled(design, part, occurrences, horizons, end))
                for part, end in ((later, None), (earlier, until))
            ]
        return design.study(
            pl.concat(part for part, _ in parts),
            occurrences,
            stacked([labelled for _, labelled in parts]),
            folds,
            when=(
                moment.words if moment else "at each given cutoff",
                within(horizons) if horizons else "by the end of that stay",
            ),
            moment=GIVEN if moment is None else CALENDAR if moment.on_calendar else question.at or "discharge",
            learn_until=until,
        )

    def _cutoffs(self, design: Design, moment: Moment | None) -> pl.DataFrame:
        records, question, funnel = design.records, design.question, design.funnel
        if question.cases is not None:
            cases, remedy = question.cases.select("patient", "cutoff"), "Check the cutoffs of --cases."
            funnel.keep(cases, "patients with a given cutoff", remedy, "are not among the cases")
        elif moment is not None:
            cases, matches = moment.cutoffs(records, design.observation, question, design.context)
            funnel.matches += matches
            remedy = "Choose another --at: discharge, visit, admission+48h, yearly, a date or first RULE."
            if not moment.dates:
                funnel.keep(cases, f"patients with a cutoff {moment.words}", remedy, "had no such moment")
        if self.share < 1:
            names = records.patients["patient_id"].gather(cases["patient"]) + cases["cutoff"].dt.to_string()
            cases = cases.filter(lots(names, design.context.seed) < self.share * 2.0**64)
            funnel.keep(cases, "patients with a cutoff that was drawn", "Raise --horizon.share.", "were not drawn")
        return design.living(cases, remedy)

    def score(self, study: Study, scores: Scores, context: Context) -> Results:
        return score_study(study, scores, context, resamples=self.resamples)


def _in_hospital(cases: pl.DataFrame, records: Records) -> pl.DataFrame:
    """The cases that lie within an admission, with its `end`."""
    pairs = cases.join(admissions(records).select("patient", "start", "end"), on="patient", maintain_order="left")
    return pairs.filter(pl.col("cutoff").is_between("start", "end", "left")).drop("start")


def _other_dates(design: Design, moment: Moment, horizon: float, until: dt.datetime | None) -> pl.DataFrame:
    """Extra cases on the same day of earlier years, and where the horizon ends, so that all follow-up teaches."""
    step, observation = dt.timedelta(days=max(round(horizon), _SHORTEST_STEP)), design.observation
    earlier = (min(moment.dates) - dt.timedelta(days=365 * years) for years in range(1, _EARLIER_YEARS + 1))
    later = (max(moment.dates) + number * step for number in range(1, _LATER_DATES + 1))
    cases, _ = evolve(moment, dates=(*earlier, *later)).cutoffs(
        design.records, observation, design.question, design.context
    )
    # Where the data says only when patients left, it may hold only those who lived to enter it.
    entered = observation.span_of(cases)["stated"].fill_null(False) | (design.records.periods is None)
    entered |= cases["cutoff"].dt.date() > max(moment.dates)
    cases = design.cohort.members(cases.filter(entered & observation.alive(cases) & observation.followed(cases)))
    return cases.filter(pl.col("cutoff") < until if until else pl.lit(True)).with_columns(
        scored=False, trains=False, extra=True
    )


def _labelled(
    design: Design,
    cases: pl.DataFrame,
    occurrences: Occurrences,
    horizons: tuple[float, ...] | None,
    until: dt.datetime | None,
) -> Labelled:
    """With `until`, as if the data ended then."""
    observation = design.observation
    if until is not None:
        occurrences, observation = known_by(occurrences, until), observation.known_by(until)
    labeller = Labeller.of(occurrences, design.records)
    if horizons is not None:
        return labeller.follow(cases, observation, horizons, design.context)
    found = in_window(cases.with_columns(start="cutoff"), occurrences, design.records)
    # A code billed for this very stay is what the question asks about; a lab already drawn is no prediction.
    billed = pl.col("known_at") >= cases["end"].gather(found["case"])
    return labeller.during(
        cases, found.filter((pl.col("onset") > pl.col("cutoff")) | billed), design.context, pending_counts=True
    )


@hookimpl
def ehrflow_evaluators() -> dict[str, type]:
    return {"horizon": Horizon}
