"""Which columns and outputs speak of the same diagnosis, worked out from `Features.origins`.

A family is an ICD category, or a diagnosis code of another vocabulary. It is the unit that is hidden and filled in.
A broad concept, such as a short prefix or a CCS group, spans several families.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import Ints, Matrix, code_key, split_keys
from ehrflow_core.codes import CCS, broader_concepts, category

_FEWEST_PATIENTS = 20
RELATIONS = 4  # A column counts the outcome itself, its category or CCS group, a two-letter prefix, or a one-letter.


@frozen(eq=False)
class Families:
    """Links, as 0/1 CSR matrices. The outputs are the study's outcomes, then other common families."""

    members: Matrix  # columns x families
    spans: Matrix  # families x broad concepts
    broad_columns: Matrix  # columns x broad concepts
    outputs: Matrix  # families x outputs
    related: Matrix  # columns x (RELATIONS * outcomes)

    @classmethod
    def of(cls, origins: Sequence[str], timelines: Matrix, codes: Sequence[Sequence[str]], most_others: int) -> Self:
        """`timelines` has a row for each patient, and says which families are common. `codes` make each outcome."""
        from scipy import sparse

        keys = pl.Series(origins, dtype=pl.String)
        every = split_keys(keys).with_columns(key=keys).with_row_index("column")
        columns = every.filter(kind="diagnosis")
        is_broad = (pl.col("system") == CCS) | category().is_null()
        family_key = pl.format("{}:{}", "system", category()).alias("family_key")
        narrow = columns.filter(~is_broad).with_columns(family_key, family=_numbers(family_key))
        above = broader_concepts(narrow).filter(is_broad)
        above = above.with_columns(code_key(), narrow["family"].gather(above["row"]))
        above = above.with_columns(concept=_numbers(pl.col("key")))
        broad = columns.join(above.select("key", "concept").unique(), on="key")

        keys = pl.Series([key for part in codes for key in part], dtype=pl.String)
        places = np.repeat(np.arange(len(codes)), [len(part) for part in codes])
        defining = split_keys(keys).with_columns(key=keys, outcome=places)
        diagnoses = defining.filter(kind="diagnosis").with_columns(family_key)
        width, outcomes = len(origins), len(codes)
        count, concepts = narrow["family"].n_unique(), above["concept"].n_unique()
        members = _links(narrow, "column", "family", (width, count))
        families = narrow.select("family_key", "family").unique()
        targets = _links(diagnoses.join(families, on="family_key"), "family", "outcome", (count, outcomes))
        patients = np.bincount((abs(timelines) @ members).indices, minlength=count)
        # A family that makes up a whole outcome has its output already.
        patients[targets @ (targets.sum(axis=0) == 1) > 0] = 0
        others = np.argsort(-patients, kind="stable")[: min(most_others, (patients >= _FEWEST_PATIENTS).sum())]

        own = _links(every.join(defining, on="key"), "column", "outcome", (width, outcomes))
        parents = broader_concepts(diagnoses).filter(is_broad)
        pairs = columns.join(parents.select(code_key(), diagnoses["outcome"].gather(parents["row"])).unique(), on="key")
        length = pl.when(pl.col("system") == CCS).then(0).otherwise(pl.col("code").str.len_chars())
        group, two, one = (
            _links(pairs.filter(chosen), "column", "outcome", (width, outcomes))
            for chosen in (length == 0, length >= 2, length == 1)
        )
        return cls(
            members=members,
            spans=_links(above, "family", "concept", (count, concepts)),
            broad_columns=_links(broad, "column", "concept", (width, concepts)),
            outputs=sparse.hstack([targets, sparse.eye_array(count, format="csr")[:, others]], "csr", np.float32),
            related=sparse.hstack([own, (members @ targets - own).maximum(0) + group, two, one], format="csr"),
        )

    def slots(self) -> tuple[Ints, Ints]:
        """For hiding. A slot is an output, a family or a broad concept, in that order, or the last: always shown.

        Returns each column's slot, and the slots that each family shows, padded with the last.
        """
        from scipy import sparse

        count = self.members.shape[1]
        shown = sparse.hstack([self.outputs, sparse.eye_array(count), self.spans], format="csr")
        lengths = np.diff(shown.indptr)
        padded = np.full((count, lengths.max(initial=1)), shown.shape[1])
        padded[np.arange(padded.shape[1]) < lengths[:, None]] = shown.indices
        links = sparse.hstack([self.members, self.broad_columns], format="coo")
        of_columns = np.full(links.shape[0], shown.shape[1])
        of_columns[links.row] = links.col + self.outputs.shape[1]
        return of_columns, padded


def _numbers(values: pl.Expr) -> pl.Expr:
    return values.rank("dense") - 1


def _links(table: pl.DataFrame, rows: str, columns: str, shape: tuple[int, int]) -> Matrix:
    from scipy import sparse

    pairs = table.select(rows, columns).drop_nulls().unique().cast(pl.Int32)
    return sparse.csr_array((np.ones(len(pairs), np.float32), tuple(part.to_numpy() for part in pairs)), shape=shape)
