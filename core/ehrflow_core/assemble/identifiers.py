"""From identifiers to row numbers, without a string or a hash table for each event."""

from functools import cached_property
from itertools import count

import numpy as np
import polars as pl

from ehrflow_core import Ints

UNKNOWN, ABSENT = -2, -1


class Index:
    """Distinct identifiers, looked up as text or as integers."""

    def __init__(self, identifiers: pl.Series) -> None:
        self._identifiers = identifiers.rechunk()

    def find(self, wanted: pl.Series) -> Ints:
        """Each one's position; `ABSENT` for a null and `UNKNOWN` for a stranger."""
        positions, lengths = self.find_runs(wanted)
        return np.repeat(positions, lengths)

    def find_runs(self, wanted: pl.Series) -> tuple[Ints, Ints]:
        """The same, for each run of equal identifiers, and the lengths of the runs."""
        lengths, values = wanted.rle().struct.unnest()
        if values.dtype.is_integer():
            numbers, positions = self._numbers
            found = look_up(numbers, positions, values.cast(pl.Int64).fill_null(0).to_numpy())
        else:
            seed, hashes, positions = self._hashes
            values = values.cast(pl.String)
            found = look_up(hashes, positions, values.hash(seed).to_numpy())
            candidates = self._identifiers.gather(pl.Series(found).replace(UNKNOWN, None))
            found[candidates.ne_missing(values).to_numpy()] = UNKNOWN
        return np.where(values.is_null().to_numpy(), np.int32(ABSENT), found), lengths.to_numpy()

    @cached_property
    def _hashes(self) -> tuple[int, Ints, Ints]:
        """A join, or a cast to an Enum, would build its table anew for every batch."""
        seed = next(seed for seed in count() if self._identifiers.hash(seed).n_unique() == len(self._identifiers))
        hashes = self._identifiers.hash(seed).to_numpy()
        positions = np.argsort(hashes).astype(np.int32)
        return seed, hashes[positions], positions

    @cached_property
    def _numbers(self) -> tuple[Ints, Ints]:
        table = self._identifiers.to_frame("text").with_row_index("row")
        table = table.with_columns(number=pl.col("text").cast(pl.Int64, strict=False))
        table = table.filter(pl.col("number").cast(pl.String) == pl.col("text")).sort("number")
        return table["number"].to_numpy(), table["row"].cast(pl.Int32).to_numpy()


class EncounterIndex:
    """Encounters by patient and identifier, since some hospitals number each patient's visits from 1."""

    def __init__(self, encounters: pl.DataFrame) -> None:
        self._names = Index(encounters["encounter_id"].unique())
        keys = self._keys(encounters["patient"].to_numpy(), self._names.find(encounters["encounter_id"]))
        self._rows = np.argsort(keys).astype(np.int32)
        self._sorted_keys = keys[self._rows]

    def find(self, patients: Ints, wanted: pl.Series) -> Ints:
        """Each one's row; `ABSENT` for a null, and `UNKNOWN` for a stranger or another patient's."""
        names = self._names.find(wanted)
        changes = np.ones(len(names), dtype=bool)
        changes[1:] = (names[1:] != names[:-1]) | (patients[1:] != patients[:-1])
        starts = np.flatnonzero(changes)
        rows = look_up(self._sorted_keys, self._rows, self._keys(patients[starts], names[starts]))
        rows[names[starts] == ABSENT] = ABSENT
        return np.repeat(rows, np.diff(starts, append=len(names)))

    @staticmethod
    def _keys(patients: Ints, names: Ints) -> Ints:
        keys: Ints = (patients.astype(np.int64) << 32) + names
        return keys


def look_up(sorted_keys: Ints, values: Ints, wanted: Ints) -> Ints:
    if not len(sorted_keys):
        return np.full(len(wanted), UNKNOWN, dtype=np.int32)
    order = np.argsort(wanted)  # Searching in order spares most cache misses.
    places = np.empty_like(order)
    places[order] = np.searchsorted(sorted_keys, wanted[order]).clip(max=len(sorted_keys) - 1)
    return np.where(sorted_keys[places] == wanted, values[places], np.int32(UNKNOWN))
