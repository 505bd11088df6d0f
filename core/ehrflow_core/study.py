"""Who is predicted, from when, for which diseases, and in which fold."""

from datetime import datetime
from typing import Literal

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core.arrays import Bools, Floats, Ints
from ehrflow_core.features import FollowUp, Labels
from ehrflow_core.records import TIME, Tally

type Grouping = Literal["ccs", "ccsr", "category", "exact"]
# What fewer patients have could point to one of them, so no report or model names it.
LEAST_PATIENTS = 5
NEVER_HELD_OUT = -1
VALIDATION = -2
SUBGROUP = "by "  # before the name of each further column of `Study.cases` that results are given by
OCCURRENCES = pl.Schema(
    {
        "patient": pl.Int32(),
        "outcome": pl.Int32(),  # a row of `Occurrences.outcomes`
        "encounter": pl.Int32(),  # or null
        "code": pl.Int32(),  # a row of `Records.codes`, or null
        "onset": TIME,  # when it happened; for a billed code, when its encounter began
        "known_at": TIME,
        "recurs": pl.Boolean(),  # the patient stays at risk afterwards
        "recoded": pl.Boolean(),  # it shows that the patient has had the outcome, and is never a label
    }
)


@frozen(eq=False)
class Occurrences:
    """Every time that some outcomes happened. `rows` needs patient and onset; see `OCCURRENCES` for the rest.

    Most rules find one outcome, which the user names. One that finds several lists their disease and name in
    `outcomes`. Its column `sex` limits an outcome to one sex.
    """

    rows: pl.DataFrame
    outcomes: pl.DataFrame | None = None
    unmatched: tuple[str, ...] = ()  # the parts of the rule that matched nothing
    tally: tuple[Tally, ...] = ()


@frozen
class Attrition:
    """How many patients or cases remain after a rule."""

    step: str
    remaining: int
    left_out: str = ""  # why the others left


@frozen
class Match:
    """What a rule found in the data."""

    rule: str
    patients: int
    codes: tuple[tuple[str, str, int], ...] = ()  # code, name and patients; commonest first
    unmatched: tuple[str, ...] = ()


@frozen(eq=False, kw_only=True)
class Study:
    """Cases with their labels. Folds are sets of patients, so nobody is on both sides of one.

    `cases` has the columns patient, since (null for the whole past), cutoff, age, sex, race, and three flags:
    `scored` when its patient is held out, `trains` when not, and `extra` for another cutoff of a training patient.
    A column is one outcome at one horizon, and the horizon varies fastest.
    """

    cases: pl.DataFrame
    diseases: pl.DataFrame  # disease and name of each column
    labels: Bools  # (cases, columns); False wherever not eligible
    eligible: Bools  # at risk, with a known label
    present: Bools  # has had it, as known at the cutoff
    censored: Bools | None = None  # at risk, with no known label
    follow_up: FollowUp | None = None
    codes: tuple[tuple[str, ...], ...] = ()  # for each column, the keys of the codes that make its outcome
    patient_folds: Ints  # for each patient of the records: a fold from 0, NEVER_HELD_OUT or VALIDATION
    learn_from: Bools | None = None  # the patients whose timelines may be learned from, if not all
    learn_until: datetime | None = None  # nothing known later is learned
    tests_later: bool = False  # the test is of later cutoffs, so a test patient's earlier ones train too
    grouping: Grouping
    attrition: tuple[Attrition, ...]
    sentence: str = ""  # the question in plain words
    moment: str = ""  # when a model of this study scores a patient; see `questions.current_cases`
    occurrences: Occurrences | None = None  # what the labels were made from
    matches: tuple[Match, ...] = ()

    @property
    def horizons(self) -> list[float | None]:
        """Of each column, in days."""
        each: tuple[float | None, ...] = self.follow_up.horizons if self.follow_up else (None,)
        return list(each) * (len(self.diseases) // len(each))

    def at_risk(self, rows: Ints) -> Bools:
        return self.eligible[rows] if self.censored is None else self.eligible[rows] | self.censored[rows]

    def weights(self, rows: Ints) -> Floats:
        """How much each pair of these cases counts: 0 unless it is eligible, and more where others were censored."""
        return self.follow_up.take(rows).weights() if self.follow_up else self.eligible[rows].astype(np.float32)

    @property
    def folds(self) -> int:
        return int(self.patient_folds.max(initial=NEVER_HELD_OUT)) + 1

    @property
    def case_folds(self) -> Ints:
        folds: Ints = self.patient_folds.take(self.cases["patient"].to_numpy())
        return folds

    @property
    def scored(self) -> Ints:
        """The rows of `cases` that some fold scores."""
        return np.flatnonzero(self.cases["scored"].to_numpy() & (self.case_folds >= 0))

    def labels_of(self, rows: Ints) -> Labels:
        extra, follow_up, weights = self.cases["extra"].to_numpy()[rows], None, None
        if self.follow_up:
            follow_up, weights = self.follow_up.take(rows), np.zeros((len(rows), len(self.diseases)), np.float32)
            for kind in (extra, ~extra):  # Extra cutoffs are censored at their own rate.
                weights[kind] = follow_up.take(np.flatnonzero(kind)).weights()
        return Labels(
            values=self.labels[rows],
            eligible=self.eligible[rows],
            present=self.present[rows],
            patients=self.cases["patient"].to_numpy()[rows],
            extra=extra,
            weights=weights,
            follow_up=follow_up,
            codes=self.codes or ((),) * len(self.diseases),
            diseases=tuple(self.diseases["disease"]),
            grouping=self.grouping,
        )


@frozen(eq=False)
class Scores:
    """One pipeline's predictions for `Study.scored`, in that order."""

    risks: Floats  # (cases, diseases)
    thresholds: Floats  # (folds, diseases): the risk with the best F-score on that fold's training patients
