"""A designed study with its timelines: all that a fold works from."""

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import LEAST_PATIENTS, VALIDATION, Bools, Context, Histories, Ints, Records, Study, Timelines
from ehrflow_core.questions import Labeller


@frozen(eq=False)
class StudyData:
    """It holds no identifier and no note text, and is what a cluster receives."""

    timelines: Timelines
    study: Study
    whole: pl.DataFrame  # a case for each patient who may be learned from, cut at their last record
    whole_present: Bools | None  # what they have had, if a predictor learns from extras
    units: dict[str, str]  # `Records.usual_units`
    foreseen: Bools | None = None  # the cases whose futures a pretrained representer learned from
    pretrained: str = ""  # tells one pretrained model from another at the same path

    @classmethod
    def of(cls, records: Records, timelines: Timelines, study: Study, *, extras: bool) -> StudyData:
        patients = np.arange(len(records.patients)) if study.learn_from is None else np.flatnonzero(study.learn_from)
        whole, present = timelines.latest(patients, study.learn_until), None
        if extras:
            present = np.zeros((len(whole), len(study.diseases)), dtype=bool)
            if study.occurrences is not None:
                had = Labeller.of(study.occurrences, records).status(whole, Context())[0]
                present = had.repeat(len(study.diseases) // had.shape[1], axis=1)
        return cls(timelines, study, whole, present, records.usual_units())

    def held_out(self, fold: int) -> Bools:
        """The patients that a fold must not learn from."""
        return np.isin(self.study.patient_folds, [VALIDATION] if self.study.tests_later else [fold, VALIDATION])

    def rows(self, flag: str, patients: Bools) -> Ints:
        """The cases of these patients that have the flag."""
        cases = self.study.cases
        return np.flatnonzero(cases[flag].to_numpy() & patients[cases["patient"].to_numpy()])

    def histories(self, rows: Ints) -> Histories:
        return self.timelines.cut(self.study.cases[rows])

    def shared_codes(self) -> pl.Series:
        """The keys of the codes that several patients have. A rarer one could point to a person."""
        timelines = self.timelines.cut(self.whole)
        patients = np.zeros(len(timelines.codes), dtype=np.int64)
        for batch in timelines.batches():
            patients += np.bincount(batch.code_counts().indices, minlength=len(patients))
        return timelines.codes["key"].filter(patients >= LEAST_PATIENTS)
