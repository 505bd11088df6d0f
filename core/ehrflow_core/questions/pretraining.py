"""What a pretrained representer has seen, so that no study tests it on that. It holds no identifier."""

import datetime as dt
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import Bools, Context, Floats, Ints, Records
from ehrflow_core.questions.folds import lots

_PATIENTS_A_SUM = 16


@frozen(eq=False)
class Crowd:
    """Patients as sums of random signs, about sixteen to a sum. It recognises hundreds of them, and never one."""

    sums: Ints

    @classmethod
    def of(cls, patients: pl.DataFrame, size: int | None = None) -> Crowd:
        size = size or len(patients) // _PATIENTS_A_SUM + 1
        # Two hospitals may both number their patients from 1.
        names = patients.select(pl.concat_str("patient_id", pl.col("birth").dt.year(), "sex", ignore_nulls=True))
        places, signs = np.divmod(lots(names.to_series(), 0), 2)
        return cls(np.bincount((places % size).astype(np.int64), signs * 2.0 - 1, size).astype(np.int32))

    def among(self, patients: pl.DataFrame) -> tuple[float, float]:
        """About how many of these patients are in the crowd, and the standard error if none is."""
        own, other = self.sums.astype(np.float64), Crowd.of(patients, len(self.sums)).sums.astype(np.float64)
        return float(own @ other), float(np.sqrt(np.square(other).sum() * np.square(own).mean()))


@frozen(eq=False, kw_only=True)
class Pretraining:
    """Each patient's lot comes from the seed and their identifier. The lowest lots are reserved, and were not read.

    The next are held aside: their futures stopped the training, and moved no weight.
    """

    until: dt.datetime | None  # the latest time that it saw; None where each patient's dates were shifted
    reserve: float
    held_aside: float
    seed: int
    patients: int  # that were not reserved
    crowd: Crowd  # of those
    known_codes: tuple[str, ...]
    units: dict[str, str]  # of its measurements, by key
    synthetic: bool
    digest: str = ""  # of what was learned

    def reserves(self, patient_ids: Sequence[str] | pl.Series) -> Bools:
        """Which of these patients it set aside."""
        return self._lots(patient_ids) < self.reserve

    def learned_from(self, patient_ids: Sequence[str] | pl.Series) -> Bools:
        """Which of these patients' futures, if it was given them, moved its weights."""
        return self._lots(patient_ids) >= self.reserve + self.held_aside

    def covers(self, cutoffs: pl.Series, records: Records) -> Bools:
        """Whether it may have seen past each cutoff. Shifted dates cannot be compared."""
        if self.until is None or not records.shared_calendar:
            return np.ones(len(cutoffs), np.bool_)
        return (cutoffs < self.until).to_numpy()

    def _lots(self, patient_ids: Sequence[str] | pl.Series) -> Floats:
        # Folds are drawn from lots of the bare identifier, and must not depend on these.
        return lots("reserve:" + pl.Series(patient_ids).cast(pl.String), self.seed).astype(np.float64) / 2**64


@runtime_checkable
class IsPretrained(Protocol):
    """A representer, and its fitted object, that learned from patients before the study.

    It is tested only on reserved patients or later cutoffs, unless its option `other_patients` is true.
    """

    @property
    def pretraining(self) -> Pretraining: ...


class Pretrains(Protocol):
    """The representer that serves `ehrflow pretrain`. `encoder` holds the plugins of --rep, each feeding the next."""

    def check_pretraining(self, encoder: Sequence[Any], out: Path, *, overwrite: bool, resume: bool) -> None:
        """Refuse now what would be refused after the records are read."""

    def pretrain(
        self,
        records: Records,
        encoder: Sequence[Any],
        out: Path,
        context: Context,
        *,
        until: dt.date | None,
        reserve: float,
        resume: bool,
    ) -> Pretraining: ...
