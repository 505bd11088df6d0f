"""Predict the labels that a data set brings along, such as a MEDS task."""

from typing import ClassVar

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import (
    OCCURRENCES,
    Context,
    DataError,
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
    GIVEN,
    Design,
    Labelled,
    folds_option,
    patient_folds,
    resamples_option,
)


@frozen(kw_only=True)
class GivenLabels:
    """Take cases and labels from --cases, or from the data set, as with --meds.labels.

    Each label column, or task, is an outcome. This evaluator is the default when labels are given.
    """

    takes: ClassVar[tuple[str, ...]] = ("labels", "cases", "cohort", "test-by")
    default_for: ClassVar[tuple[str, ...]] = ("labels",)

    use_splits: bool = option(True, "Test on the data set's own held_out patients, if it has any.", per_run=True)
    folds: int = folds_option()
    resamples: int = resamples_option()

    def design(self, records: Records, question: Question, context: Context) -> Study:
        if records.labels is None:
            raise DataError("given-labels needs labels. Pass --cases FILE with a 0/1 column for each outcome.")
        available = sorted(records.labels["task"].unique())
        tasks = list(question.targets or available)
        if unknown := set(tasks) - set(available):
            raise OptionError(f"The labels have no outcome {min(unknown)}. They have: {', '.join(available)}.")
        given = records.labels.filter(pl.col("task").is_in(tasks)).drop_nulls().unique()
        if given.select("patient", "cutoff", "task").is_duplicated().any():
            raise DataError("The labels are both true and false for one patient, time and task. Keep one of them.")
        cases = given.select("patient", "cutoff").unique().sort("patient", "cutoff")
        design = Design(records, question, context)
        design.funnel.keep(
            cases, "patients with a label", "Check that the labels belong to this data set.", "have no label"
        )
        cases = design.cohort.members(cases, design.funnel).with_columns(scored=True, trains=True, extra=False)

        given = given.join(cases.with_row_index("case"), on=["patient", "cutoff"])
        places = given["case"].to_numpy(), given["task"].cast(pl.Enum(tasks)).to_physical().to_numpy()
        labels, eligible, nobody = np.zeros((3, len(cases), len(tasks)), dtype=bool)
        labels[places], eligible[places] = given["label"].to_numpy(), True
        own_split = (
            self.use_splits
            and not (question.external or question.test_by)
            and (records.patients["split"] == "held_out").any()
        )
        folds = patient_folds(
            records,
            cases,
            question,
            context,
            folds=lambda limit: fit_size(self, "given-labels.folds", limit, context),
            splits="--given-labels.use-splits" if own_split else None,
        )
        outcomes = pl.DataFrame({"disease": tasks, "name": tasks}).with_columns(sex=pl.lit(None, pl.String))
        labelled, when = Labelled(labels, eligible, nobody, nobody), ("at each given cutoff", "as the labels define it")
        return design.study(
            cases, Occurrences(OCCURRENCES.to_frame(), outcomes), labelled, folds, when=when, moment=GIVEN
        )

    def score(self, study: Study, scores: Scores, context: Context) -> Results:
        return score_study(study, scores, context, resamples=self.resamples)


@hookimpl
def ehrflow_evaluators() -> dict[str, type]:
    return {"given-labels": GivenLabels}
