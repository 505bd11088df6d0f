"""Use of care, and numbers spread over overlapping bands so that a linear model can bend."""

import numpy as np

from ehrflow_core import Floats, Histories, Ints, Matrix
from ehrflow_plugins.representers.timeline.summary import MICROSECONDS_A_DAY, Summary, microseconds

AGE = "age"
SINCE_LAST_BEGAN = "days since the last encounter began"
# The centre of each band. A fitted timeline keeps its own copy.
BANDS: dict[str, tuple[float, ...]] = {
    AGE: (0, 15, 30, 45, 60, 75, 90),
    "encounters": (1, 2, 4, 10, 30, 100),
    "encounters in the past year": (0, 1, 3, 10, 30),
    "days in the last encounter": (0, 2, 5, 14, 60),
    "mean days in an encounter": (0, 2, 5, 14, 60),
    "days since the last encounter": (0, 30, 180, 730),
    "days between the last two encounters": (0, 30, 180, 730),
    "days since the first encounter": (0, 90, 365, 1825),
    "distinct codes": (0, 10, 30, 100, 300),
}


def measure_care(batch: Histories, summary: Summary) -> dict[str, Floats]:
    """Each quantity of `BANDS`, and `SINCE_LAST_BEGAN`, for each case; NaN where it has none."""
    stays = batch.encounters()
    cases = stays["case"].to_numpy()
    cutoffs = batch.cases["cutoff"].gather(cases)
    began, ended = (
        (microseconds(cutoffs) - microseconds(stays[column].fill_null(cutoffs))) / MICROSECONDS_A_DAY
        for column in ("start", "end")
    )
    counts = np.bincount(cases, minlength=len(batch))
    stops = np.cumsum(counts)

    def at(days: Floats, back: int | Ints) -> Floats:
        """Counting back from the case's last encounter, which is 1."""
        padded: Floats = np.r_[days, np.nan]
        return padded[np.where((counts >= back) & (counts > 0), stops - back, -1)]

    return {
        AGE: batch.cases["age"].to_numpy(),
        SINCE_LAST_BEGAN: at(began, 1),
        "encounters": np.where(counts, counts, np.nan),
        "encounters in the past year": np.bincount(cases, ended <= 365, len(batch)),
        "days in the last encounter": at(began - ended, 1),
        "mean days in an encounter": np.bincount(cases, began - ended, len(batch)) / np.where(counts, counts, np.nan),
        "days since the last encounter": at(ended, 1),
        "days between the last two encounters": at(ended, 2) - at(began, 1),
        "days since the first encounter": at(began, counts),
        "distinct codes": np.bincount(summary.recorded.cases, minlength=len(batch)).astype(np.float64),
    }


def band_names(bands: dict[str, tuple[float, ...]]) -> list[str]:
    return [f"{quantity}: about {centre:g}" for quantity, centres in bands.items() for centre in centres]


def band_matrix(bands: dict[str, tuple[float, ...]], quantities: dict[str, Floats]) -> Matrix:
    """Each value shared between the two nearest centres, on a log scale for all but age. Dense."""
    blocks = []
    for quantity, centres in bands.items():
        scale = np.asarray if quantity == AGE else np.log1p
        places = np.arange(len(centres), dtype=np.float32)
        place = np.interp(scale(np.maximum(quantities[quantity], 0)), scale(centres), places).astype(np.float32)
        blocks.append(np.fmax(1 - np.abs(place[:, None] - places), 0))
    return np.hstack(blocks)
