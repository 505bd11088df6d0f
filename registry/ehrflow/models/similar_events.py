"""The nearest events in a model's embedding."""

import numpy as np
import polars as pl

from ehrflow.engine.loading import timelines_for
from ehrflow.models.model import Model
from ehrflow_core import Context, ModelError, OptionError
from ehrflow_core.assemble import assemble
from ehrflow_core.codes import normalise_drugs


def similar_events(model: Model, event: str, limit: int) -> pl.DataFrame:
    """`event` is a code, a name, or a key such as diagnosis:ICD9CM:4280."""
    nobody = assemble(patients=pl.DataFrame(schema={"patient_id": pl.String}))
    timelines, _ = timelines_for(nobody, model.pipeline.parts, Context())
    embedding = model.pipeline.features(timelines.cut(timelines.latest(np.arange(0)))).vectors
    if embedding is None:
        raise ModelError("This model has no event vectors. Fit one with --rep event2vec, or ask for a --patient.")
    tokens = pl.DataFrame({"key": embedding.keys, "name": embedding.names}).with_row_index("row")
    tokens = tokens.with_columns(
        kind=pl.col("key").str.extract("^([^:]*)"), code=pl.col("key").str.replace("^[^:]*:[^:]*:", "")
    )
    row = _find(tokens, event.strip())
    cosines = np.clip(embedding.vectors @ embedding.vectors[row], -1, 1)
    nearest = tokens.with_columns(similarity=cosines).filter(pl.col("row") != row)
    return (
        nearest.sort("similarity", descending=True, maintain_order=True)
        .head(limit)
        .select("kind", "code", "name", "similarity")
    )


def _find(tokens: pl.DataFrame, event: str) -> int:
    wanted = event.lower()
    as_drug = normalise_drugs(
        pl.DataFrame({"kind": ["medication"], "system": ["DRUG"], "code": [event], "name": [event]})
    )
    key, code, name = (pl.col(column).str.to_lowercase() for column in ("key", "code", "name"))
    for rule in (
        key == wanted,
        code == wanted,
        code == wanted.replace(".", ""),
        name == wanted,
        code == as_drug["code"][0].lower(),
        name.str.contains(wanted, literal=True) | code.str.starts_with(wanted.replace(".", "")),
    ):
        matches = tokens.filter(rule)
        if len(matches) == 1:
            return int(matches["row"][0])
        if len(matches):
            listed = "; ".join(f"{key} ({name})" for key, name in matches.head(6).select("key", "name").rows())
            raise OptionError(f"--event {event} could be several events. Give one of their keys: {listed}.")
    examples = ", ".join(tokens["code"].head(4))
    raise OptionError(f"--event {event} is not in this model's vocabulary. Give a code or a name, such as {examples}.")
