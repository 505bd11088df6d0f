"""The default representer: what was recorded, at every depth of its hierarchy, and when."""

from typing import ClassVar

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import Context, Form, Histories, hookimpl, option
from ehrflow_core.codes import CCS, category, name_codes
from ehrflow_plugins.representers.demographic_columns import DemographicColumns
from ehrflow_plugins.representers.timeline.care import AGE, BANDS, measure_care
from ehrflow_plugins.representers.timeline.columns import CASES_A_BATCH, Counter, Cuts, FittedTimeline, concepts_of
from ehrflow_plugins.representers.timeline.summary import Summary
from ehrflow_plugins.representers.timeline.views import QUANTILES, VIEWS

_MOST_PATIENTS = 100_000  # Enough to choose columns and bins from.
_MOST_EVENTS = 10_000_000
_FEWEST_MEASURED = 20


@frozen(kw_only=True)
class Timeline:
    """Codes at every depth of their hierarchy and on several time scales, lab values, use of care and demographics."""

    needs: ClassVar[Form] = Form.HISTORIES
    gives: ClassVar[Form] = Form.MATRIX | Form.NON_NEGATIVE

    hierarchy: bool = option(True, "Also count each ICD or ATC code's prefixes, and each diagnosis's CCS group.")
    time_scales: bool = option(True, "Also mark what was recorded in the last encounter, recent months and years.")
    lab_values: bool = option(True, "Add abnormal results, and each measurement's level and trend.")
    care: bool = option(True, "Add the number, length and spacing of encounters.")
    min_patients: int = option(5, "Drop a column that fewer training patients have.", minimum=1)
    max_columns: int = option(20_000, "Keep at most this many columns of codes, the commonest.", minimum=1)

    def fit(self, inputs: Histories, context: Context) -> FittedTimeline:
        sample = _sample(inputs, context)
        with context.progress.task("Choosing the timeline's columns", 2 * len(sample)) as advance:
            used, measurements = np.zeros(len(inputs.codes), np.bool_), []
            for batch in sample.batches(cases=CASES_A_BATCH):
                summary = Summary.of(batch)
                used[summary.recorded.codes] = True
                measurements.append(pl.DataFrame({"row": summary.measured.codes, "value": summary.last_values}))
                advance(len(batch))
            cuts = _cuts(pl.concat(measurements), inputs.codes)
            concepts = concepts_of(inputs.codes, hierarchy=self.hierarchy).filter(pl.lit(pl.Series(used)).gather("row"))
            candidates = self._candidates(concepts)
            counter = Counter.of(inputs, concepts, _keys_by_view(candidates), cuts)
            patients = np.zeros(len(candidates), np.int64)
            for batch in sample.batches(cases=CASES_A_BATCH):
                summary = Summary.of(batch)
                if blocks := counter.blocks(summary, measure_care(batch, summary)):
                    patients += np.concatenate([np.diff(block.indptr) for block in blocks])
                advance(len(batch))
        commonest = np.argsort(-patients, kind="stable")[: self.max_columns]
        columns = candidates[np.sort(commonest[patients[commonest] >= self.min_patients])]
        return FittedTimeline(
            demographics=DemographicColumns.fit(inputs.cases),
            bands={name: tuple(map(float, centres)) for name, centres in BANDS.items() if self.care or name == AGE},
            keys=_keys_by_view(columns),
            names=_names(columns, cuts),
            cuts=cuts,
            hierarchy=self.hierarchy,
        )

    def _candidates(self, concepts: pl.DataFrame) -> pl.DataFrame:
        """A row for each view and concept that might make a column, view by view."""
        distinct = concepts.unique("key", keep="first", maintain_order=True).sort("key")
        # Time on every depth would multiply the columns and say nothing more.
        timed = (category() == pl.col("code")) | pl.lit(not self.hierarchy)
        parts = {
            "codes": distinct,
            "time_scales": distinct.filter(timed & pl.lit(self.time_scales)),
            "lab_values": distinct.filter(pl.col("system") != CCS, pl.lit(self.lab_values)),
        }
        return pl.concat(parts[view.part].with_columns(view=pl.lit(name)) for name, view in VIEWS.items())


def _sample(inputs: Histories, context: Context) -> Histories:
    order = context.rng("timeline sample").permutation(len(inputs))[:_MOST_PATIENTS]
    sizes = inputs.sizes()[order]
    return inputs.take(np.sort(order[np.cumsum(sizes) - sizes < _MOST_EVENTS]))


def _cuts(measurements: pl.DataFrame, codes: pl.DataFrame) -> Cuts:
    quantiles = (pl.col("value").quantile(share, "linear").alias(str(share)) for share in QUANTILES)
    table = measurements.group_by("row").agg(pl.len(), *quantiles).filter(pl.col("len") >= _FEWEST_MEASURED).sort("row")
    values = np.ascontiguousarray(table.drop("row", "len").to_numpy(), np.float32)
    return Cuts(tuple(codes["key"].gather(table["row"])), values)


def _keys_by_view(columns: pl.DataFrame) -> dict[str, tuple[str, ...]]:
    views = columns.group_by("view", maintain_order=True).agg("key")
    return {view: tuple(keys) for view, keys in views.iter_rows()}


def _names(columns: pl.DataFrame, cuts: Cuts) -> tuple[str, ...]:
    """Such as "diagnosis: Heart failure (ICD9CM 428), in the last encounter"."""
    untitled, identity = pl.col("name") == pl.col("code"), pl.format("{} {}", "system", "code")
    name = (
        pl.when(category().is_null())
        .then(pl.format("{}: any code starting with {} ({})", "kind", "code", "system"))
        .otherwise(pl.format("{}: {} ({})", "kind", "name", pl.when(untitled).then("system").otherwise(identity)))
    )
    ends = dict(zip(cuts.keys, cuts.values, strict=True))
    rows = name_codes(columns).select("view", "key", name.alias("name")).iter_rows()
    return tuple(VIEWS[view].label.format(name=name, cuts=ends.get(key)) for view, key, name in rows)


@hookimpl
def ehrflow_representers() -> dict[str, type]:
    return {"timeline": Timeline}
