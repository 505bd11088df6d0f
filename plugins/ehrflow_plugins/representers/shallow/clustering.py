"""What `kmeans` and `gmm` share: how many clusters the data allows, and which of them may be kept."""

from typing import Any

from ehrflow_core import Bools, Context, DataError, Floats, Ints, fit_size

_FEWEST_PATIENTS = 5  # A centre of fewer would give their records away to whoever holds the model.


def cluster_count(plugin: Any, flag: str, rows: int, context: Context) -> int:
    if rows < _FEWEST_PATIENTS:
        raise DataError(f"{flag.partition('.')[0]} needs {_FEWEST_PATIENTS} patients to learn from, and has {rows}.")
    return fit_size(plugin, flag, rows // _FEWEST_PATIENTS, context)


def large_enough(sizes: Ints | Floats, name: str, context: Context) -> Bools:
    """Which clusters to keep. `cluster_count` sees to it that the largest is among them."""
    kept: Bools = sizes >= min(_FEWEST_PATIENTS, sizes.max())
    if not kept.all():
        context.progress.notice(
            f"{name} left out its clusters of fewer than {_FEWEST_PATIENTS} patients.", about="model"
        )
    return kept
