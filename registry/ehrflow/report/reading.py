"""A finished study as the report and the screen read it. Only this module knows how a study keeps its arrays."""

import re
from collections.abc import Callable
from functools import cached_property

import numpy as np
import polars as pl
from attrs import evolve, frozen

from ehrflow.engine.fold_run import TopEvent
from ehrflow.report.pipelines import Entry, entries_of, is_thin
from ehrflow.report.privacy import LEAST, Nested, without_locations, without_small_counts
from ehrflow.report.wording import capital, counted
from ehrflow.studies.results import StudyResult
from ehrflow_core import DEATH, EVENT, Bools, Decision, DiseaseResult, Floats, FollowUp, RiskGroup, Trust
from ehrflow_core.codes import search_terms
from ehrflow_core.metrics import (
    HeldOut,
    held_out_cases,
    pooled_bands,
    risk_bands,
    subgroups_of,
)
from ehrflow_core.questions import span_in_words


@frozen(eq=False)
class Outcome:
    """One outcome at one horizon, with the leading pipeline's figures."""

    column: int
    code: str
    name: str
    key: str  # for links and the names of files
    figures: DiseaseResult

    @property
    def trust(self) -> Trust | None:
        return self.figures.calibration

    @property
    def decisions(self) -> tuple[Decision, ...]:
        return self.figures.thresholds

    @property
    def horizon(self) -> float | None:
        return self.figures.horizon

    @property
    def within(self) -> str:
        return "" if self.horizon is None else f"within {span_in_words(self.horizon)}"

    @property
    def title(self) -> str:
        """A name that may be an abbreviation, or a column's, stays as it was typed."""
        name = capital(self.name) if len(self.name) > 4 and "_" not in self.name else self.name
        return f"{name} {self.within}".strip()

    @property
    def thin(self) -> bool:
        return is_thin(self.figures)


class Reading:
    def __init__(self, result: StudyResult) -> None:
        self.result, self.entries = result, entries_of(result)
        self.leader = self.entries[0]
        self._study, self._scored = result.study, result.study.scored
        self._tested = np.asarray(self._study.at_risk(self._scored).any(axis=1))
        self.cases = int(self._tested.sum())  # at risk of some outcome
        self.patients = self._study.cases["patient"].gather(self._scored[self._tested]).n_unique()
        steps = [step.remaining for step in reversed(self._study.attrition)]
        self.counts = Nested.of([self.cases, self.patients, len(self._scored), result.data["patients"], *steps])

    @property
    def question(self) -> str:
        return without_locations(self._study.sentence)

    @cached_property
    def noun(self) -> str:
        """Unless the user named outcomes, they are groups of diagnoses."""
        diagnoses = not self.result.study_file.get("outcome") and all(self._study.codes)
        return "disease" if diagnoses else "outcome"

    @cached_property
    def outcomes(self) -> list[Outcome]:
        found, keys = [], set()
        for column, figures in enumerate(self.leader.run.results.by_disease):
            within = span_in_words(figures.horizon) if figures.horizon and len(set(self._study.horizons)) > 1 else ""
            key = re.sub(r"[^a-z0-9]+", "-", f"{figures.disease[:40]} {within}".lower()).strip("-")
            keys.add(key := f"{key}-{column}".lstrip("-") if key in keys or key in ("", "all") else key)
            found.append(Outcome(column, figures.disease, figures.name or figures.disease, key, figures))
        return found

    @cached_property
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
        for match in self._study.matches:  # An outcome that a rule names is found by that rule's common codes.
            for place in (
                place
                for place, code in enumerate(codes)
                if f"{code}={match.rule}" in self.result.study_file.get("outcome", ())
            ):
                terms[place] = " ".join(f"{code} {name}" for code, name, count in match.codes[:50] if count >= LEAST)
        return {code: " ".join(dict.fromkeys(text.split())) for code, text in zip(codes, terms, strict=True)}

    @cached_property
    def bands(self) -> list[RiskGroup]:
        return pooled_bands(risk_bands(self.held_out(self.leader, outcome)) for outcome in self.distinct)

    @property
    def pooled(self) -> Trust | None:
        return self.leader.run.results.macro.calibration if len(self.distinct) > 1 else None

    @cached_property
    def people(self) -> pl.DataFrame:
        """The subgroups of each scored case."""
        return subgroups_of(self._study.cases[self._scored])

    @property
    def tests_later(self) -> bool:
        return self._study.tests_later

    @property
    def tested_people(self) -> pl.DataFrame:
        return self.people.filter(self._tested) if self.people.width else self.people

    @property
    def ages(self) -> pl.Series:
        return self._study.cases["age"].gather(self._scored[self._tested]).drop_nulls()

    @cached_property
    def _cases_of(self) -> Callable[[Floats, int], HeldOut]:
        return held_out_cases(self._study)

    def held_out(self, entry: Entry, outcome: Outcome) -> HeldOut:
        return self._cases_of(entry.run.scores.risks, outcome.column)

    def subgroup(self, cases: HeldOut, outcome: Outcome, attribute: str, name: str) -> HeldOut:
        """Its cases, weighted for its own rate of censoring."""
        part = cases.part((self.people[attribute] == name).to_numpy()[cases.rows])
        own = self._follow_up(part, outcome)
        return evolve(part, weights=own.weights()[:, 0].astype(float)) if own and len(part) else part

    def _follow_up(self, cases: HeldOut, outcome: Outcome) -> FollowUp | None:
        if (followed := self._study.follow_up) is None:
            return None
        place, horizon = divmod(outcome.column, len(followed.horizons))
        rows = self._scored[cases.rows]
        return FollowUp(
            followed.horizons[horizon:][:1], followed.days[rows, place, None], followed.cause[rows, place, None]
        )

    def follow_up(self, cases: HeldOut, outcome: Outcome) -> tuple[Floats, Bools, Bools] | None:
        """For each case: its days of follow-up, whether the outcome ended them, and whether a death did."""
        found = self._follow_up(cases, outcome)
        return (found.days[:, 0], found.cause[:, 0] == EVENT, found.cause[:, 0] == DEATH) if found else None

    def drivers(self, entry: Entry, outcome: Outcome) -> list[TopEvent]:
        events = entry.run.insight.top_events
        return [event for event in events if (event.disease, event.horizon) == (outcome.code, outcome.horizon)]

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
