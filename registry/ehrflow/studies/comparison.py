"""Paired differences between the pipelines of one study."""

from collections.abc import Sequence

import numpy as np
from attrs import frozen

from ehrflow_core import Interval, Results
from ehrflow_core.metrics import defined, interval


@frozen(kw_only=True)
class Difference:
    """A pipeline's mean AUC minus the best one's."""

    auc: float | None = None
    auc_interval: Interval | None = None  # from resamples of patients that both share
    p_value: float | None = None  # Deep Patient's paired t-test over diseases


def best_of(results: Sequence[Results]) -> int:
    return max(range(len(results)), key=lambda index: results[index].macro.auc or 0)


def difference(results: Results, best: Results) -> Difference:
    if results.macro.auc is None or best.macro.auc is None:
        return Difference()
    paired = results.resampled_auc is not None and best.resampled_auc is not None
    return Difference(
        auc=results.macro.auc - best.macro.auc,
        auc_interval=interval(results.resampled_auc - best.resampled_auc) if paired else None,  # type: ignore[operator]
        p_value=_paired_t_test(results, best),
    )


def _paired_t_test(results: Results, best: Results) -> float | None:
    from scipy.special import stdtr

    pairs = zip(results.by_disease, best.by_disease, strict=True)
    gaps = np.array(
        [ours.auc - theirs.auc for ours, theirs in pairs if ours.auc is not None and theirs.auc is not None]
    )
    if len(gaps) < 2 or not gaps.std():
        return None
    return defined(2 * stdtr(len(gaps) - 1, -abs(gaps.mean()) / gaps.std(ddof=1) * np.sqrt(len(gaps))))
