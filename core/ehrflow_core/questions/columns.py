"""The other columns of patients and encounters, which count only when the user names them.

An encounter's column is known at its end. A patient's has no date, and so may hold the future.
"""

import datetime as dt
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from ehrflow_core import CODES, EVENTS, TIME, Bools, DataError, Floats, Ints, Records, Study
from ehrflow_core.metrics import mean_auc
from ehrflow_core.tables import column_name

_MOST_VALUES_AS_GROUPS = 12
# No one column that was known at the cutoff predicts this well; age reaches about 0.85 for death.
_GIVEAWAY_AUC, _GIVEAWAY_RISK, _GIVEAWAY_SHARE = 0.93, 0.95, 0.1
_LEAST_EVENTS, _MOST_CASES_CHECKED = 20, 200_000


def table_with(records: Records, name: str, where: str) -> pl.DataFrame:
    tables = (records.patients.select("sex", "race"), records.patient_columns, records.encounter_columns)
    if (table := next((table for table in tables if name in table.columns), None)) is None:
        names = ", ".join(dict.fromkeys(["age", *(column for table in tables for column in table.columns)]))
        raise DataError(f"{where}: neither patients nor encounters have a column {name}. They have: {names}.")
    return table


def column_at(records: Records, name: str, cases: pl.DataFrame, where: str) -> pl.Series:
    """Age in completed years, a patient's column, or an encounter's from the latest that had ended by the cutoff."""
    name = column_name(name)
    if name == "age":
        birth, cutoff = records.patients["birth"].gather(cases["patient"]), cases["cutoff"]
        early = (
            cutoff.dt.month().cast(pl.Int32) * 32 + cutoff.dt.day()
            < birth.dt.month().cast(pl.Int32) * 32 + birth.dt.day()
        )
        return cutoff.dt.year() - birth.dt.year() - early.cast(pl.Int32)
    table = table_with(records, name, where)
    if table is not records.encounter_columns:
        return table[name].gather(cases["patient"])
    rows = records.encounters.select("patient", known_at="end", value=table[name])
    return as_of(cases, rows.drop_nulls().sort("known_at", maintain_order=True))


def as_of(cases: pl.DataFrame, rows: pl.DataFrame) -> pl.Series:
    """The `value` of the patient's latest row that was known by each cutoff. The rows are sorted by `known_at`."""
    ordered = cases.select("patient", "cutoff").with_row_index("case").sort("cutoff")
    found = ordered.join_asof(rows, left_on="cutoff", right_on="known_at", by="patient", check_sortedness=False)
    return found.sort("case")["value"]


def as_numbers(values: pl.Series) -> pl.Series:
    """Null for what is no finite number. A comma is a decimal mark, unless it could be one of thousands."""
    numbers = values.cast(pl.String).str.replace(r"^(-?\d+),(\d{1,2}|\d{4,})$", "$1.$2").cast(pl.Float64, strict=False)
    return numbers.set(~numbers.is_finite().fill_null(True), None)


def columns_as_events(records: Records, names: Sequence[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Tables like `EVENTS` and `CODES`. A code's system is the column, and its code the value in lower case."""
    parts = [pl.DataFrame(schema={"patient": pl.Int32, "known_at": TIME, "system": pl.String, "text": pl.String})]
    for name in names:
        table = table_with(records, name, f"--covariates {name}")
        undated = pl.select(patient=pl.int_range(len(table), dtype=pl.Int32), known_at=pl.lit(dt.datetime.min, TIME))
        rows = records.encounters.select("patient", known_at="end") if table is records.encounter_columns else undated
        parts.append(rows.with_columns(system=pl.lit(name), text=table[name].str.to_lowercase()).drop_nulls())
    rows = pl.concat(parts)
    codes = rows.select("system", code="text").unique().sort("system", "code")
    codes = codes.with_columns(kind=pl.lit("column"), name=pl.format("{}: {}", "system", "code"))
    rows = rows.join(codes.select("system", text="code").with_row_index("code"), on=["system", "text"])
    events = rows.with_columns(time="known_at", encounter=None, value=as_numbers(rows["text"]), abnormal=False)
    return events.select(EVENTS.names()).cast(EVENTS).sort("patient", "known_at", "code"), codes.select(CODES.names())


def subgroup_at(records: Records, name: str, cases: pl.DataFrame) -> pl.Series:
    """Each case's value; for a column of many numbers, its quarter."""
    values = column_at(records, name, cases, f"--subgroups {name}").cast(pl.String)
    numbers = as_numbers(values)
    if numbers.null_count() > values.null_count() or numbers.n_unique() <= _MOST_VALUES_AS_GROUPS:
        # Values that differ only in case are one group, under the first spelling.
        return values.to_frame("value").select(pl.min("value").over(pl.col("value").str.to_lowercase())).to_series()
    cuts = sorted({float(f"{cut:.3g}") for cut in np.nanquantile(numbers.to_numpy(), [0.25, 0.5, 0.75])})
    bands = [f"{low:g} to under {high:g}" for low, high in pairwise(cuts)]
    names = pl.Series([f"under {cuts[0]:g}", *bands, f"{cuts[-1]:g} and over"])
    return names.gather(np.searchsorted(cuts, numbers.to_numpy(), "right")).set(numbers.is_null(), None)


def undated(records: Records, names: Sequence[str]) -> list[str]:
    return [name for name in names if name in records.patient_columns.columns]


def refuse_giveaways(records: Records, study: Study, names: Sequence[str]) -> None:
    """Refuse an undated column that nearly gives an outcome away, by its value, by its size, or by being filled in."""
    rows = np.arange(len(study.cases))[:: len(study.cases) // _MOST_CASES_CHECKED + 1]
    patients, labels, eligible = study.cases["patient"].to_numpy()[rows], study.labels[rows], study.eligible[rows]
    for name in undated(records, names):
        values = records.patient_columns[name].gather(patients).str.to_lowercase()
        numbers = as_numbers(values).fill_null(-np.inf).to_numpy()
        # A value that few patients share, such as a date of death, says only that there is one.
        shared = pl.DataFrame({"value": values, "patient": patients}).select(
            pl.col("patient").n_unique().over("value") >= 10
        )
        levels = values.set(~shared.to_series() & values.is_not_null(), "\0rare").rank("dense").fill_null(0).to_numpy()
        for column in np.flatnonzero(labels.sum(axis=0) >= _LEAST_EVENTS):
            kept = eligible[:, column]
            if _gives_away(levels[kept], numbers[kept], labels[kept, column], patients[kept] % 2 == 0):
                raise DataError(
                    f"--covariates {name} nearly gives away {study.diseases['name'][int(column)]}, and has no date, so "
                    "it was probably filled in afterwards. Leave it out, or record it with a date, as an observation."
                )


def _gives_away(levels: Ints, numbers: Floats, labels: Bools, half: Bools) -> bool:
    def counts(chosen: Bools) -> tuple[Floats, Floats]:
        size = int(levels.max()) + 1
        return np.bincount(levels[chosen], labels[chosen], size) * 1.0, np.bincount(levels[chosen], None, size) * 1.0

    def auc(scores: Floats) -> float:
        return mean_auc(scores[:, None], labels[:, None], np.ones((len(labels), 1), dtype=bool))

    # Each half of the patients is scored by the other's rates, so that many small values cannot fit by chance.
    rates = [(events + labels.mean()) / (cases + 1) for events, cases in (counts(half), counts(~half))]
    by_size = auc(np.nan_to_num(numbers))
    if max(auc(np.where(half, rates[1][levels], rates[0][levels])), by_size, 1 - by_size) >= _GIVEAWAY_AUC:
        return True
    events, cases = counts(np.ones_like(half))
    certain = (
        (events >= _LEAST_EVENTS) & (events >= _GIVEAWAY_RISK * cases) & (events >= _GIVEAWAY_SHARE * labels.sum())
    )
    return bool(certain.any() and labels.mean() < 0.5)
