"""Deep Patient's raw vector: demographics, and how often each code occurs."""

from typing import ClassVar, Literal

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import Context, Features, Floats, Form, Histories, Ints, Matrix, hookimpl, option
from ehrflow_plugins.representers.demographic_columns import DemographicColumns
from ehrflow_plugins.representers.sparse_rows import stack_rows

type Scaling = Literal["log", "linear"]


@frozen(eq=False)
class FittedCounts:
    """The columns are the demographics, then the codes of `keys`, then the abnormal results of `abnormal_keys`."""

    demographics: DemographicColumns
    keys: tuple[str, ...]
    abnormal_keys: tuple[str, ...]
    names: tuple[str, ...]  # of the counted columns
    ceilings: Floats  # the count that becomes 1, for each counted column
    scaling: Scaling

    def transform(self, inputs: Histories) -> Features:
        abnormal = inputs.positions(self.abnormal_keys)
        places = inputs.positions(self.keys), np.where(abnormal < 0, -1, abnormal + len(self.keys))
        people = self.demographics.names
        names = (*people, *self.names)
        most_values = int(np.minimum(2 * inputs.sizes() + len(people), len(names)).sum())
        blocks = (self._block(batch, *places) for batch in inputs.batches())
        origins = ("",) * len(people) + self.keys + self.abnormal_keys
        return Features(stack_rows(blocks, (len(inputs), len(names)), most_values), names, origins)

    def _block(self, batch: Histories, columns: Ints, abnormal_columns: Ints) -> Matrix:
        from scipy import sparse

        counts = _count(batch, columns, abnormal_columns, len(self.names)).tocsr()
        scale = np.log1p if self.scaling == "log" else np.asarray
        counts.data = np.minimum(scale(counts.data) / scale(self.ceilings)[counts.indices], 1)
        return sparse.hstack([sparse.csr_array(self.demographics.matrix(batch.cases)), counts], format="csr")


@frozen(kw_only=True)
class Counts:
    """Age, sex, race, and how often each code and each lab's abnormal result occurs, scaled to [0, 1]."""

    needs: ClassVar[Form] = Form.HISTORIES
    gives: ClassVar[Form] = Form.MATRIX | Form.NON_NEGATIVE

    scaling: Scaling = option("log", "Scale the logarithm of each count, or, as Deep Patient did, the count itself.")
    min_patients: int = option(5, "Drop a code that fewer training patients have.", minimum=1)
    max_share: float = option(0.8, "Drop a code that a larger share of training patients have.", minimum=0, maximum=1)
    abnormal: bool = option(True, "Also count each lab's abnormal results.")

    def fit(self, inputs: Histories, context: Context) -> FittedCounts:
        size = len(inputs.codes)
        every_code = np.arange(size, dtype=np.int32)
        abnormal_columns = every_code + size if self.abnormal else np.full_like(every_code, -1)
        patients, ceilings = np.zeros(2 * size, np.int64), np.zeros(2 * size, np.float32)
        with context.progress.task("Counting codes", len(inputs)) as advance:
            for batch in inputs.batches():
                counts = _count(batch, every_code, abnormal_columns, 2 * size)
                having = np.diff(counts.indptr)
                seen = np.flatnonzero(having)
                patients += having
                ceilings[seen] = np.maximum(ceilings[seen], np.maximum.reduceat(counts.data, counts.indptr[seen]))
                advance(len(batch))
        kept = (patients >= self.min_patients) & (patients <= self.max_share * len(inputs))
        if not kept.any():
            context.progress.notice(
                "No code passes --counts.min-patients and --counts.max-share, so counts has age, sex and race only."
            )
        codes, abnormal = (inputs.codes.filter(half) for half in np.split(kept, 2))
        return FittedCounts(
            demographics=DemographicColumns.fit(inputs.cases),
            keys=tuple(codes["key"]),
            abnormal_keys=tuple(abnormal["key"]),
            names=(*_names(codes), *(f"abnormal {name}" for name in _names(abnormal))),
            ceilings=ceilings[kept],
            scaling=self.scaling,
        )


def _count(batch: Histories, columns: Ints, abnormal_columns: Ints, width: int) -> Matrix:
    """Events by case and column, as CSC. The two arrays give each code's column, or -1."""
    from scipy import sparse

    cases, codes, abnormal = (column.to_numpy() for column in batch.events("case", "code", "abnormal"))
    cases = np.concatenate([cases, cases[abnormal]])
    flagged = codes[abnormal]
    places = np.r_[columns.take(codes), abnormal_columns.take(flagged)]
    counted = places >= 0
    # Cases come in order, so gathering by column leaves repeats side by side and nothing has to be sorted.
    ones = np.ones(np.count_nonzero(counted), np.float32)
    return sparse.csc_array((ones, (cases[counted], places[counted])), shape=(len(batch), width))


def _names(codes: pl.DataFrame) -> pl.Series:
    """Such as "diagnosis: Heart failure (ICD9CM 428)"."""
    source = pl.when(pl.col("name") == pl.col("code")).then("system").otherwise(pl.format("{} {}", "system", "code"))
    return codes.select(pl.format("{}: {} ({})", "kind", "name", source)).to_series()


@hookimpl
def ehrflow_representers() -> dict[str, type]:
    return {"counts": Counts}
