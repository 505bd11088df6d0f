"""What a user asks: who, from when, what, and how far ahead."""

import datetime as dt
from collections.abc import Mapping
from typing import Protocol

import polars as pl
from attrs import Factory, frozen

from ehrflow_core.context import Context
from ehrflow_core.records import Records
from ehrflow_core.study import Grouping, Occurrences


class Outcome(Protocol):
    """A kind of rule, such as `dx` in `dx:I50,428`. It serves outcomes, cohorts and cutoffs alike."""

    def find(self, argument: str, records: Records, question: Question, context: Context) -> Occurrences:
        """`argument` is what follows the colon, or is empty."""


@frozen(eq=False, kw_only=True)
class Question:
    """The rules are text, as the user wrote them. An evaluator is given only the parts that it `takes`."""

    outcomes: tuple[str, ...] = ("diagnoses",)  # each NAME=RULE, or a rule that names itself
    cohort: tuple[str, ...] = ()
    at: str | None = None
    horizons: tuple[str, ...] = ()
    cases: pl.DataFrame | None = None  # the user's own: patient, cutoff and perhaps split
    test_from: dt.date | None = None
    test_by: str | None = None
    include_repeats: bool = False
    kinds: Mapping[str, Outcome] = Factory(dict)  # the installed kinds of rule
    extras: bool = False  # Some predictor learns from other cutoffs too, so add those as extra cases.
    external: bool = False  # A saved model is tested: every case is scored, and a rule may match nothing.
    # For a rule that chooses its own outcomes, as `diagnoses` does:
    grouping: Grouping = "ccs"
    top: int = 80
    targets: tuple[str, ...] = ()
    until: dt.datetime | None = None  # it counts only what was known by then
    passed_over: pl.Expr | None = None  # and not these rows of `Records.codes`
