"""Chosen columns of the patients and encounters tables, as features."""

from typing import ClassVar

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import (
    COLUMNS,
    LEAST_PATIENTS,
    Context,
    Features,
    Floats,
    Form,
    Histories,
    OptionError,
    hookimpl,
    option,
)
from ehrflow_core.tables import column_name

_MOST_VALUES, _MOST_NUMBERS_AS_VALUES = 200, 30
_MOSTLY = 0.95


@frozen(eq=False)
class FittedCovariates:
    column_names: tuple[str, ...]
    keys: tuple[str, ...]  # the values that have a feature each
    key_names: tuple[str, ...]
    numeric: tuple[str, ...]  # the columns of numbers, each with two features: its size, and whether there is one
    ranges: Floats  # (numeric, 3): the low end, the middle and the high end

    def transform(self, inputs: Histories) -> Features:
        latest = _latest(view := inputs.from_notes(COLUMNS))
        names = (*self.key_names, *(text for name in self.numeric for text in (name, f"{name} is recorded")))
        matrix = np.zeros((len(inputs), len(names) or 1), dtype=np.float32)
        places = view.positions(self.keys)[latest["code"].to_numpy()]
        matrix[latest["case"].to_numpy()[places >= 0], places[places >= 0]] = 1
        for number, (name, (low, middle, high)) in enumerate(zip(self.numeric, self.ranges, strict=True)):
            rows, column = latest.filter(column=name).drop_nulls("value"), len(self.keys) + 2 * number
            sizes = np.full(len(inputs), middle)
            sizes[rows["case"].to_numpy()] = rows["value"].to_numpy()
            matrix[:, column] = np.clip((sizes - low) / max(high - low, 1e-9), 0, 1)
            matrix[rows["case"].to_numpy(), column + 1] = 1
        return Features(matrix, names or ("no covariate",))


@frozen(kw_only=True)
class Covariates:
    """The latest value of each named column of patients or encounters. --covariates joins it to any pipeline."""

    needs: ClassVar[Form] = Form.HISTORIES
    gives: ClassVar[Form] = Form.MATRIX | Form.NON_NEGATIVE

    columns: tuple[str, ...] = option((), "The columns, if not those of --covariates.")

    @property
    def column_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(column_name, self.columns)))

    def fit(self, inputs: Histories, context: Context) -> FittedCovariates:
        if not self.columns:
            raise OptionError("covariates needs columns. Name them with --covariates A,B.")
        view = inputs.from_notes(COLUMNS)
        # Earlier values count too: a patient's last encounter is no guide to the kinds of encounter that there are.
        seen = view.events("case", "code", "value").unique(["case", "code"], maintain_order=True)
        seen = seen.with_columns(column=view.codes["system"].gather(seen["code"]))
        values, numeric, ranges = [], [], []
        for name in self.column_names:
            rows = seen.filter(column=name)
            counts, numbers = (
                rows["code"].value_counts().sort("count", "code", descending=[True, False]),
                rows["value"].drop_nulls(),
            )
            is_numeric = len(numbers) >= max(_MOSTLY * len(rows), 2 * LEAST_PATIENTS)
            if is_numeric:
                # The ends lie several patients in, and are rounded, so that they are nobody's own value.
                margin = max(0.01, LEAST_PATIENTS / len(numbers))
                numeric.append(name)
                ranges.append(
                    [float(f"{end:.3g}") for end in np.quantile(numbers.to_numpy(), [margin, 0.5, 1 - margin])]
                )
            if not is_numeric or len(counts) <= _MOST_NUMBERS_AS_VALUES:
                values += sorted(counts.filter(pl.col("count") >= LEAST_PATIENTS)["code"].head(_MOST_VALUES))
                if not is_numeric and not (counts["count"] >= LEAST_PATIENTS).any():
                    context.progress.notice(
                        f"No value of {name} is shared by {LEAST_PATIENTS} patients, so it is not used."
                    )
        codes = view.codes[values]
        return FittedCovariates(
            self.column_names,
            tuple(codes["key"]),
            tuple(codes["name"]),
            tuple(numeric),
            np.array(ranges).reshape(-1, 3),
        )


def _latest(view: Histories) -> pl.DataFrame:
    events = view.events("case", "code", "value")
    return events.with_columns(column=view.codes["system"].gather(events["code"])).unique(
        ["case", "column"], keep="last"
    )


@hookimpl
def ehrflow_representers() -> dict[str, type]:
    return {"covariates": Covariates}
