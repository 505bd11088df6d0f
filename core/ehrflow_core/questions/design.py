"""The steps that every evaluator takes, from records and a question to a `Study`."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from attrs import Factory, define

from ehrflow_core import TIME, Context, DataError, Ints, Occurrences, Question, Records, Study, Timelines
from ehrflow_core.questions.cohorts import Cohort, Funnel
from ehrflow_core.questions.follow_up import Observation
from ehrflow_core.questions.labels import Labelled
from ehrflow_core.questions.occurrences import code_keys, find_outcomes, outcomes_of
from ehrflow_core.questions.wording import sentence, span_in_words

# With fewer still followed, each would stand for over a hundred others.
_LEAST_FOLLOWED = 0.01


@define
class Design:
    """Narrow cases with `living` and `cohort.members`, label them, and finish with `study`."""

    records: Records
    question: Question
    context: Context
    funnel: Funnel = Factory(Funnel)

    def __attrs_post_init__(self) -> None:
        self.funnel.add("patients", len(self.records.patients), "Check --data.")

    @cached_property
    def timelines(self) -> Timelines:
        return Timelines.of(self.records)

    @cached_property
    def observation(self) -> Observation:
        return Observation.of(self.records, self.timelines, self.context)

    @cached_property
    def cohort(self) -> Cohort:
        return Cohort(self.records, lambda: self.observation, self.question, self.context)

    def living(self, cases: pl.DataFrame, remedy: str) -> pl.DataFrame:
        """The cases that are alive, and under follow-up, at their cutoff."""
        alive = cases.filter(self.observation.alive(cases))
        self.funnel.keep(alive, "patients alive at a cutoff", remedy, "had died")
        followed = alive.filter(self.observation.followed(alive))
        return self.funnel.keep(followed, "patients under follow-up then", remedy, "had not yet come, or had left")

    def outcomes(self, question: Question | None = None) -> Occurrences:
        found, matches = find_outcomes(self.records, question or self.question, self.context)
        self.funnel.matches += matches
        return found

    def study(
        self,
        cases: pl.DataFrame,
        occurrences: Occurrences,
        labelled: Labelled,
        patient_folds: Ints,
        *,
        when: tuple[str, str],
        **more: Any,
    ) -> Study:
        """`when` is the cutoff and the window in words; `more` sets other fields. It refuses the unanswerable."""
        if "since" not in cases.columns:
            cases = cases.with_columns(since=pl.lit(None, TIME))
        people = self.timelines.people(cases).drop("cutoff")
        outcomes, keys = outcomes_of(occurrences), code_keys(occurrences, self.records)
        columns = np.arange(len(outcomes)).repeat(len(labelled.follow_up.horizons) if labelled.follow_up else 1)
        tested = cases["scored"].to_numpy() & (patient_folds[cases["patient"].to_numpy()] >= 0)
        self.funnel.add("cases", int(tested.sum()), "Use more data, or another split.")
        fields: dict[str, Any] = {
            "sentence": sentence(self.question, occurrences, *when),
            "tests_later": self.question.test_from is not None and not self.question.test_by,
        }
        study = Study(
            cases=cases.select("patient", "since", "cutoff", *people, "scored", "trains", "extra"),
            diseases=outcomes.select("disease", "name")[columns],
            **labelled._asdict(),
            codes=tuple(keys[column] for column in columns),
            occurrences=occurrences,
            patient_folds=patient_folds,
            grouping=self.question.grouping,
            attrition=tuple(self.funnel.steps),
            matches=tuple(self.funnel.matches),
            **fields | more,
        )
        self._require_someone_at_risk(study)
        _require_follow_up(study, tested, "case")
        if study.learn_until is not None:
            _require_follow_up(study, cases["trains"].to_numpy(), f"training case, by {study.learn_until:%Y-%m-%d},")
        return study

    def _require_someone_at_risk(self, study: Study) -> None:
        """Of an outcome that the user wrote a rule for; one among the commonest may well be common to everyone."""
        named = {text.partition("=")[0].strip() for text in self.question.outcomes} | set(self.question.outcomes)
        for column, disease in enumerate(study.diseases["disease"]):
            if disease in named and not self.question.external and not study.eligible[:, column].any():
                if study.censored is None or not study.censored[:, column].any():
                    raise DataError(
                        f"No case is at risk of {disease}: all have had it by their cutoff, or are of the other sex. "
                        "Change --cohort or --at, or add --include-repeats."
                    )
                if study.follow_up is None:
                    raise DataError(f"{disease} has begun before every cutoff, so it is no prediction. Change --at.")


def _require_follow_up(study: Study, chosen: Any, who: str) -> None:
    if study.follow_up is None or not chosen.any():
        return
    rows = np.flatnonzero(chosen)
    # The outcome with the most cases at risk shows how long patients are followed.
    sample = study.follow_up.take(rows[:: len(rows) // 50_000 + 1])
    best = [int(np.isfinite(sample.days).sum(axis=0).argmax())]
    days, cause = sample.days[:, best], sample.cause[:, best]
    weights = type(sample)(sample.horizons, days, cause).weights()
    for horizon, column in zip(sample.horizons, weights.T, strict=True):
        at_risk = np.isfinite(days).sum()
        if at_risk and (column.sum() < 0.999 * at_risk or column.max() > 1 / _LEAST_FOLLOWED):
            shown = np.nanquantile(days, 0.9)
            raise DataError(
                f"The data cannot show a horizon of {span_in_words(horizon)}: hardly a {who} is followed that long, "
                f"and nine in ten for under {shown + 1:,.0f} days. Shorten the horizon, or choose earlier cutoffs."
            )
