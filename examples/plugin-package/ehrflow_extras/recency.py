"""A representer: how lately each common code was recorded."""

from typing import ClassVar

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow import Context, Features, Form, Histories, hookimpl, option

_FEWEST_PATIENTS = 5  # A rarer code in a saved model could single a patient out.


@frozen
class FittedRecency:
    """Plain data in an attrs class, which ehrflow saves with no more code."""

    keys: tuple[str, ...]  # Codes are remembered by key: their row numbers differ between data sets.
    names: tuple[str, ...]
    half_life: float

    def transform(self, inputs: Histories) -> Features:
        # Histories hold only what was known at each cutoff, so nothing here can see the future.
        events = inputs.events("case", "code", "time")
        cutoffs = inputs.cases["cutoff"].gather(events["case"])
        days = (cutoffs - events["time"]).dt.total_days().clip(0).to_numpy()
        rows = events["case"].to_numpy()
        columns = inputs.positions(self.keys)[events["code"].to_numpy()]

        # Any other code has position -1, and so falls in the last column.
        names = (*self.names, "other code")
        matrix = np.zeros((len(inputs), len(names)), np.float32)
        np.maximum.at(matrix, (rows, columns), 0.5 ** (days / self.half_life))
        return Features(matrix, tuple(f"recent {name}" for name in names))


@frozen(kw_only=True)
class Recency:
    """How lately each common code was recorded: 1 at the cutoff, fading towards 0."""

    needs: ClassVar[Form] = Form.HISTORIES
    gives: ClassVar[Form] = Form.MATRIX | Form.NON_NEGATIVE

    # Each field becomes a flag, such as --recency.half-life, a key of study files and a line of help.
    codes: int = option(200, "How many of the commonest codes to follow.", minimum=1)
    half_life: float = option(180.0, "Days in which a record's weight halves.", minimum=1)

    def fit(self, inputs: Histories, context: Context) -> FittedRecency:
        patients = (inputs.code_counts() > 0).sum(axis=0)
        common = (
            inputs.codes.with_columns(patients=patients)
            .filter(pl.col("patients") >= _FEWEST_PATIENTS)
            .sort("patients", "key", descending=[True, False])
            .head(self.codes)
        )
        return FittedRecency(tuple(common["key"]), tuple(common["name"]), self.half_life)


@hookimpl
def ehrflow_representers() -> dict[str, type]:
    return {"recency": Recency}
