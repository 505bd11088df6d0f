"""Who is tested: folds of patients, a data set's own split, sites, or later cutoffs."""

import datetime as dt
import hashlib
from collections.abc import Callable

import numpy as np
import polars as pl

from ehrflow_core import NEVER_HELD_OUT, VALIDATION, Context, DataError, Ints, Question, Records, end_of_day, option
from ehrflow_core.questions.cohorts import Funnel
from ehrflow_core.questions.columns import column_at
from ehrflow_core.questions.cutoffs import require_calendar
from ehrflow_core.questions.follow_up import FOR_EVER

_MOST_SITES = 100
_LEAST_TO_NAME = 5


def folds_option() -> int:
    count: int = option(5, "Cross-validation folds.", minimum=2, maximum=100, per_run=True)
    return count


def resamples_option() -> int:
    count: int = option(
        1000, "Bootstrap resamples of patients, for the 95% intervals.", minimum=20, maximum=100_000, per_run=True
    )
    return count


def lots(names: pl.Series, seed: int) -> Ints:
    """A random 64-bit number for each name, set by the seed and that name alone."""
    digests = [hashlib.blake2b(f"{seed}:{name}".encode(), digest_size=8).digest() for name in names]
    return np.frombuffer(b"".join(digests), dtype=">u8")


def shuffle_patients(patient_ids: pl.Series, patients: Ints, seed: int) -> Ints:
    """These patients in an order set by the seed and their own identifiers, not by their records."""
    return patients[np.argsort(lots(patient_ids.gather(patients), seed), kind="stable")]


def mark_tested(
    cases: pl.DataFrame, records: Records, question: Question, funnel: Funnel
) -> tuple[pl.DataFrame, dt.datetime | None]:
    """The cases with the flags `scored`, `trains` and `extra`; and, under --test-from, when learning stops."""
    if question.test_from is None:
        return cases.with_columns(scored=True, trains=True, extra=False), None
    require_calendar(records, "--test-from", "Leave it out, to test by folds of patients.")
    later = pl.col("cutoff").dt.date() >= question.test_from
    cases = cases.with_columns(scored=later, trains=~later, extra=False)
    step = f"patients with a cutoff from {question.test_from}"
    tested = funnel.keep(cases.filter("scored"), step, "Choose an earlier --test-from.", "had earlier cutoffs only")
    if question.external:
        return tested, None
    if cases["scored"].all():
        raise DataError(
            f"No cutoff precedes --test-from {question.test_from}, so nothing can train. Choose a later date."
        )
    return cases, min(end_of_day(question.test_from), tested.select(pl.min("cutoff")).item())


def patient_folds(
    records: Records,
    cases: pl.DataFrame,
    question: Question,
    context: Context,
    *,
    folds: Callable[[int], int],
    splits: str | None = None,
) -> Ints:
    """`Study.patient_folds`. `folds` gives their number from that of the patients.

    `splits` is the flag, if any, that asks for the split which came with the data.
    """
    found = np.full(len(records.patients), NEVER_HELD_OUT, dtype=np.int32)
    patients = cases["patient"].unique().sort().to_numpy()
    splits = "--cases" if question.cases is not None and "split" in question.cases.columns else splits
    if splits and (question.test_by or question.test_from):
        raise DataError(f"The split of {splits} already says who is tested. Leave out --test-by and --test-from.")
    if splits:
        return _given_splits(records, splits)
    if question.external or (question.test_from and not question.test_by):
        found[patients] = 0
    elif question.test_by:
        return _sites(records, cases, question.test_by, context)
    elif len(patients) < 2:
        raise DataError("Only one patient makes a case, which leaves nobody to learn from. Use more data.")
    else:
        order = shuffle_patients(records.patients["patient_id"], patients, context.seed)
        found[order] = np.arange(len(order)) % folds(len(patients))
    return found


def _given_splits(records: Records, flag: str) -> Ints:
    splits = records.patients["split"]
    if not (splits == "held_out").any():
        raise DataError(f"{flag} needs a data set with a held_out split, and this one has none. Leave the option out.")
    folds = {"held_out": 0, "tuning": VALIDATION}
    return splits.replace_strict(folds, default=NEVER_HELD_OUT, return_dtype=pl.Int32).to_numpy()


def _sites(records: Records, cases: pl.DataFrame, column: str, context: Context) -> Ints:
    """A patient belongs to the site that was on record at their first cutoff; one with no case, to their last site."""
    where, everyone = f"--test-by {column}", pl.select(patient=pl.int_range(len(records.patients), dtype=pl.Int32))
    moments = everyone.join(
        cases.group_by("patient").agg(pl.min("cutoff")), on="patient", how="left", maintain_order="left"
    )
    sites = column_at(records, column, moments.with_columns(pl.col("cutoff").fill_null(FOR_EVER)), where)
    sites = sites.cast(pl.String).str.to_lowercase().alias("site")
    tested = sites.gather(cases.filter("scored")["patient"].unique())
    counts = tested.drop_nulls().value_counts().sort("site")
    if not 2 <= len(counts) <= _MOST_SITES:
        raise DataError(
            f"{where} has {len(counts):,} value(s) among the cases, and needs 2 to {_MOST_SITES}. Name a site."
        )
    names = (site if count >= _LEAST_TO_NAME else "a small site" for site, count in counts.rows())
    context.progress.notice(
        f"The folds hold out each {column} in turn: {', '.join(f'{n} {s}' for n, s in enumerate(names))}."
    )
    if tested.has_nulls():
        context.progress.notice(
            f"{tested.null_count():,} patient(s) have no {column}: they train, and are never tested."
        )
    numbers = pl.int_range(len(counts), dtype=pl.Int32, eager=True)
    return sites.replace_strict(counts["site"], numbers, default=NEVER_HELD_OUT).fill_null(NEVER_HELD_OUT).to_numpy()
