"""AUC and average precision over bootstrap resamples, beside a loop over scikit-learn's metrics."""

from functools import partial

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.timing import Row, time_call
from ehrflow_core import Context, usable_cores
from ehrflow_core.metrics import Bootstrap, measure_all, rankings

_DISEASES, _RESAMPLES = 80, 100


def measure(scale: float = 1.0) -> list[Row]:
    rng, cases = np.random.default_rng(5), round(16_000 * scale)
    scores = rng.normal(size=(cases, _DISEASES)).astype(np.float32).round(3)
    labels = scores + rng.normal(size=scores.shape) > rng.uniform(1.5, 3.5, _DISEASES)
    eligible = rng.random(scores.shape) < 0.9
    context = Context(jobs=usable_cores())
    bootstrap = Bootstrap(np.arange(cases), _RESAMPLES, context)
    weights = np.hstack([bootstrap.weights(block) for block in bootstrap.blocks])

    def looped(disease: int) -> list[list[float]]:
        drawn = [np.repeat(np.arange(cases), (weight * eligible[:, disease]).astype(int)) for weight in weights.T]
        metrics = (roc_auc_score, average_precision_score)
        return [[metric(labels[rows, disease], scores[rows, disease]) for rows in drawn] for metric in metrics]

    found, ours = time_call(lambda: bootstrap.measure(partial(measure_all, rankings(scores, labels, eligible))))
    expected, peer = time_call(lambda: context.threads(looped, range(_DISEASES)))
    gap = np.nanmax(np.abs(found - np.array(expected).swapaxes(0, 1)))
    work = f"{cases:,} cases, {_DISEASES} diseases, {_RESAMPLES} resamples"
    return [Row(work, ours, "scikit-learn in a loop", peer, f"the largest difference is {gap:.0e}")]
