"""The patients and the time that pretraining may read."""

import datetime as dt
import hashlib
from collections.abc import Sequence

import numpy as np
import polars as pl
from attrs import evolve, frozen

from ehrflow_core import Context, DataError, Histories, Ints, Question, Records, Timelines, end_of_day, unit_label
from ehrflow_core.outputs import pack
from ehrflow_core.questions import Crowd, Design, Observation, Pretraining, require_calendar

_HELD_ASIDE = 0.1  # of those not reserved
_FEWEST_PATIENTS = 100


@frozen(eq=False)
class Corpus:
    records: Records
    timelines: Timelines
    observation: Observation  # as if the data ended at `limits.until`
    limits: Pretraining
    learners: Ints
    held_aside: Ints

    @classmethod
    def of(cls, records: Records, day: dt.date | None, reserve: float, context: Context, *, forecasts: bool) -> Corpus:
        if day is not None:
            require_calendar(records, "--until", "Use --reserve.")
        design = Design(records, Question(), context)
        observation, until = design.observation, design.observation.end
        if until is not None:
            until = min(end_of_day(until.date()), end_of_day(day or dt.date.max))
            observation = observation.known_by(until)
        limits = Pretraining(
            until=until,
            reserve=reserve,
            # Without forecasts there is no label to remember: a study's own representers read whole timelines too.
            held_aside=(1 - reserve) * _HELD_ASIDE if forecasts else 1,
            seed=context.seed,
            patients=0,
            crowd=Crowd.of(records.patients.clear()),
            known_codes=(),
            units={},
            synthetic=records.synthetic,
        )
        identifiers = records.patients["patient_id"]
        read = ~limits.reserves(identifiers)
        if (count := len(design.timelines.latest(np.flatnonzero(read), until))) < _FEWEST_PATIENTS:
            raise DataError(
                f"Only {count} patient(s) are not reserved and have a record{f' by {day}' if day else ''}, and "
                f"pretraining needs {_FEWEST_PATIENTS}. Use more data, a later --until or a smaller --reserve."
            )
        learns = limits.learned_from(identifiers) if forecasts else read
        limits = evolve(limits, patients=int(read.sum()), crowd=Crowd.of(records.patients.filter(read)))
        return cls(
            records, design.timelines, observation, limits, np.flatnonzero(learns), np.flatnonzero(read & ~learns)
        )

    def whole(self, patients: Ints) -> pl.DataFrame:
        return self.timelines.latest(patients, self.limits.until)

    def histories(self) -> Histories:
        return self.timelines.cut(self.whole(self.learners))

    def pretraining(self, keys: Sequence[str], learned: object) -> Pretraining:
        """`keys` are those of the codes that were learned."""
        usual, weights = self.records.usual_units(), b"".join(array.tobytes() for array in pack(learned)[1].values())
        units = {key: unit_label(usual[key]) for key in keys if key in usual}
        return evolve(self.limits, known_codes=tuple(keys), units=units, digest=hashlib.sha256(weights).hexdigest())

    def fingerprint(self) -> str:
        """A digest of all that training depends on."""
        records, limits = self.records, self.limits
        digest = hashlib.sha256(repr((limits.until, limits.reserve, limits.seed)).encode())
        for frame in (records.patients, records.encounters, records.events, records.codes, self.observation.spans):
            for block in frame.iter_slices(1_000_000):
                digest.update(block.hash_rows().to_numpy().tobytes())
        return digest.hexdigest()
