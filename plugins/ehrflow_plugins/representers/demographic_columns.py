"""Age, sex and race as columns between 0 and 1, for any representer that wants them."""

from typing import Self

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import OLDEST_AGE, Floats
from ehrflow_core.assemble import spelt_as

SEXES = ("female", "male")
# A rarer value cannot be learned from, and its name in a saved model would point at a person.
FEWEST_OF_A_RACE = 5


@frozen
class DemographicColumns:
    """Age as a share of 90 years, then one column for each sex and each race. There are always three or more."""

    usual_age: float  # stands in for an unknown one
    races: tuple[str, ...]

    @classmethod
    def fit(cls, cases: pl.DataFrame, *, race: bool = True) -> Self:
        """Learn from `Histories.cases`."""
        usual_age = cases.select(pl.col("age").median().fill_null(0)).item()
        common = cases["race"].drop_nulls().value_counts().filter(pl.col("count") >= FEWEST_OF_A_RACE)
        return cls(float(usual_age), tuple(common["race"].sort()) if race else ())

    @property
    def names(self) -> tuple[str, ...]:
        return ("age", *(f"sex: {sex}" for sex in SEXES), *(f"race: {race}" for race in self.races))

    def matrix(self, cases: pl.DataFrame) -> Floats:
        """Dense float32, (cases, names)."""
        if self.races:
            cases = cases.with_columns(race=spelt_as(pl.col("race"), self.races))
        columns = [
            pl.col("age").fill_null(self.usual_age) / OLDEST_AGE,
            *(pl.col("sex").eq_missing(pl.lit(sex)) for sex in SEXES),
            *(pl.col("race").eq_missing(pl.lit(race)) for race in self.races),
        ]
        table = cases.select(column.cast(pl.Float32).alias(str(place)) for place, column in enumerate(columns))
        return np.ascontiguousarray(table.to_numpy(), dtype=np.float32)
