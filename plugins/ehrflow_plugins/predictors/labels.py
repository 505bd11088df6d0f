"""What predictors read from `Labels` in the same way."""

import numpy as np
from attrs import evolve

from ehrflow_core import Bools, Floats, Ints, Labels


def weights_of(labels: Labels) -> Bools | Floats:
    """How much each pair of a case and a disease counts: nothing unless eligible, and more if others were censored."""
    return labels.eligible if labels.weights is None else labels.weights * labels.eligible


def class_totals(labels: Labels) -> tuple[Floats, Floats]:
    """The weight of each disease's positives, and of its negatives."""
    weights = weights_of(labels)
    positives, negatives = (
        weights.sum(axis=0, where=side, dtype=np.float64) for side in (labels.values, ~labels.values)
    )
    return positives, negatives


def of_diseases(labels: Labels, diseases: Ints) -> Labels:
    return evolve(
        labels,
        **{name: getattr(labels, name).take(diseases, axis=1) for name in ("values", "eligible", "present")},
        diseases=tuple(labels.diseases[disease] for disease in diseases),
        codes=labels.codes and tuple(labels.codes[disease] for disease in diseases),
        weights=None if labels.weights is None else labels.weights.take(diseases, axis=1),
        follow_up=None,
    )
