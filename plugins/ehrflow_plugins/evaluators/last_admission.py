"""Predict the diagnoses of each patient's last admission from the ones before."""

from datetime import timedelta

import polars as pl
from attrs import frozen

from ehrflow_core import (
    Context,
    DataError,
    Ints,
    Outcome,
    Records,
    Results,
    Scores,
    Study,
    Timelines,
    fit_size,
    hookimpl,
    option,
)
from ehrflow_core.metrics import score_study
from ehrflow_core.questions import Diagnoses, Funnel, deal_folds, describe, given_splits, resamples_option


@frozen(kw_only=True)
class LastAdmission:
    """Hold out each patient's last admission, and predict its diagnoses from the discharge before it.

    Overlapping admissions count as one. Folds group by patient.
    """

    folds: int = option(5, "Cross-validation folds.", minimum=2, maximum=100)
    gap_days: int | None = option(
        None,
        "Start a new sequence, with a case of its own, after a longer gap between admissions.",
        minimum=0,
        maximum=36_500,
    )
    use_splits: bool = option(False, "Test on the data set's own held_out patients instead of cross-validating.")
    resamples: int = resamples_option()

    def design(self, records: Records, outcome: Outcome, context: Context) -> Study:
        funnel, timelines = Funnel(), Timelines.of(records)
        funnel.add("patients", len(records.patients), "Check --data.")
        stays, stay_of_encounter = records.stays()
        remedy = "last-admission needs patients who come back; for other data try --eval split-point."
        funnel.add("patients with an encounter", stays["patient"].n_unique(), remedy)
        funnel.add("patients with two separate encounters", stays.filter(pl.col("number") == 1).height, remedy)

        # An admission that nobody coded says nothing of its diseases, so it cannot be a label.
        is_diagnosis = (records.codes["kind"] == "diagnosis").gather(records.events["code"])
        coded = stay_of_encounter.gather(records.events["encounter"].filter(is_diagnosis).drop_nulls().unique())
        cases = self._returns(stays)
        if self.gap_days is not None:
            step = f"patients who came back within {self.gap_days} days"
            funnel.add(step, cases["patient"].n_unique(), "Raise --last-admission.gap-days.")
        cases = cases.filter(pl.col("stay").is_in(coded.implode()))
        last = pl.col("stay") == pl.col("stay").max().over("sequence")
        cases = cases.with_columns(scored=last, trains=last, extra=~last).filter(last | outcome.extras)
        patients = cases["patient"].unique().sort().to_numpy()
        funnel.add("patients with a diagnosis in a later encounter", len(patients), "Check the diagnoses' dates.")
        funnel.add("cases", int(cases["scored"].sum()), remedy)

        diagnoses = Diagnoses.of(records, outcome, context)
        recorded = diagnoses.recorded
        found = recorded.select("disease", stay=stay_of_encounter.gather(recorded["encounter"]))
        eligible = diagnoses.eligible(cases)
        return Study(
            cases=describe(cases, timelines),
            diseases=diagnoses.diseases,
            labels=diagnoses.mark(cases.with_row_index("case").join(found, on="stay"), len(cases)) & eligible,
            eligible=eligible,
            present=diagnoses.present(cases),
            patient_folds=self._folds(records, patients, outcome, context),
            grouping=outcome.grouping,
            attrition=tuple(funnel.steps),
        )

    def _returns(self, stays: pl.DataFrame) -> pl.DataFrame:
        """Every stay that follows another of its sequence, cut at that one's discharge."""
        discharge = pl.when(pl.col("number") > 0).then(pl.col("end").shift())
        opens = discharge.is_null()
        if self.gap_days is not None:
            opens |= pl.col("start") - discharge > timedelta(days=self.gap_days)
        stay = pl.int_range(pl.len(), dtype=pl.Int32)
        stays = stays.select("patient", stay=stay, cutoff=discharge, opens=opens, sequence=opens.cum_sum())
        return stays.with_columns(since=pl.col("cutoff").first().over("sequence")).filter(~pl.col("opens"))

    def _folds(self, records: Records, patients: Ints, outcome: Outcome, context: Context) -> Ints:
        if self.use_splits:
            return given_splits(records, "--last-admission.use-splits")
        if outcome.external:
            return deal_folds(records, patients, 1, outcome, context)
        if len(patients) < 2:
            raise DataError("Only one patient makes a case, which leaves nobody to learn from. Use more data.")
        return deal_folds(
            records, patients, fit_size(self, "last-admission.folds", len(patients), context), outcome, context
        )

    def score(self, study: Study, scores: Scores, context: Context) -> Results:
        return score_study(study, scores, context, resamples=self.resamples)


@hookimpl
def ehrflow_evaluators() -> dict[str, type]:
    return {"last-admission": LastAdmission}
