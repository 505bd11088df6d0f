"""A finished study as the report and the screen read it. Only this module knows how a study keeps its arrays."""

import re
from functools import cached_property

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow.engine.fold_run import TopEvent
from ehrflow.report.pipelines import Entry, entries_of, is_thin
from ehrflow.report.privacy import Nested, without_locations, without_small_counts
from ehrflow.report.wording import capital, counted, period
from ehrflow.studies.results import StudyResult
from ehrflow_core import Bools, DiseaseResult, Floats, Ints
from ehrflow_core.codes import search_terms
from ehrflow_core.metrics import (
    Decision,
    HeldOut,
    RiskGroup,
    Trust,
    decisions,
    pooled_bands,
    pooled_trust,
    risk_bands,
    subgroups_of,
    trust,
)


@frozen(eq=False)
class Outcome:
    """One outcome at one horizon, with the leading pipeline's figures."""

    column: int
    code: str
    name: str
    horizon: float | None  # days
    key: str  # for links and the names of files
    figures: DiseaseResult
    trust: Trust | None
    decisions: list[Decision]

    @property
    def within(self) -> str:
        return "" if self.horizon is None else f"within {period(self.horizon)}"

    @property
    def title(self) -> str:
        return f"{capital(self.name)} {self.within}".strip()

    @property
    def thin(self) -> bool:
        return is_thin(self.figures)


class Reading:
    def __init__(self, result: StudyResult) -> None:
        self.result, self.entries = result, entries_of(result)
        self.leader = self.entries[0]
        self._study, self._scored = result.study, result.study.scored
        self._patients = self._study.cases["patient"].to_numpy()[self._scored]
        self._folds = self._study.case_folds[self._scored]
        self._at_risk = self._study.eligible[self._scored]
        self._tested = np.asarray(self._at_risk.any(axis=1))
        self.cases = int(self._tested.sum())  # at risk of some outcome
        self.patients = len(np.unique(self._patients[self._tested]))
        steps = [step.remaining for step in reversed(self._study.attrition)]
        self.counts = Nested.of([self.cases, self.patients, len(self._scored), result.data["patients"], *steps])

    @property
    def question(self) -> str:
        return "From each patient's earlier record, which diagnoses come later?"

    @property
    def noun(self) -> str:
        return "disease"

    @cached_property
    def outcomes(self) -> list[Outcome]:
        found, keys = [], set()
        for column, figures in enumerate(self.leader.run.results.by_disease):
            key = re.sub(r"[^a-z0-9]+", "-", figures.disease.lower()).strip("-")[:40] or "outcome"
            keys.add(key := f"{key}-{column}" if key in keys else key)
            cases = self._held_out(self.leader, column)
            judged = trust(cases, len(self._study.diseases)), decisions(cases)
            found.append(Outcome(column, figures.disease, figures.name or figures.disease, None, key, figures, *judged))
        return found

    @property
    def distinct(self) -> list[Outcome]:
        """Each outcome once, at its longest horizon."""
        return list({outcome.code: outcome for outcome in self.outcomes}.values())

    @property
    def subject(self) -> str:
        first, *others = self.distinct
        return (
            counted(len(others) + 1, self.noun)
            if others
            else re.sub(r"^[A-Z](?=[a-z]+\b(?!'s))", lambda m: m[0].lower(), first.name)
        )

    @property
    def search_terms(self) -> dict[str, str]:
        codes = [outcome.code for outcome in self.distinct]
        terms = search_terms(codes, self._study.grouping) if len(codes) > 1 else [""]
        return {code: " ".join(dict.fromkeys(text.split())) for code, text in zip(codes, terms, strict=True)}

    @cached_property
    def bands(self) -> list[RiskGroup]:
        return pooled_bands(risk_bands(self.held_out(self.leader, outcome)) for outcome in self.distinct)

    @property
    def pooled(self) -> Trust | None:
        return pooled_trust(self.bands) if len(self.distinct) > 1 else None

    @cached_property
    def people(self) -> pl.DataFrame:
        """The subgroups of each scored case."""
        return subgroups_of(self._study.cases[self._scored])

    @property
    def tested_people(self) -> pl.DataFrame:
        return self.people.filter(self._tested) if self.people.width else self.people

    @property
    def ages(self) -> pl.Series:
        return self._study.cases["age"].gather(self._scored[self._tested]).drop_nulls()

    def held_out(self, entry: Entry, outcome: Outcome) -> HeldOut:
        return self._held_out(entry, outcome.column)

    def _held_out(self, entry: Entry, column: int) -> HeldOut:
        rows = np.flatnonzero(self._at_risk[:, column])
        risks, labels = entry.run.scores.risks[rows, column], self._study.labels[self._scored[rows], column]
        return HeldOut.of(risks, labels, None, self._patients[rows], self._folds[rows])

    def rows_of(self, cases: HeldOut, outcome: Outcome) -> Ints:
        """Where each of these cases stands among the scored ones."""
        return np.flatnonzero(self._at_risk[:, outcome.column])[cases.rows]

    def follow_up(self, cases: HeldOut, outcome: Outcome) -> tuple[Floats, Bools, Bools] | None:
        """For each case: its days of follow-up, whether the outcome ended them, and whether a death did."""
        return None

    def drivers(self, entry: Entry, outcome: Outcome) -> list[TopEvent]:
        return [event for event in entry.run.insight.top_events if event.disease == outcome.code]

    def safe(self, text: str) -> str:
        """A sentence written elsewhere, less its small counts and locations."""
        total = self.result.data["patients"]
        text = re.sub(rf"^{total:,} patients", f"{capital(self.counts.show(total))} patients", text)
        return without_small_counts(without_locations(text, self.result.study_file.get("data")))

    @property
    def caveats(self) -> list[str]:
        """What must be read along with any figure."""
        return [*self.result.caveats, *(notice for notice in self.result.notices if notice.about == "validity")]

    @cached_property
    def caution(self) -> str:
        """The caveats in a few words, for every chart, table and printed page."""
        synthetic = self.result.data["synthetic"]
        marks = {
            "Synthetic data.": synthetic,
            "Too few patients to judge.": len(self.result.caveats) > synthetic,
            "See the caveats that open the report.": len(self.caveats) > len(self.result.caveats),
        }
        return " ".join(mark for mark, applies in marks.items() if applies)
