"""What drives a risk: how far it falls when one kind of event is taken out of the history.

This asks only the finished pipeline, so it works for every plugin. It describes the model, not causes of disease.
"""

import numpy as np
import polars as pl

from ehrflow.engine.fitted import FittedPipeline, batches
from ehrflow_core import LEAST_PATIENTS, Bools, Context, Floats, Histories, Ints

# An event is reported overall only if this many patients have it, so that it points to nobody.
_MOST_PATIENTS_AN_EVENT = 60
_MOST_CASES_SEARCHED = 20_000
_DESCRIPTION = ["kind", "system", "code", "name"]


def _views(histories: Histories) -> dict[str | None, Histories]:
    """The coded events, and whatever was found in notes."""
    return {None: histories} | {key: histories.from_notes(key) for key in histories.note_keys}


def _effects(
    pipeline: FittedPipeline, histories: Histories, cases: Ints, codes: Ints, key: str | None, context: Context
) -> Floats:
    distinct, rows = np.unique(cases, return_inverse=True)
    whole = pipeline.risks(histories.take(distinct))[rows]
    without = context.threads(pipeline.risks, batches(histories.take(cases).without(codes, key)))
    effects: Floats = whole - np.concatenate(without)
    return effects


def explain_cases(pipeline: FittedPipeline, histories: Histories, context: Context) -> tuple[pl.DataFrame, Floats]:
    """Each `case`'s codes with how often they occur; and, row for row, their effects on each of its risks."""
    parts, effects = [], []
    for key, view in _views(histories).items():
        counts = view.code_counts().tocoo()
        described = view.codes[counts.col].select(_DESCRIPTION)
        parts.append(described.with_columns(events=counts.data.astype(np.int64), case=counts.row))
        effects.append(_effects(pipeline, histories, counts.row, counts.col, key, context))
    return pl.concat(parts), np.concatenate(effects)


def explain_case(pipeline: FittedPipeline, history: Histories, disease: int, context: Context) -> pl.DataFrame:
    """For the one case of `history`: each of its codes, how often it occurs, and its `effect` on the risk."""
    codes, effects = explain_cases(pipeline, history, context)
    found = codes.drop("case").with_columns(effect=effects[:, disease])
    return found.sort("effect", *_DESCRIPTION, descending=[True, False, False, False, False])


def explain_overall(
    pipeline: FittedPipeline, histories: Histories, eligible: Bools, patients: Ints, context: Context, *, budget: int
) -> pl.DataFrame:
    """For each disease (a column of `eligible`) and code, the mean `effect` among eligible patients who have the code.

    About `budget` events are rescored: the commonest codes first, each in a sample of its patients.
    """
    rng = context.rng("explanation")
    searched = rng.permutation(np.unique(patients, return_index=True)[1])[:_MOST_CASES_SEARCHED]
    histories, eligible = histories.take(searched), eligible[searched]
    # Even a short history costs a row of scores.
    variants = int(budget / (100 + histories.sizes().sum() / max(len(histories), 1)))
    parts: list[pl.DataFrame] = []
    for key, view in _views(histories).items():
        carriers = view.code_counts().tocsc()
        counts = np.diff(carriers.indptr)
        codes = np.argsort(-counts, kind="stable")[
            : min((counts >= LEAST_PATIENTS).sum(), variants // (2 * LEAST_PATIENTS))
        ]
        each = np.minimum(counts[codes], min(variants // max(len(codes), 1), _MOST_PATIENTS_AN_EVENT))
        sums, seen = np.zeros((2, len(codes), eligible.shape[1]))
        if len(codes):
            cases = np.concatenate(
                [carriers.indices[at : at + n] for at, n in zip(carriers.indptr[codes], each, strict=True)]
            )
            effects = _effects(pipeline, histories, cases, np.repeat(codes, each), key, context)
            sums, seen = (
                np.add.reduceat(m, each.cumsum() - each, dtype=float)
                for m in (effects * eligible[cases], eligible[cases])
            )
        rows, diseases = np.nonzero(seen >= LEAST_PATIENTS)
        parts.append(
            view.codes[codes[rows]].select(
                pl.Series("disease", diseases),
                *_DESCRIPTION,
                patients=pl.Series(counts[codes[rows]], dtype=pl.Int64),
                effect=pl.Series(sums[rows, diseases] / seen[rows, diseases]),
            )
        )
    return pl.concat(parts).sort("disease", "effect", *_DESCRIPTION, descending=[False, True, *[False] * 4])
