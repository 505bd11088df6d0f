"""Predict the labels that a data set brings along, such as a MEDS task."""

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import (
    Context,
    DataError,
    OptionError,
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
from ehrflow_core.questions import Funnel, deal_folds, describe, given_splits, resamples_option


@frozen(kw_only=True)
class GivenLabels:
    """Take cases and labels from the data set, such as the folder named by --meds.labels.

    Each task stands in for a disease. This evaluator is the default when labels are given.
    """

    use_splits: bool = option(True, "Test on the data set's own held_out patients, if it has any.")
    folds: int = option(5, "Cross-validation folds otherwise.", minimum=2, maximum=100)
    resamples: int = resamples_option()

    def design(self, records: Records, outcome: Outcome, context: Context) -> Study:
        if records.labels is None:
            raise DataError("given-labels needs labels. Pass --meds.labels FOLDER, or choose another --eval.")
        available = sorted(records.labels["task"].unique())
        tasks = list(outcome.targets or available)
        if not outcome.external and (unknown := set(tasks) - set(available)):
            raise OptionError(f"--targets {min(unknown)} is not a task. The tasks are: {', '.join(available)}.")
        given = records.labels.filter(pl.col("task").is_in(tasks)).drop_nulls().unique()
        if given.select("patient", "cutoff", "task").is_duplicated().any():
            raise DataError("The labels are both true and false for one patient, time and task. Keep one of them.")
        cases = given.select("patient", "cutoff").unique().sort("patient", "cutoff")
        patients = cases["patient"].unique().sort().to_numpy()
        funnel = Funnel()
        funnel.add("patients", len(records.patients), "Check --data.")
        funnel.add("patients with a label", len(patients), "Check that the labels belong to this data set.")
        funnel.add("cases", len(cases), "Check the labels.")

        given = given.join(cases.with_row_index("case"), on=["patient", "cutoff"])
        places = given["case"].to_numpy(), given["task"].cast(pl.Enum(tasks)).to_physical().to_numpy()
        labels, eligible, present = np.zeros((3, len(cases), len(tasks)), dtype=bool)
        labels[places], eligible[places] = given["label"].to_numpy(), True
        if self.use_splits and not outcome.external and (records.patients["split"] == "held_out").any():
            patient_folds = given_splits(records, "--given-labels.use-splits")
        else:
            folds = fit_size(self, "given-labels.folds", len(patients), context)
            patient_folds = deal_folds(records, patients, folds, outcome, context)
        return Study(
            cases=describe(cases.with_columns(scored=True, trains=True, extra=False), Timelines.of(records)),
            diseases=pl.DataFrame({"disease": tasks, "name": tasks}),
            labels=labels,
            eligible=eligible,
            present=present,
            patient_folds=patient_folds,
            grouping=outcome.grouping,
            attrition=tuple(funnel.steps),
        )

    def score(self, study: Study, scores: Scores, context: Context) -> Results:
        return score_study(study, scores, context, resamples=self.resamples)


@hookimpl
def ehrflow_evaluators() -> dict[str, type]:
    return {"given-labels": GivenLabels}
