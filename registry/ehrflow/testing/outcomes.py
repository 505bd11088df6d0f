"""The contract of a kind of rule."""

from typing import Any

import polars as pl

from ehrflow.testing.data import midway_cases, without_future
from ehrflow.testing.shared import Checks, require
from ehrflow_core import Context, Question, Records
from ehrflow_core.questions import find_outcomes, outcomes_of


class OutcomeChecks(Checks):
    def __init__(self, plugin: Any, records: Records | None, argument: str) -> None:
        super().__init__(plugin, records)
        self.rule = f"rule:{argument}" if argument else "rule"

    def found(self, records: Records, targets: tuple[str, ...] | None = None) -> pl.DataFrame:
        question = Question(
            outcomes=(self.rule,), kinds={"rule": self.plugin}, external=targets is not None, targets=targets or ()
        )
        occurrences, _ = find_outcomes(records, question, Context())
        diseases = outcomes_of(occurrences)["disease"].gather(occurrences.rows["outcome"])
        return occurrences.rows.select("patient", "onset", "known_at", "recoded", diseases).sort(pl.all())

    def check_output(self) -> None:
        rows = self.found(self.records)
        require(not any(rows.null_count().row(0)), "Every row needs a patient and an onset.")
        require(rows["patient"].is_between(0, len(self.records.patients) - 1).all(), "`patient` is a row of patients.")
        require((rows["onset"] <= rows["known_at"]).all(), "Nothing is known before its onset.")

    def check_determinism(self) -> None:
        require(self.found(self.records).equals(self.found(self.records)), "The same records gave other rows.")

    def check_cutoff(self) -> None:
        cases, whole = midway_cases(self.records), self.found(self.records)
        cut = self.found(without_future(self.records, cases), tuple(whole["disease"].unique()))
        known = pl.col("known_at") <= pl.lit(cases["cutoff"]).gather(pl.col("patient"))
        require(
            whole.filter(known).equals(cut.filter(known)),
            "What was known by a cutoff changes when later records are removed. Give such a row a later `known_at`.",
        )
