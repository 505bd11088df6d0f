"""Bounding the cost of training on very large data."""

import numpy as np

from ehrflow_core import Bools, Context, Ints, Labels, Matrix

_CASE_PREFERENCE = 3  # The study's own cases are this much likelier to be kept than extra rows.


def filled_rows(matrix: Matrix) -> Ints:
    """How many rows are not zero in each column."""
    if isinstance(matrix, np.ndarray):
        return np.asarray(np.count_nonzero(matrix, axis=0))
    return np.bincount(matrix.indices[matrix.data != 0], minlength=matrix.shape[1])


def commonest_columns(filled: Ints, origins: tuple[str, ...] | None, count: int) -> Ints:
    """In their own order, and never a column of zeros. Kinds of event take turns, or labs would crowd out diagnoses."""
    order = np.argsort(-filled, kind="stable")[: np.count_nonzero(filled)]
    kinds = np.array([origins[column].partition(":")[0] if origins else "" for column in order])
    turns = np.zeros(len(order), np.intp)
    for kind in np.unique(kinds):
        turns[kinds == kind] = np.arange((kinds == kind).sum())
    return np.sort(order[np.argsort(turns, kind="stable")[:count]])


def sample_rows(matrix: Matrix, labels: Labels, wanted: Bools, most_values: int, context: Context) -> Ints:
    """The wanted rows of as many random patients as hold about `most_values` features and labels."""
    stored = matrix.shape[1] if isinstance(matrix, np.ndarray) else np.diff(matrix.indptr)
    sizes = (stored + len(labels.diseases)) * wanted
    patients, owners = np.unique(labels.patients, return_inverse=True)
    turns = context.rng("row sample").random(len(patients))[owners] * np.where(labels.extra, _CASE_PREFERENCE, 1)
    order = np.argsort(turns)
    last = min(int(np.searchsorted(np.cumsum(sizes[order]), most_values)), len(order) - 1)
    return np.flatnonzero(wanted & (turns <= turns[order[last]]))
