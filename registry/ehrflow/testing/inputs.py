"""What the runner would hand to a plugin, made without any other plugin."""

import numpy as np
import polars as pl
from attrs import evolve

from ehrflow.engine.loading import timelines_for
from ehrflow_core import Context, EventSequences, EventVectors, Features, Form, Histories, Records, dense, offsets_of

_VECTOR_SIZE = 16


def histories_for(plugin: object, records: Records, cases: pl.DataFrame) -> Histories:
    """With the notes, if this plugin or fitted object reads them."""
    return timelines_for(records, [plugin], Context())[0].cut(cases)


def features_for(needs: Form, histories: Histories) -> list[Features]:
    """Each kind of features that meets the need, the likeliest first."""
    from scipy import sparse

    codes, counts = histories.codes, histories.code_counts()
    counts.data = np.minimum(counts.data / 3, 1)
    counts.indices, counts.indptr = sparse.safely_cast_index_arrays(counts)
    counted = Features(counts, tuple(codes["name"]), tuple(codes["key"]))

    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(len(codes), _VECTOR_SIZE)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    projected = Features(counts @ vectors, tuple(f"axis {n}" for n in range(_VECTOR_SIZE)))
    if Form.EVENT_VECTORS not in needs:
        return [counted, evolve(counted, matrix=dense(counts)) if Form.NON_NEGATIVE in needs else projected]

    events = histories.events("case", "code", "known_at")
    days = (histories.cases["cutoff"].gather(events["case"]) - events["known_at"]).dt.total_seconds() / 86_400
    position = events.select((1 - pl.col("known_at").rank("max") / pl.len()).over("case")).to_series()
    tokens = events["code"].to_numpy()
    floats = (column.cast(pl.Float32).to_numpy() for column in (position, days))
    frequencies = np.bincount(tokens, minlength=len(codes)) + 1
    return [
        evolve(
            projected,
            vectors=EventVectors(tuple(codes["key"]), counted.names, vectors, frequencies),
            sequences=EventSequences(offsets_of(histories.sizes()), tokens, *floats),
        )
    ]
