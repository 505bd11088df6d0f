"""Predict, from the records up to one date, the new diagnoses of the time that follows."""

import datetime as dt
from typing import ClassVar

import numpy as np
import polars as pl
from attrs import evolve, frozen

from ehrflow_core import (
    ICD9,
    ICD10,
    NEVER_HELD_OUT,
    TIME,
    VALIDATION,
    Context,
    DataError,
    Ints,
    OptionError,
    Question,
    Records,
    Results,
    Scores,
    Study,
    end_of_day,
    hookimpl,
    option,
)
from ehrflow_core.metrics import rank_by_patient, score_study
from ehrflow_core.questions import (
    CALENDAR,
    Design,
    Labelled,
    Labeller,
    keep_outcomes,
    known_by,
    require_calendar,
    resamples_option,
    shuffle_patients,
    stacked,
    within,
)

_WINDOWS = (30, 60, 90, 180)
_MOST_EXTRA_CUTOFFS = 20
_INJURY = ((pl.col("system") == ICD9) & pl.col("code").str.contains("^[89]")) | (
    (pl.col("system") == ICD10) & pl.col("code").str.contains("^[ST]")
)


@frozen(kw_only=True)
class SplitPoint:
    """Test on what follows a calendar date. Training uses other patients, cut one horizon earlier.

    Nothing known after the date is learned. Leaving follow-up early is censoring.
    """

    takes: ClassVar[tuple[str, ...]] = ("outcome", "cohort")

    date: dt.date | None = option(
        None, "The last day of the history. Unset: one horizon before the data ends.", per_run=True
    )
    horizon_days: int = option(365, "How far ahead to predict.", minimum=1, maximum=7300)
    test_share: float = option(
        0.25, "The share of patients set aside for testing.", minimum=0.01, maximum=0.99, per_run=True
    )
    test_patients: int | None = option(None, "Test on this many patients instead of a share.", minimum=1, per_run=True)
    validation_patients: int = option(0, "Patients set aside for `tune` to choose on.", minimum=0, per_run=True)
    train_patients: int | None = option(
        None, "Train the predictor on at most this many patients.", minimum=1, per_run=True
    )
    min_records: int = option(1, "Records that a patient needs to be learned from (the paper: 5).", minimum=1)
    min_test_records: int = option(1, "Records that a test patient needs (the paper: 10).", minimum=1)
    require_new_diagnosis: bool = option(False, "Test only patients who get a new disease, as the paper does.")
    min_positives: int = option(0, "Drop diseases with fewer positive training patients (the paper: 10).", minimum=0)
    skip_injuries: bool = option(False, "Make --top pass over injuries and poisonings, as the paper does.")
    threshold: float | None = option(
        0.6,
        "The risk for accuracy and F-score. `none` chooses it on training patients.",
        minimum=0,
        maximum=1,
        per_run=True,
    )
    resamples: int = resamples_option()

    def design(self, records: Records, question: Question, context: Context) -> Study:
        require_calendar(records, "split-point", "Use another --eval.")
        design, horizons = Design(records, question, context), (float(self.horizon_days),)
        split, funnel = self._split(design), design.funnel
        occurrences = design.outcomes(
            evolve(question, until=split, passed_over=_INJURY if self.skip_injuries else None)
        )

        remedy = "Choose another --split-point.date, or relax the cohort rules."
        step = f"patients with at least {self.min_test_records} record(s) by {split:%Y-%m-%d}"
        tests = funnel.keep(_with_records(design, split, self.min_test_records), step, remedy, "had fewer records")
        everyone = tests.filter(design.observation.alive(tests))["patient"].to_numpy()
        tests = design.cohort.members(design.living(tests, remedy), funnel)
        if self.require_new_diagnosis:
            found = Labeller.of(occurrences, records).follow(tests, design.observation, horizons, context)
            tests = funnel.keep(
                tests.filter(found.labels.sum(axis=1) > 0), "patients with a new diagnosis", remedy, "had none"
            )
        folds = self._sets(records, everyone, tests["patient"].to_numpy(), question, context)
        tests = tests.filter(folds[tests["patient"].to_numpy()] == 0).with_columns(
            scored=True, trains=False, extra=False
        )
        funnel.keep(tests, "test patients", "Raise --split-point.test-share.", "were kept for training")

        def training_labels(cases: pl.DataFrame) -> Labelled:
            labeller = Labeller.of(known_by(occurrences, split), records)
            return labeller.follow(cases, design.observation.known_by(split), horizons, context)

        training = tests.clear() if question.external else self._training(design, split, folds)
        if self.min_positives and not question.external:
            own = training.filter("trains", pl.Series(folds[training["patient"].to_numpy()] == NEVER_HELD_OUT))
            kept = training_labels(own).labels.sum(axis=0) >= self.min_positives
            if not kept.any():
                raise DataError(
                    f"No disease has {self.min_positives} training patients. Lower --split-point.min-positives."
                )
            occurrences = keep_outcomes(occurrences, kept)
        tested = Labeller.of(occurrences, records).follow(tests, design.observation, horizons, context)
        return design.study(
            pl.concat([tests, training]),
            occurrences,
            stacked([tested, training_labels(training)]),
            folds,
            when=(f"on {split:%Y-%m-%d}", within(horizons)),
            moment=CALENDAR,
            learn_from=np.isin(np.arange(len(folds)), _with_records(design, split, self.min_records)["patient"]),
            learn_until=split,
        )

    def _split(self, design: Design) -> dt.datetime:
        end = (design.observation.end or dt.datetime.max).date()
        day = self.date or end - dt.timedelta(days=self.horizon_days)
        if self.date is None:
            design.context.progress.notice(
                f"The split is on {day}, one horizon before the data ends; see --split-point.date."
            )
        elif 0 < (observed := (end - day).days) < self.horizon_days:
            raise OptionError(
                f"The data ends {observed} days after --split-point.date {day}, so a horizon of {self.horizon_days} "
                "days is not observed. Choose an earlier date or a shorter --split-point.horizon-days."
            )
        return end_of_day(day)

    def _sets(self, records: Records, known: Ints, testable: Ints, question: Question, context: Context) -> Ints:
        """Patients are set aside by what was known at the split, so their future cannot change who trains."""
        patient_folds = np.full(len(records.patients), NEVER_HELD_OUT, dtype=np.int32)
        order = shuffle_patients(records.patients["patient_id"], known, context.seed)
        size = len(order) if question.external else round(self.test_share * len(order))
        if self.test_patients is not None and not question.external:
            places = np.flatnonzero(np.isin(order, testable))
            if self.test_patients >= len(places):
                raise OptionError(
                    f"--split-point.test-patients is {self.test_patients}, but only {len(places)} patients can be "
                    "tested, and some must train. Lower it."
                )
            size = int(places[self.test_patients - 1]) + 1
        patient_folds[order[:size]] = 0
        patient_folds[order[size : size + self.validation_patients]] = VALIDATION
        return patient_folds

    def _training(self, design: Design, split: dt.datetime, patient_folds: Ints) -> pl.DataFrame:
        """Cases one horizon before the split, and further back as extras. Test patients' serve only `ehrflow fit`."""
        horizon, observation, parts = dt.timedelta(days=self.horizon_days), design.observation, list[pl.DataFrame]()
        for steps in range(1, 2 + _MOST_EXTRA_CUTOFFS * design.question.extras):
            if (known := _with_records(design, split - steps * horizon, self.min_records)).is_empty() and parts:
                break
            cases = design.cohort.members(known.filter(observation.alive(known) & observation.followed(known)))
            parts.append(cases.with_columns(scored=False, trains=steps == 1, extra=steps > 1))
        patients = parts[0]["patient"].to_numpy()
        free = patients[patient_folds[patients] == NEVER_HELD_OUT]
        if not len(free):
            raise DataError(
                f"No patient can train: that takes records by {split - horizon:%Y-%m-%d}, one horizon "
                "before the split, and follow-up after it. Choose a later --split-point.date or a shorter "
                "--split-point.horizon-days."
            )
        cases = pl.concat(parts)
        if self.train_patients is None:
            return cases
        chosen = shuffle_patients(design.records.patients["patient_id"], free, design.context.seed)[
            : self.train_patients
        ]
        patients = cases["patient"].to_numpy()
        return cases.filter(np.isin(patients, chosen) | (patient_folds[patients] == VALIDATION))

    def score(self, study: Study, scores: Scores, context: Context) -> Results:
        results = score_study(study, scores, context, resamples=self.resamples, threshold=self.threshold)
        windows = [days for days in _WINDOWS if days <= self.horizon_days]
        return evolve(results, by_patient=rank_by_patient(study, scores.risks, windows))


def _with_records(design: Design, cutoff: dt.datetime, least: int) -> pl.DataFrame:
    """A case for each patient with at least so many records by the cutoff."""
    cases = design.records.patients.select(patient=pl.int_range(pl.len(), dtype=pl.Int32), cutoff=pl.lit(cutoff, TIME))
    return cases.filter(design.timelines.cut(cases).sizes() >= least)


@hookimpl
def ehrflow_evaluators() -> dict[str, type]:
    return {"split-point": SplitPoint}
