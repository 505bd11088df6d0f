"""The default representer: what was recorded, at every depth of its hierarchy, and when."""

from collections import defaultdict
from typing import ClassVar

import numpy as np
import polars as pl
from attrs import evolve, frozen

from ehrflow_core import Context, Form, Histories, Ints, hookimpl, option
from ehrflow_core.codes import CCS, category, name_codes
from ehrflow_plugins.representers.demographic_columns import DemographicColumns
from ehrflow_plugins.representers.timeline.care import AGE, BANDS, measure_care
from ehrflow_plugins.representers.timeline.columns import (
    CASES_A_BATCH,
    EVENTS_A_BATCH,
    NO_CUTS,
    Counter,
    FittedTimeline,
    concepts_of,
)
from ehrflow_plugins.representers.timeline.measurements import Measurement
from ehrflow_plugins.representers.timeline.summary import Series, Summary
from ehrflow_plugins.representers.timeline.views import VIEWS

_MOST_PATIENTS = 100_000  # Enough to choose columns from.
_MOST_EVENTS = 10_000_000
_MOST_IN_FULL = 50  # measured codes that get every statistic, and not just the last value
_ENOUGH_SERIES = 2000  # of one code, to place its quantiles


@frozen(kw_only=True)
class Timeline:
    """Codes at every depth of their hierarchy and on several time scales, lab values, use of care and demographics."""

    needs: ClassVar[Form] = Form.HISTORIES
    gives: ClassVar[Form] = Form.MATRIX | Form.NON_NEGATIVE

    hierarchy: bool = option(True, "Also count each ICD or ATC code's prefixes, and each diagnosis's CCS group.")
    time_scales: bool = option(True, "Also mark what was recorded in the last encounter, recent months and years.")
    lab_values: bool = option(True, "Add abnormal results, and each measurement's level, range, trend and recency.")
    care: bool = option(True, "Add the number, length and spacing of encounters.")
    min_patients: int = option(5, "Drop a column that fewer training patients have.", minimum=1)
    max_columns: int = option(20_000, "Keep at most this many columns of codes, the commonest.", minimum=1)

    def fit(self, inputs: Histories, context: Context) -> FittedTimeline:
        sample = _sample(inputs, context)
        used, summaries = np.zeros(len(inputs.codes), np.bool_), []
        results, repeats = defaultdict[int, list[Series]](list), np.zeros(len(used), np.int64)
        with context.progress.task("Choosing the timeline's columns", len(sample)) as advance:
            for batch in sample.batches(EVENTS_A_BATCH, CASES_A_BATCH):
                summary = Summary.of(batch)
                used[summary.recorded.codes] = True
                repeats += np.bincount(summary.measured.codes[summary.measured.counts > 1], minlength=len(used))
                for row in np.unique(summary.measured.codes).tolist() if self.lab_values else ():
                    if sum(len(part.counts) for part in results[row]) < _ENOUGH_SERIES:
                        # Joining makes a copy, which lets the batch's other results go.
                        results[row].append(Series.join([summary.series.take(summary.measured.of_code(row))]))
                care = measure_care(batch, summary)
                summaries.append((evolve(summary, series=summary.series.take(slice(0, 0))), care))
                advance(len(batch))
        measurements = _measurements(results, repeats, inputs.codes)
        concepts = concepts_of(inputs.codes, hierarchy=self.hierarchy).filter(pl.lit(pl.Series(used)).gather("row"))
        candidates = self._candidates(concepts, [one.key for one in measurements])
        counter = Counter.of(inputs, concepts, _keys_by_view(candidates), NO_CUTS)
        patients = np.zeros(len(candidates), np.int64)
        for summary, care in summaries:
            if blocks := counter.blocks(summary, care):
                patients += np.concatenate([np.diff(block.indptr) for block in blocks])
        commonest = np.argsort(-patients, kind="stable")[: self.max_columns]
        columns = candidates[np.sort(commonest[patients[commonest] >= self.min_patients])]
        return FittedTimeline(
            demographics=DemographicColumns.fit(inputs.cases),
            bands={name: tuple(map(float, centres)) for name, centres in BANDS.items() if self.care or name == AGE},
            keys=_keys_by_view(columns),
            names=_names(concepts, columns, measurements),
            hierarchy=self.hierarchy,
            measurements=measurements,
        )

    def _candidates(self, concepts: pl.DataFrame, measured: list[str]) -> pl.DataFrame:
        """A row for each view and concept that might make a column, view by view."""
        distinct = concepts.unique("key", keep="first", maintain_order=True).sort("key")
        # Time on every depth would multiply the columns and say nothing more.
        timed = (category() == pl.col("code")) | pl.lit(not self.hierarchy)
        parts = {
            "codes": distinct,
            "time_scales": distinct.filter(timed, pl.lit(self.time_scales), ~pl.col("key").is_in(measured)),
            "lab_values": distinct.filter(pl.col("system") != CCS, pl.lit(self.lab_values)),
        }
        views = (name for name, view in VIEWS.items() if view.part in parts)
        return pl.concat(parts[VIEWS[name].part].with_columns(view=pl.lit(name)) for name in views)


def _sample(inputs: Histories, context: Context) -> Histories:
    order = context.rng("timeline sample").permutation(len(inputs))[:_MOST_PATIENTS]
    sizes = inputs.sizes()[order]
    return inputs.take(order[np.cumsum(sizes) - sizes < _MOST_EVENTS])


def _measurements(results: dict[int, list[Series]], repeats: Ints, codes: pl.DataFrame) -> tuple[Measurement, ...]:
    """`repeats` has, for each code, how many patients have several results."""
    keys = {row: codes["key"][row] for row in results}
    rows = sorted(results, key=lambda row: (-repeats[row], keys[row]))
    fitted = (
        Measurement.fit(keys[row], Series.join(results[row]), in_full=place < _MOST_IN_FULL)
        for place, row in enumerate(rows)
    )
    return tuple(sorted(filter(None, fitted), key=lambda one: one.key))


def _keys_by_view(columns: pl.DataFrame) -> dict[str, tuple[str, ...]]:
    views = columns.group_by("view", maintain_order=True).agg("key")
    return {view: tuple(keys) for view, keys in views.iter_rows()}


def _names(concepts: pl.DataFrame, columns: pl.DataFrame, measurements: tuple[Measurement, ...]) -> tuple[str, ...]:
    """Such as "diagnosis: Heart failure (ICD9CM 428), in the last encounter"."""
    untitled, identity = pl.col("name") == pl.col("code"), pl.format("{} {}", "system", "code")
    name = (
        pl.when(category().is_null())
        .then(pl.format("{}: any code starting with {} ({})", "kind", "code", "system"))
        .otherwise(pl.format("{}: {} ({})", "kind", "name", pl.when(untitled).then("system").otherwise(identity)))
    )
    wanted = concepts.filter(pl.col("key").is_in([*columns["key"], *(one.key for one in measurements)]))
    names = dict(name_codes(wanted.unique("key", keep="first")).select("key", name.alias("name")).iter_rows())
    return (
        *(VIEWS[view].label.format(name=names[key]) for view, key in columns.select("view", "key").iter_rows()),
        *(f"{names[one.key]}, {label}" for one in measurements for label in one.labels),
    )


@hookimpl
def ehrflow_representers() -> dict[str, type]:
    return {"timeline": Timeline}
