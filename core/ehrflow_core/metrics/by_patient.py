"""Deep Patient's evaluation by patient: how many of a patient's highest risks come true, and how soon."""

import numpy as np

from ehrflow_core import Floats, PatientRanking, Study

_DEPTHS = (1, 3, 5)


def rank_by_patient(study: Study, risks: Floats, windows: list[int]) -> tuple[PatientRanking, ...]:
    """For each window, means over the patients with a new diagnosis within it, and what a perfect order would reach."""
    if study.follow_up is None or len(study.diseases) < 2:  # One outcome has no order.
        return ()
    rows = study.scored
    order = np.argsort(-np.where(study.at_risk(rows), risks, -1), axis=1, kind="stable")
    found = []
    for window in windows:
        happened = study.labels[rows] & (study.follow_up.days[rows] <= window)
        ranked = np.take_along_axis(happened, order, axis=1)
        hits = ranked[ranked.any(axis=1)].cumsum(axis=1)
        totals = hits[:, -1]
        depths = {f"precision@{depth}": np.full(len(hits), depth) for depth in _DEPTHS if depth < len(study.diseases)}
        depths |= {"r-precision": totals}
        for metric, depth in depths.items():
            within = hits[np.arange(len(hits)), np.minimum(depth, hits.shape[1]) - 1]
            value, best = (
                float(np.mean(n / depth)) if len(hits) else None for n in (within, np.minimum(totals, depth))
            )
            found.append(PatientRanking(days=window, metric=metric, patients=len(hits), value=value, upper_bound=best))
    return tuple(found)
