"""The three things that the network learns: to forecast, to fill in hidden diagnoses, and to recall earlier ones."""

from typing import Self

import numpy as np
from attrs import frozen

from ehrflow_core import Bools, Ints, Labels, Matrix
from ehrflow_plugins.predictors.hazards import Hazards
from ehrflow_plugins.predictors.multitask.families import Families

_CASE_PATIENT_WEIGHT = 3  # Those who make a case are more like the patients to be scored than the rest are.


def fullest_rows(inputs: Matrix, labels: Labels) -> Ints:
    """One row a patient: the whole timeline if there is one, or else the row with most in it."""
    sizes = np.count_nonzero(inputs, axis=1) if isinstance(inputs, np.ndarray) else np.diff(inputs.indptr)
    order = np.lexsort((sizes, ~labels.eligible.any(axis=1), labels.patients))
    ends: Ints = np.cumsum(np.unique(labels.patients, return_counts=True)[1])
    return order[ends - 1]


@frozen(eq=False)
class TrainingSet:
    """Rows to learn from: those given, then increments. An increment is what a row adds to its patient's last."""

    inputs: Matrix
    families: Matrix  # rows x families
    has: Bools  # rows x outputs
    hazards: Hazards  # of the given rows
    others_next: Bools  # given rows x other outputs: new in the patient's next row
    others_at_risk: Bools
    labelled: Ints
    timelines: Ints  # to fill in; a row is repeated to be drawn more often
    pairs: Ints  # (pairs, 3): a labelled row, its increment, and how many increments of its patient follow that one

    @classmethod
    def of(
        cls, inputs: Matrix, labels: Labels, hazards: Hazards, links: Families, has_origin: Bools, fullest: Ints
    ) -> Self:
        from scipy import sparse

        _, outcomes, intervals = hazards.values.shape
        families = abs(inputs) @ links.members
        # Labels carry no dates, but a patient's rows grow with time.
        order = np.lexsort((inputs @ has_origin.astype(np.float32), np.diff(families.indptr), labels.patients))
        _, lengths = np.unique(labels.patients, return_counts=True)
        order, lengths = order[np.repeat(lengths > 1, lengths)], lengths[lengths > 1]
        following = np.repeat(np.cumsum(lengths), lengths) - np.arange(len(order)) - 1
        increments = _increments(inputs[order], following, has_origin)

        families = sparse.vstack([families, abs(increments) @ links.members], format="csr")
        has = (families @ links.outputs).astype(np.bool_).toarray()
        has[: len(labels), :outcomes] |= labels.present[:, ::intervals]
        is_labelled = hazards.labelled
        places = np.flatnonzero(is_labelled[order] & (following > 0))
        others_next, others_at_risk = np.zeros((2, len(labels), has.shape[1] - outcomes), np.bool_)
        others_at_risk[order[places]] = ~has[order[places], outcomes:]
        others_next[order[places]] = has[len(labels) + places + 1, outcomes:] & others_at_risk[order[places]]

        diagnosed = np.diff(families.indptr) > 0
        timelines, places = fullest[diagnosed[fullest]], places[diagnosed[len(labels) + places]]
        is_case = np.isin(labels.patients[timelines], labels.patients[is_labelled])
        return cls(
            inputs=sparse.vstack([inputs, increments], format="csr"),
            families=families,
            has=has,
            hazards=hazards,
            others_next=others_next,
            others_at_risk=others_at_risk,
            labelled=np.flatnonzero(is_labelled),
            timelines=np.repeat(timelines, np.where(is_case, _CASE_PATIENT_WEIGHT, 1)),
            pairs=np.stack([order[places], len(labels) + places, following[places]], axis=1),
        )


def _increments(rows: Matrix, following: Ints, has_origin: Bools) -> Matrix:
    """Of each row, the codes' columns that have grown since the row above, and all other columns."""
    from scipy import sparse

    continues = (following[:-1] > 0).astype(np.float32)
    places = np.arange(len(continues), dtype=np.int32)
    earlier = sparse.csr_array((continues, (places + 1, places)), shape=(len(following),) * 2) @ rows
    earlier.data *= has_origin[earlier.indices]
    earlier.sort_indices()
    return rows.multiply(abs(rows) > abs(earlier))
