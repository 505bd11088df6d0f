"""What would follow from acting on the highest risks."""

from collections.abc import Sequence

import numpy as np

from ehrflow_core import Decision, Floats
from ehrflow_core.metrics.held_out import HeldOut
from ehrflow_core.metrics.intervals import Z_95

SHARES_FLAGGED = (0.01, 0.02, 0.05, 0.1, 0.2)


def decisions(cases: HeldOut, thresholds: Sequence[float] = ()) -> list[Decision]:
    """At each of `SHARES_FLAGGED`, then at each of `thresholds`; none unless some had the outcome and some did not."""
    if not all(cases.counts()):
        return []
    by_share = [_decision(cases, cases.threshold_for(share), share) for share in SHARES_FLAGGED]
    return by_share + [_decision(cases, threshold, None) for threshold in thresholds]


def _decision(cases: HeldOut, threshold: float, share: float | None) -> Decision:
    count = cases.flagged(threshold)
    flagged, total = np.arange(len(cases)) < count, cases.weights.sum()
    found, right = cases.share(flagged[cases.labels], cases.labels), cases.observed(slice(count))
    gains = np.where(cases.labels, 1, -_odds(threshold))
    benefit = float((cases.weights * gains)[:count].sum() / total)
    margin = Z_95 * cases.variance(cases.weights * (gains * flagged - benefit) / total) ** 0.5
    low, high = right.interval() if right else (0, 1)
    true_alarms, false_alarms = cases.counts(slice(count))
    return Decision(
        share=share,
        threshold=threshold,
        flagged=count,
        true_alarms=true_alarms,
        false_alarms=false_alarms,
        sensitivity=found.value if found else None,
        sensitivity_interval=found.interval() if found else None,
        ppv=right.value if right else None,
        ppv_interval=(low, high) if right else None,
        number_needed_to_screen=1 / right.value if right and right.value else None,
        number_needed_to_screen_interval=(1 / high, 1 / low if low else None) if right else None,
        net_benefit=benefit,
        net_benefit_interval=(benefit - margin, benefit + margin),
        net_benefit_of_flagging_all=float((cases.weights * gains).sum() / total),
    )


def net_benefit(true_alarms: Floats, false_alarms: Floats, thresholds: Floats) -> Floats:
    """Vickers and Elkin's, from alarms as shares of all cases."""
    return true_alarms - false_alarms * _odds(thresholds)


def _odds(risks: float | Floats) -> Floats:
    rest = np.maximum(1 - risks, 1e-7)
    return np.asarray(risks / rest)
