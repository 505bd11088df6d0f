"""From histories to the columns of a timeline."""

from typing import Self

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import Features, Floats, Histories, Ints, Matrix, code_key
from ehrflow_core.codes import broader_concepts
from ehrflow_plugins.representers.demographic_columns import DemographicColumns
from ehrflow_plugins.representers.sparse_rows import stack_rows
from ehrflow_plugins.representers.timeline.care import SINCE_LAST_BEGAN, band_matrix, band_names, measure_care
from ehrflow_plugins.representers.timeline.measurements import Measurement, measure
from ehrflow_plugins.representers.timeline.summary import Summary
from ehrflow_plugins.representers.timeline.views import QUANTILES, VIEWS, Scene

EVENTS_A_BATCH, CASES_A_BATCH = 1_000_000, 25_000


def concepts_of(codes: pl.DataFrame, *, hierarchy: bool) -> pl.DataFrame:
    """row (of `codes`), kind, system, code, name and key: first of the codes themselves, then of their concepts."""
    own = codes.select("kind", "system", "code", "name").with_row_index("row")
    return (pl.concat([own, broader_concepts(codes)]) if hierarchy else own).with_columns(code_key())


@frozen(eq=False)
class Counter:
    """Fills columns from histories that share one dictionary of codes."""

    sums: dict[str, Matrix]  # for each view, codes x its columns
    cuts: Floats  # a row for each code

    @classmethod
    def of(cls, inputs: Histories, concepts: pl.DataFrame, keys: dict[str, tuple[str, ...]], cuts: Cuts) -> Self:
        from scipy import sparse

        sums = {}
        for view, wanted in keys.items():
            columns = pl.DataFrame({"key": wanted}, {"key": pl.String}).with_row_index("column")
            links = concepts.select("row", "key").join(columns, on="key").sort("column", "row")
            places = tuple(links[name].cast(pl.Int32).to_numpy() for name in ("row", "column"))
            shape = len(inputs.codes), len(wanted)
            sums[view] = sparse.csc_array((np.ones(len(links), np.float32), places), shape=shape)
        unknown = np.full((1, len(QUANTILES)), np.nan, np.float32)
        return cls(sums, np.vstack([cuts.values, unknown])[inputs.positions(cuts.keys)])

    def blocks(self, summary: Summary, quantities: dict[str, Floats]) -> list[Matrix]:
        """For each view, CSC."""
        scene = Scene(summary, quantities[SINCE_LAST_BEGAN], self.cuts[summary.measured.codes])
        blocks = []
        for view, sums in self.sums.items():
            block = VIEWS[view].measure(scene) @ sums
            block.data = VIEWS[view].values(block.data)
            blocks.append(block)
        return blocks

    def most_values(self, sizes: Ints) -> int:
        """A bound on the non-zeros, for cases with these numbers of events."""
        per_event = sum(int(np.bincount(sums.indices).max(initial=0)) for sums in self.sums.values())
        return int(np.minimum(sizes * per_event, sum(sums.shape[1] for sums in self.sums.values())).sum())


@frozen(eq=False)
class Cuts:
    """Where the bins of each measured code end, in a model of format 1."""

    keys: tuple[str, ...]
    values: Floats  # (keys, QUANTILES)


NO_CUTS = Cuts((), np.zeros((0, len(QUANTILES)), np.float32))


@frozen(eq=False)
class FittedTimeline:
    """The columns are the demographics, then the bands, then each view's concepts, then the measurements."""

    demographics: DemographicColumns
    bands: dict[str, tuple[float, ...]]
    keys: dict[str, tuple[str, ...]]  # by view
    names: tuple[str, ...]  # of the columns after the bands
    hierarchy: bool
    cuts: Cuts = NO_CUTS
    measurements: tuple[Measurement, ...] = ()

    def transform(self, inputs: Histories) -> Features:
        counter = Counter.of(inputs, concepts_of(inputs.codes, hierarchy=self.hierarchy), self.keys, self.cuts)
        general = (*self.demographics.names, *band_names(self.bands))
        names = (*general, *self.names)
        origins = ("",) * len(general) + tuple(key for keys in self.keys.values() for key in keys)
        origins += tuple(one.key for one in self.measurements for _ in one.labels)
        most_values = counter.most_values(inputs.sizes()) + len(inputs) * len(general)
        widths = [len(one.quantiles) + 1 for one in self.measurements]
        most_values += int(np.minimum(inputs.sizes() * max(widths, default=0), sum(widths)).sum())
        places = inputs.positions([one.key for one in self.measurements])
        rows = np.full(len(self.measurements), -1)
        rows[places[places >= 0]] = np.flatnonzero(places >= 0)
        blocks = (self._block(batch, counter, rows) for batch in inputs.batches(EVENTS_A_BATCH, CASES_A_BATCH))
        return Features(stack_rows(blocks, (len(inputs), len(names)), most_values), names, origins)

    def _block(self, batch: Histories, counter: Counter, rows: Ints) -> Matrix:
        from scipy import sparse

        summary = Summary.of(batch)
        quantities = measure_care(batch, summary)
        general = np.hstack([self.demographics.matrix(batch.cases), band_matrix(self.bands, quantities)])
        measured = measure(self.measurements, rows, summary.measured, summary.series)
        blocks = [sparse.csc_array(general), *counter.blocks(summary, quantities), measured]
        return sparse.hstack(blocks, format="csc").tocsr()
