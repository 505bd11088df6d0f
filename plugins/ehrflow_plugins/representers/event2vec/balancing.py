"""Repeating training rows so that rare diagnoses reach a least share of them."""

import numpy as np

from ehrflow_core import Bools, Context, Ints

_MOST_GROWTH = 5


def balanced_rows(marks: Bools, share: float, context: Context) -> Ints:
    """Every row once and in order, then repeats, until each column that marks any row marks this share of them all."""
    rows, rng = [np.arange(len(marks))], context.rng("balancing")
    marks = marks[:, marks.any(axis=0)]
    holders = [np.flatnonzero(column) for column in marks.T]
    counts, total = marks.sum(axis=0), len(marks)
    while len(counts) and (short := share * total - counts.min()) > 1e-9:
        if total >= _MOST_GROWTH * len(marks):
            context.progress.notice(
                f"Balancing stopped at {_MOST_GROWTH} times the training rows: they hold too few diagnoses each "
                f"for every one to reach {share:.0%}."
            )
            break
        # Small steps keep the rare diagnoses level with each other, whenever this stops.
        added = rng.choice(holders[counts.argmin()], int(np.ceil(min(short / (1 - share), len(marks) / 200))))
        rows.append(added)
        counts, total = counts + marks[added].sum(axis=0), total + len(added)
    return np.concatenate(rows)
