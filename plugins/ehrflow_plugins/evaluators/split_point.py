"""Predict, from the records up to one date, the new diagnoses of the time that follows."""

import datetime as dt
from typing import Any

import numpy as np
import polars as pl
from attrs import evolve, frozen

from ehrflow_core import (
    ICD9,
    ICD10,
    NEVER_HELD_OUT,
    TIME,
    VALIDATION,
    Bools,
    Context,
    DataError,
    Ints,
    OptionError,
    Outcome,
    Records,
    Results,
    Scores,
    Study,
    Timelines,
    end_of_day,
    hookimpl,
    option,
)
from ehrflow_core.metrics import rank_by_patient, score_study
from ehrflow_core.questions import Diagnoses, Funnel, describe, resamples_option, shuffle_patients

_WINDOWS = (30, 60, 90, 180)
_MOST_EXTRA_CUTOFFS = 20
_INJURY = ((pl.col("system") == ICD9) & pl.col("code").str.contains("^[89]")) | (
    (pl.col("system") == ICD10) & pl.col("code").str.contains("^[ST]")
)


@frozen(kw_only=True)
class SplitPoint:
    """Test on what follows a calendar date. Training uses other patients, cut one horizon earlier.

    Nothing known after the date is learned. Every case needs observed follow-up.
    """

    date: dt.date | None = option(None, "The last day of the history. Unset: one horizon before the data ends.")
    horizon_days: int = option(365, "How far ahead to predict.", minimum=1, maximum=7300)
    test_share: float = option(0.25, "The share of patients set aside for testing.", minimum=0.01, maximum=0.99)
    test_patients: int | None = option(None, "Test on this many patients instead of a share.", minimum=1)
    validation_patients: int = option(0, "Patients set aside for `tune` to choose on.", minimum=0)
    train_patients: int | None = option(None, "Train the predictor on at most this many patients.", minimum=1)
    min_records: int = option(1, "Records that a patient needs to be learned from (the paper: 5).", minimum=1)
    min_test_records: int = option(1, "Records that a test patient needs (the paper: 10).", minimum=1)
    require_new_diagnosis: bool = option(False, "Test only patients who get a new disease, as the paper does.")
    min_positives: int = option(0, "Drop diseases with fewer positive training patients (the paper: 10).", minimum=0)
    skip_injuries: bool = option(False, "Make --top pass over injuries and poisonings, as the paper does.")
    threshold: float | None = option(
        0.6, "The risk for accuracy and F-score. `none` chooses it on training patients.", minimum=0, maximum=1
    )
    resamples: int = resamples_option()

    def design(self, records: Records, outcome: Outcome, context: Context) -> Study:
        if not records.shared_calendar:
            raise DataError(
                "split-point needs one calendar, but each patient's dates here are shifted by a private amount, "
                "as MIMIC's are. Use --eval last-admission."
            )
        timelines, funnel = Timelines.of(records), Funnel()
        funnel.add("patients", len(records.patients), "Check --data.")
        split = self._split(timelines, context)
        diagnoses = Diagnoses.of(records, outcome, context, split, _INJURY if self.skip_injuries else None)
        cohort = _Cohort(records, timelines, dt.timedelta(days=self.horizon_days))

        remedy = "Choose another --split-point.date, or relax the cohort rules."
        tests = cohort.known(split, self.min_test_records)
        funnel.add(
            f"patients alive on {split:%Y-%m-%d}, with at least {self.min_test_records} record(s)", len(tests), remedy
        )
        everyone = tests["patient"].to_numpy()
        tests = cohort.followed(tests, split)
        funnel.add(f"patients observed in the next {self.horizon_days} days", len(tests), remedy)
        if self.require_new_diagnosis:
            tests = tests.filter(cohort.label(tests, diagnoses)["labels"].any(axis=1))
            funnel.add("patients with a new diagnosis", len(tests), remedy)
        patient_folds = self._sets(records, everyone, tests["patient"].to_numpy(), outcome, context)
        tests = tests.filter(patient_folds[tests["patient"].to_numpy()] == 0)
        funnel.add("test cases", len(tests), "Raise --split-point.test-share.")

        parts = [(tests.with_columns(scored=True, trains=False, extra=False), diagnoses)]
        if not outcome.external:
            training = self._training(cohort, split, patient_folds, outcome, context)
            parts.append((training, diagnoses.known_by(split)))
        labelled = [cohort.label(cases, known) for cases, known in parts]
        study = Study(
            cases=describe(pl.concat(cases for cases, _ in parts), timelines),
            diseases=diagnoses.diseases,
            **{name: np.concatenate([part[name] for part in labelled]) for name in ("labels", "eligible", "present")},
            days=labelled[0]["days"],
            patient_folds=patient_folds,
            learn_from=np.isin(
                np.arange(len(patient_folds)), cohort.known(split, self.min_records, alive=False)["patient"]
            ),
            learn_until=split,
            grouping=outcome.grouping,
            attrition=tuple(funnel.steps),
        )
        return study if outcome.external else self._without_rare_diseases(study)

    def _split(self, timelines: Timelines, context: Context) -> dt.datetime:
        # Not the very last date: a few mistyped ones lie far in the future.
        end: Any = timelines.patients["last"].quantile(0.995, "lower")
        if end is None:
            raise DataError("The data has no dated record. Check it with `ehrflow inspect`.")
        day = self.date or end.date() - dt.timedelta(days=self.horizon_days)
        if self.date is None:
            context.progress.notice(f"The split is on {day}, one horizon before the data ends; see --split-point.date.")
        elif 0 < (observed := (end.date() - day).days) < 0.9 * self.horizon_days:
            raise OptionError(
                f"The data ends {observed} days after --split-point.date {day}, so a horizon of {self.horizon_days} "
                "days is not observed. Choose an earlier date or a shorter --split-point.horizon-days."
            )
        return end_of_day(day)

    def _sets(self, records: Records, known: Ints, testable: Ints, outcome: Outcome, context: Context) -> Ints:
        """Patients are set aside by what was known at the split, so their future cannot change who trains."""
        patient_folds = np.full(len(records.patients), NEVER_HELD_OUT, dtype=np.int32)
        order = shuffle_patients(records.patients["patient_id"], known, context.seed)
        size = len(order) if outcome.external else round(self.test_share * len(order))
        if self.test_patients is not None and not outcome.external:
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

    def _training(
        self, cohort: "_Cohort", split: dt.datetime, patient_folds: Ints, outcome: Outcome, context: Context
    ) -> pl.DataFrame:
        """Cases one horizon before the split, and further back as extras. Test patients' serve only `ehrflow fit`."""
        parts: list[pl.DataFrame] = []
        for steps in range(1, 2 + _MOST_EXTRA_CUTOFFS * outcome.extras):
            cutoff = split - steps * cohort.horizon
            if (known := cohort.known(cutoff, self.min_records)).is_empty() and parts:
                break
            parts.append(cohort.followed(known, cutoff).with_columns(scored=False, trains=steps == 1, extra=steps > 1))
        patients = parts[0]["patient"].to_numpy()
        free = patients[patient_folds[patients] == NEVER_HELD_OUT]
        if not len(free):
            raise DataError(
                f"No patient can train: that takes records by {split - cohort.horizon:%Y-%m-%d}, one horizon "
                "before the split, and follow-up after it. Choose a later --split-point.date or a shorter "
                "--split-point.horizon-days."
            )
        cases = pl.concat(parts)
        if self.train_patients is None:
            return cases
        chosen = shuffle_patients(cohort.records.patients["patient_id"], free, context.seed)[: self.train_patients]
        patients = cases["patient"].to_numpy()
        return cases.filter(np.isin(patients, chosen) | (patient_folds[patients] == VALIDATION))

    def _without_rare_diseases(self, study: Study) -> Study:
        training = study.cases["trains"].to_numpy() & (study.case_folds == NEVER_HELD_OUT)
        kept: Bools = study.labels[training].sum(axis=0) >= self.min_positives
        if kept.all() or study.days is None:
            return study
        if not kept.any():
            raise DataError(
                f"No disease has {self.min_positives} training patients. Lower --split-point.min-positives."
            )
        numbers = pl.when(pl.Series(kept)).then(pl.Series(kept.cumsum() - 1))
        return evolve(
            study,
            diseases=study.diseases.filter(kept),
            labels=study.labels[:, kept],
            eligible=study.eligible[:, kept],
            present=study.present[:, kept],
            days=study.days.with_columns(
                disease=pl.select(numbers).to_series().gather(study.days["disease"])
            ).drop_nulls(),
        )

    def score(self, study: Study, scores: Scores, context: Context) -> Results:
        results = score_study(study, scores, context, resamples=self.resamples, threshold=self.threshold)
        windows = [days for days in _WINDOWS if days <= self.horizon_days]
        return evolve(results, by_patient=rank_by_patient(study, scores.risks, windows))


@frozen(eq=False)
class _Cohort:
    """The cases and labels of one cutoff date."""

    records: Records
    timelines: Timelines
    horizon: dt.timedelta

    def known(self, cutoff: dt.datetime, least: int, *, alive: bool = True) -> pl.DataFrame:
        """Patients with at least so many records by the cutoff."""
        cases = self.records.patients.select(
            patient=pl.int_range(pl.len(), dtype=pl.Int32), cutoff=pl.lit(cutoff, TIME)
        )
        living = (self.records.patients["death"] > cutoff).fill_null(True) | (not alive)
        return cases.filter(living & pl.Series(self.timelines.cut(cases).sizes() >= least))

    def followed(self, cases: pl.DataFrame, cutoff: dt.datetime) -> pl.DataFrame:
        """The cases for which no diagnosis means no disease: inside an observation period, or else seen again."""
        end = cutoff + self.horizon
        if (periods := self.records.periods) is not None:
            death = self.records.patients["death"].gather(periods["patient"]).fill_null(end).dt.date()
            covering = periods.filter(
                pl.col("start") <= cutoff, pl.col("end").dt.date() >= pl.min_horizontal(death, end.date())
            )
            return cases.filter(pl.col("patient").is_in(covering["patient"].implode()))
        visitors = self.timelines.stays.filter(pl.col("start").is_between(cutoff, end, "right"))["patient"]
        ahead = self.timelines.cut(cases.with_columns(since="cutoff", cutoff=pl.lit(end, TIME)))
        return cases.filter(pl.col("patient").is_in(visitors.implode()) | pl.Series(ahead.sizes() > 0))

    def label(self, cases: pl.DataFrame, diagnoses: Diagnoses) -> dict[str, Any]:
        pairs = cases.lazy().with_row_index("case").join(diagnoses.recorded.lazy(), on="patient")
        wait = pl.col("onset") - pl.col("cutoff")
        ahead = pairs.filter(pl.col("onset") > pl.col("cutoff"), wait <= self.horizon).group_by("case", "disease")
        days = ahead.agg(days=wait.min().dt.total_seconds() / 86_400).sort("case", "disease").collect()
        eligible = diagnoses.eligible(cases)
        if diagnoses.include_repeats:  # Even then, a diagnosis of an encounter still open is no prediction.
            pending = pairs.filter(pl.col("cutoff").is_between("onset", "known_at", "left")).select("case", "disease")
            eligible &= ~diagnoses.mark(pending.collect(), len(cases))
        labels = diagnoses.mark(days, len(cases)) & eligible
        return {"labels": labels, "eligible": eligible, "present": diagnoses.present(cases), "days": days}


@hookimpl
def ehrflow_evaluators() -> dict[str, type]:
    return {"split-point": SplitPoint}
