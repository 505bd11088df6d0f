"""A pretrained representer has seen its patients' futures. These rules keep them out of every test."""

import datetime as dt
from collections.abc import Iterable

import numpy as np
import polars as pl
from attrs import evolve, frozen

from ehrflow.config.pipelines import Step
from ehrflow.config.settings import Settings
from ehrflow.engine.study_data import StudyData
from ehrflow_core import NEVER_HELD_OUT, Attrition, Bools, Context, DataError, Records, Study, code_key
from ehrflow_core.codes import broader_concepts, in_vocabulary
from ehrflow_core.questions import IsPretrained, Pretraining

_SURELY, _LIKELY, _DETECTABLE = 4, 3, 6  # standard errors
_FEWEST_TO_CALIBRATE = 10  # events, for the mean outcome


@frozen(eq=False)
class Reuse:
    name: str  # of the plugin
    seen: Pretraining
    other_patients: bool

    @classmethod
    def among(cls, steps: Iterable[Step], settings: Settings | None = None) -> list[Reuse]:
        """For fitted steps, `settings` say anew whether the patients are others: that was said of other data."""
        found = []
        for step in steps:
            if isinstance(step.plugin, IsPretrained):
                options = settings.plugin(step.name) if settings else step.plugin
                found.append(cls(step.name, step.plugin.pretraining, getattr(options, "other_patients", False)))
        return found

    def leaks(self, cases: pl.DataFrame, records: Records) -> Bools:
        """The cases whose future it may have seen."""
        if self.other_patients:
            return np.zeros(len(cases), np.bool_)
        reserved: Bools = self.seen.reserves(records.patients["patient_id"])[cases["patient"].to_numpy()]
        return self.seen.covers(cases["cutoff"], records) & ~reserved

    def rests_on_reserve(self, cases: pl.DataFrame, records: Records) -> bool:
        return not self.other_patients and bool(self.seen.covers(cases["cutoff"], records).any())

    def require_unseen(self, cases: pl.DataFrame, records: Records) -> None:
        if self.rests_on_reserve(cases, records):
            if leaks := int(self.leaks(cases, records).sum()):
                raise self.refusal(leaks, records)
            self.require_same_identifiers(records)

    def require_same_identifiers(self, records: Records) -> None:
        """Under other identifiers, the reserve rule would pick patients who were seen."""
        others = records.patients.filter(~self.seen.reserves(records.patients["patient_id"]))
        found, error = self.seen.crowd.among(others)
        if min(len(others), self.seen.patients) > _DETECTABLE * error and found < _LIKELY * error:
            raise DataError(
                "The pretrained model does not recognise these patients, so its reserve says nothing about them. If "
                f"they are different people, add --{self.name}.other-patients true. If they only have new "
                "identifiers, pretrain on this extract."
            )

    def refusal(self, count: int, records: Records) -> DataError:
        remedies = ["use reserved patients only" if self.seen.reserve else "pretrain again with --reserve 0.2"]
        if self.seen.until is None or not records.shared_calendar:
            why = "shifted dates cannot show that they come later"
        else:
            why = f"it read records up to {self.seen.until:%Y-%m-%d}"
            later = self.seen.until + dt.timedelta(days=1)
            remedies += [f"test only on cutoffs from {later:%Y-%m-%d} (see --test-from, and pretrain's --until)"]
        return DataError(
            f"The pretrained model may have seen the futures of {count:,} case(s): their patients were not reserved, "
            f"and {why}. To avoid that leak, {', or '.join(remedies)}. If these are different people, add "
            f"--{self.name}.other-patients true."
        )

    def describe(self, records: Records, context: Context) -> None:
        codes = in_vocabulary(records.codes, self.seen.known_codes)
        known = code_key().is_in(pl.Series(self.seen.known_codes, dtype=pl.String).implode())
        exact, events = codes.select(known).to_series().to_numpy(), records.events_by_code().to_numpy()
        related = np.isin(np.arange(len(codes)), broader_concepts(codes).filter(known)["row"]) & ~exact
        own, more = (events[chosen].sum() / max(events.sum(), 1) for chosen in (exact, related))
        context.progress.notice(
            f"The pretrained model knows {own:.0%} of the events by their code, and {more:.0%} more by a broader one.",
            about="model",
        )
        if self.seen.synthetic and not records.synthetic:
            context.progress.notice("The pretrained model learned from synthetic data.", about="model")


def in_their_units(records: Records, reuses: list[Reuse]) -> Records:
    return records.in_units(units) if (units := units_of(reuses)) else records


def units_of(reuses: list[Reuse]) -> dict[str, str]:
    return {key: unit for reuse in reuses for key, unit in reuse.seen.units.items()}


def without_leaks(study: Study, records: Records, reuses: list[Reuse], context: Context) -> Study:
    """The study as it is, or of the reserved patients alone, if that is the only way to test it honestly."""
    for reuse in reuses:
        tested, seen = study.cases[study.scored], reuse.seen
        if reuse.other_patients:
            _check_claim(reuse, tested, records, context)
        if not reuse.rests_on_reserve(tested, records):
            continue
        leaks = reuse.leaks(tested, records)
        if leaks.any():
            reserved = seen.reserves(records.patients["patient_id"])
            if not reserved[tested["patient"].to_numpy()].any():
                raise reuse.refusal(int(leaks.sum()), records)
            study = _narrowed(study, reserved)
        reuse.require_same_identifiers(records)
        context.progress.notice(
            f"The study is of the {seen.reserve:.0%} of patients whom pretraining reserved. That is safe only if "
            "they have the identifiers that they had then."
        )
        if study.learn_until and (seen.until is None or seen.until > study.learn_until):
            context.progress.notice(
                "Pretraining read other patients' records from the period that is tested. For a pure test of time, "
                "pretrain with --until.",
                about="validity",
            )
    return study


def _check_claim(reuse: Reuse, tested: pl.DataFrame, records: Records, context: Context) -> None:
    found, error = reuse.seen.crowd.among(records.patients)
    if found > _SURELY * error and evolve(reuse, other_patients=False).leaks(tested, records).any():
        context.progress.notice(
            f"--{reuse.name}.other-patients is true, yet many of these patients have the identifier, year of birth "
            "and sex of patients in pretraining. If they are the same people, these figures are too good.",
            about="validity",
        )


def _narrowed(study: Study, patients: Bools) -> Study:
    rows = np.flatnonzero(patients[study.cases["patient"].to_numpy()])
    cases, folds = study.cases[rows], np.where(patients, study.patient_folds, NEVER_HELD_OUT)
    tested = cases.filter("scored")["patient"].to_numpy()
    tested = tested[folds[tested] >= 0]
    # A fold may have lost all its cases.
    left = np.unique(folds[tested])
    renumbered = np.where(np.isin(folds, left), np.searchsorted(left, folds), np.minimum(folds, NEVER_HELD_OUT))
    *steps, last = study.attrition or (Attrition("cases", 0),)
    step = Attrition("patients whom pretraining reserved", len(np.unique(cases["patient"])), "were seen in pretraining")
    return evolve(
        study,
        cases=cases,
        **{name: getattr(study, name)[rows] for name in ("labels", "eligible", "present")},
        censored=None if study.censored is None else study.censored[rows],
        follow_up=study.follow_up and study.follow_up.take(rows),
        patient_folds=renumbered.astype(np.int32),
        learn_from=patients if study.learn_from is None else study.learn_from & patients,
        attrition=(*steps, step, evolve(last, remaining=len(tested))),
    )


def with_reuse(study_data: StudyData, records: Records, reuses: list[Reuse], context: Context) -> StudyData:
    for reuse in reuses:
        reuse.describe(records, context)
    return evolve(
        study_data,
        foreseen=_foreseen(study_data.study, records, reuses, context),
        pretrained="".join(reuse.seen.digest for reuse in reuses),
    )


def _foreseen(study: Study, records: Records, reuses: list[Reuse], context: Context) -> Bools | None:
    """The cases whose futures moved pretrained weights. Forecasts for them look better than they are."""
    found, patients = np.zeros(len(study.cases), np.bool_), study.cases["patient"].to_numpy()
    for reuse in reuses:
        found |= reuse.leaks(study.cases, records) & reuse.seen.learned_from(records.patients["patient_id"])[patients]
    trains = study.cases["trains"].to_numpy()
    if (found & trains).any() and study.labels[trains & ~found].sum(axis=0).mean() < _FEWEST_TO_CALIBRATE:
        context.progress.notice(
            "Too few training cases are new to the pretrained model, so risks are calibrated on cases whose futures "
            "it saw, and may be too confident. Pretrain with a larger --reserve.",
            about="model",
        )
        return None
    if count := int((found & trains).sum()):
        context.progress.notice(
            f"Pretraining may have seen the futures of {count / trains.sum():.0%} of the training cases, so these "
            f"teach and do not calibrate. If they are different people, add --{reuses[0].name}.other-patients true.",
            about="model",
        )
    return found if found.any() else None
