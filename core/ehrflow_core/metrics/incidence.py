"""Cumulative incidence, with death as a competing event."""

import numpy as np

from ehrflow_core import Bools, Floats


def cumulative_incidence(days: Floats, happened: Bools, died: Bools, times: Floats) -> Floats:
    """Aalen and Johansen's estimate at each of `times`. A case that neither `happened` nor `died` left on its day."""
    distinct, place, leaving = np.unique(days, return_inverse=True, return_counts=True)
    followed = len(days) - np.cumsum(leaving) + leaving
    hazard, any_end = (np.bincount(place, ended, len(distinct)) / followed for ended in (happened, happened | died))
    free = np.r_[1, np.cumprod(1 - any_end)][:-1]
    incidence: Floats = np.r_[0, np.cumsum(free * hazard)][np.searchsorted(distinct, times, "right")]
    return incidence
