"""Fitting a finished model's risks to other patients."""

import numpy as np
from attrs import evolve

from ehrflow_core import Bools, Floats, FollowUp
from ehrflow_core.metrics.calibration import Calibration, calibrate
from ehrflow_core.metrics.censoring import calibrate_censored


def recalibration(risks: Floats, labels: Bools, eligible: Bools, follow_up: FollowUp | None = None) -> Calibration:
    """Curves from these risks to the ones that came true. An outcome with no known label keeps its own risks."""
    if follow_up:
        curves = calibrate_censored(risks, labels, follow_up, probabilities=True)
    else:
        curves = calibrate(risks, labels, eligible, probabilities=True)
    seen = eligible.any(axis=0)
    slopes, intercepts = np.where(seen, curves.slopes, 1), np.where(seen, curves.intercepts, 0)
    # Where all risks here are equal, the curve is flat. It then only shifts them.
    flat = slopes < 1e-6
    intercepts[flat] -= (curves.low + curves.high)[flat] / 2
    unbounded = np.full_like(slopes, np.inf)
    return evolve(curves, low=-unbounded, high=unbounded, slopes=slopes + flat, intercepts=intercepts)
