"""Who is predicted, from when, for which diseases, and in which fold."""

from datetime import datetime
from typing import Literal, TypeAlias

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core.arrays import Bools, Floats, Ints
from ehrflow_core.features import Labels

Grouping: TypeAlias = Literal["ccs", "category", "exact"]
NEVER_HELD_OUT = -1
VALIDATION = -2


@frozen(kw_only=True)
class Outcome:
    """What to predict."""

    grouping: Grouping = "ccs"
    top: int = 80
    targets: tuple[str, ...] = ()
    include_repeats: bool = False
    extras: bool = False  # Some predictor learns from earlier cutoffs, so add those as extra cases.
    external: bool = False  # A saved model is tested: every case is scored, and targets may be absent from the data.


@frozen
class Attrition:
    """How many patients or cases remain after a rule."""

    step: str
    remaining: int


@frozen(eq=False, kw_only=True)
class Study:
    """Cases with their labels. Folds are sets of patients, so nobody is on both sides of one.

    `cases` has the columns patient, since (null for the whole past), cutoff, age, sex, race, and three flags:
    `scored` when its patient is held out, `trains` when not, and `extra` for an earlier cutoff of a training patient.
    """

    cases: pl.DataFrame
    diseases: pl.DataFrame  # disease, name
    labels: Bools  # (cases, diseases); False wherever not eligible
    eligible: Bools
    present: Bools  # already diagnosed, as known at the cutoff
    days: pl.DataFrame | None = None  # case, disease and days until each positive label, if there is a horizon
    patient_folds: Ints  # for each patient of the records: a fold from 0, NEVER_HELD_OUT or VALIDATION
    learn_from: Bools | None = None  # the patients whose timelines may be learned from, if not all
    learn_until: datetime | None = None  # nothing known later is learned
    grouping: Grouping
    attrition: tuple[Attrition, ...]

    @property
    def folds(self) -> int:
        return int(self.patient_folds.max(initial=NEVER_HELD_OUT)) + 1

    @property
    def case_folds(self) -> Ints:
        return self.patient_folds.take(self.cases["patient"].to_numpy())

    @property
    def scored(self) -> Ints:
        """The rows of `cases` that some fold scores."""
        return np.flatnonzero(self.cases["scored"].to_numpy() & (self.case_folds >= 0))

    def labels_of(self, rows: Ints) -> Labels:
        return Labels(
            values=self.labels[rows],
            eligible=self.eligible[rows],
            present=self.present[rows],
            patients=self.cases["patient"].to_numpy()[rows],
            extra=self.cases["extra"].to_numpy()[rows],
            diseases=tuple(self.diseases["disease"]),
            grouping=self.grouping,
        )


@frozen(eq=False)
class Scores:
    """One pipeline's predictions for `Study.scored`, in that order."""

    risks: Floats  # (cases, diseases)
    thresholds: Floats  # (folds, diseases): the risk with the best F-score on that fold's training patients
