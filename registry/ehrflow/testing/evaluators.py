"""The contract of an evaluator."""

from contextlib import suppress
from functools import cached_property

import numpy as np
import polars as pl

from ehrflow.config.questions import question_of
from ehrflow.config.settings import Settings
from ehrflow.testing.data import midway_cases, without_future
from ehrflow.testing.shared import Checks, for_any_records, require
from ehrflow_core import Context, EhrflowError, Floats, Question, Records, Results, Scores, Study, Timelines
from ehrflow_core.codes import group_codes

_CASE_COLUMNS = {"patient", "since", "cutoff", "age", "sex", "race", "scored", "trains", "extra"}


class EvaluatorChecks(Checks):
    @cached_property
    def question(self) -> Question:
        horizon = {"horizon": "90d"} if "horizon" in getattr(self.plugin, "takes", ()) else {}
        return question_of(Settings.of({"grouping": "category", "top": 5} | horizon))

    @cached_property
    def study(self) -> Study:
        study: Study = self.plugin.design(self.records, self.question, Context())
        return study

    def score(self, risks: Floats, jobs: int = 1) -> Results:
        thresholds = np.full((self.study.folds, len(self.study.diseases)), 0.5)
        results: Results = self.plugin.score(self.study, Scores(risks, thresholds), Context(jobs=jobs))
        return results

    @cached_property
    def random_risks(self) -> Floats:
        return np.random.default_rng(0).random(self.study.labels[self.study.scored].shape, dtype=np.float32)

    def check_output(self) -> None:
        _require_well_formed(self.study, self.records)
        require(len(self.study.scored), "No case is scored.")
        results = self.score(np.where(self.study.labels[self.study.scored], 0.9, 0.1))
        require(results.macro.auc is not None and results.macro.auc > 0.999, "Perfect scores must give an AUC of 1.")
        reported = [result.disease for result in results.by_disease]
        require(reported == self.study.diseases["disease"].to_list(), "Report each disease, in the study's order.")

    def check_determinism(self) -> None:
        first, second = self.study, self.plugin.design(self.records, self.question, Context(jobs=2))
        arrays = ("labels", "eligible", "present", "patient_folds")
        require(
            first.cases.equals(second.cases)
            and all(np.array_equal(getattr(first, a), getattr(second, a)) for a in arrays),
            "One seed gave two studies. Draw from `context.rng`.",
        )
        same = repr(self.score(self.random_risks)) == repr(self.score(self.random_risks, jobs=2))
        require(same, "One seed gave two results. Draw from `context.rng`.")

    def check_ineligible_pairs(self) -> None:
        altered = np.where(self.study.at_risk(self.study.scored), self.random_risks, np.float32(0.999))
        same = repr(self.score(altered)) == repr(self.score(self.random_risks))
        require(same, "The results depend on the scores of pairs that are not eligible.")

    def check_cutoff(self) -> None:
        _require_hidden_answers(self.study, self.records)

    def check_tiny_input(self) -> None:
        """Whatever the records, the design is sound or is refused with a clear message."""

        def is_sound_or_refused(records: Records) -> None:
            with suppress(EhrflowError):
                study = self.plugin.design(records, self.question, Context())
                _require_well_formed(study, records)
                _require_hidden_answers(study, records)

        is_sound_or_refused(without_future(self.records, midway_cases(self.records).clear()))
        for_any_records(is_sound_or_refused)


def _require_well_formed(study: Study, records: Records) -> None:
    require(set(study.cases.columns) >= _CASE_COLUMNS, f"`cases` needs the columns {sorted(_CASE_COLUMNS)}.")
    for name in ("labels", "eligible", "present"):
        array = getattr(study, name)
        fits = array.dtype == bool and array.shape == (len(study.cases), len(study.diseases))
        require(fits, f"`{name}` must be boolean, with a row for each case and a column for each disease.")
    require(not (study.labels & ~study.eligible).any(), "`labels` must be False wherever a pair is not eligible.")
    require(len(study.patient_folds) == len(records.patients), "`patient_folds` needs an entry for every patient.")


def _require_hidden_answers(study: Study, records: Records) -> None:
    events = Timelines.of(records).cut(study.cases.drop("since")).events("case", "code")
    known = events.with_columns(disease=group_codes(records.codes, study.grouping)["disease"].gather(events["code"]))
    pairs = known.join(study.diseases.select("disease").with_row_index("column"), on="disease")
    require(
        not study.eligible[pairs["case"].to_numpy(), pairs["column"].to_numpy()].any(),
        "A disease is scored for a case whose history already shows it. Cut earlier, or make the pair ineligible.",
    )
    if study.learn_until is not None:
        late = study.cases.filter(pl.col("trains") | pl.col("extra"), pl.col("cutoff") > study.learn_until)
        require(late.is_empty(), "A training case is cut after `learn_until`.")
