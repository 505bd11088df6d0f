"""What the study designs share."""

import hashlib

import numpy as np
import polars as pl
from attrs import Factory, define

from ehrflow_core import (
    NEVER_HELD_OUT,
    TIME,
    VALIDATION,
    Attrition,
    Context,
    DataError,
    Ints,
    Outcome,
    Records,
    Timelines,
    option,
)


def resamples_option() -> int:
    count: int = option(1000, "Bootstrap resamples of patients, for the 95% intervals.", minimum=20, maximum=100_000)
    return count


@define
class Funnel:
    """Counts who remains after each rule, and stops the study when nobody does."""

    steps: list[Attrition] = Factory(list)

    def add(self, step: str, remaining: int, remedy: str) -> None:
        if not remaining:
            before = f" Before that rule: {self.steps[-1].remaining:,} {self.steps[-1].step}." if self.steps else ""
            raise DataError(f"No case is eligible: there are no {step}.{before} {remedy}")
        self.steps.append(Attrition(step, remaining))


def describe(cases: pl.DataFrame, timelines: Timelines) -> pl.DataFrame:
    """Complete the columns of `Study.cases`."""
    if "since" not in cases.columns:
        cases = cases.with_columns(since=pl.lit(None, TIME))
    people = timelines.cut(cases).cases.drop("cutoff")
    return cases.select("patient", "since", "cutoff", *people, "scored", "trains", "extra")


def deal_folds(records: Records, patients: Ints, folds: int, outcome: Outcome, context: Context) -> Ints:
    """`Study.patient_folds`, with these patients dealt evenly into folds."""
    patient_folds = np.full(len(records.patients), NEVER_HELD_OUT, dtype=np.int32)
    order = shuffle_patients(records.patients["patient_id"], patients, context.seed)
    patient_folds[order] = 0 if outcome.external else np.arange(len(order)) % folds
    return patient_folds


def given_splits(records: Records, flag: str) -> Ints:
    """`Study.patient_folds` from the data set's own split."""
    splits = records.patients["split"]
    if not (splits == "held_out").any():
        raise DataError(f"{flag} needs a data set with a held_out split, and this one has none. Leave the option out.")
    folds = {"held_out": 0, "tuning": VALIDATION}
    return splits.replace_strict(folds, default=NEVER_HELD_OUT, return_dtype=pl.Int32).to_numpy()


def shuffle_patients(patient_ids: pl.Series, patients: Ints, seed: int) -> Ints:
    """These patients in an order set by the seed and their own identifiers, not by their records."""
    digests = [
        hashlib.blake2b(f"{seed}:{name}".encode(), digest_size=8).digest() for name in patient_ids.gather(patients)
    ]
    return patients[np.argsort(np.frombuffer(b"".join(digests), dtype=">u8"), kind="stable")]
