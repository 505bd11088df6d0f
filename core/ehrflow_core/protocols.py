"""The four roles, and the optional abilities that a plugin may add.

A plugin is a frozen attrs class whose fields are its options. `fit` changes nothing and returns a fitted object.
That object can be saved if `fit` is annotated with its class, and the class is an attrs class of plain data:
numbers, text, bytes, arrays, sparse matrices, tuples, dicts and other such classes. Otherwise see `Saveable`.
"""

from collections.abc import Iterator, Mapping
from enum import Flag, auto
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

import polars as pl

from ehrflow_core.arrays import Floats
from ehrflow_core.context import Context
from ehrflow_core.features import Curve, Features, Labels
from ehrflow_core.question import Question
from ehrflow_core.records import Records
from ehrflow_core.results import Results
from ehrflow_core.study import Scores, Study

# A path, a database URL, or pandas or polars frames by table name.
type Location = str | Mapping[str, Any]


class Form(Flag):
    """What a plugin takes or makes, declared in its class variables `needs` and `gives`.

    Unless they say otherwise, a representer needs HISTORIES and gives MATRIX, and a predictor needs MATRIX.
    A predictor that gives PROBABILITIES is calibrated on the log-odds scale. One that needs EXTRA_ROWS also trains on
    rows marked `Labels.extra`: the training patients' other cutoffs, and the whole timelines of all patients outside
    the test fold, for which no outcome is eligible. A timeline that a case holds is not repeated. On large data these
    are a sample.
    """

    HISTORIES = auto()
    MATRIX = auto()
    NON_NEGATIVE = auto()
    EVENT_VECTORS = auto()
    EXTRA_ROWS = auto()
    PROBABILITIES = auto()


class EventSource(Protocol):
    def load(self, location: Location, context: Context) -> Records: ...


class FittedRepresenter(Protocol):
    def transform(self, inputs: Any) -> Features:
        """One row for each case of the `Histories` or `Features`, whatever other cases come with it."""


class Representer(Protocol):
    def fit(self, inputs: Any, context: Context) -> FittedRepresenter:
        """Learn from the whole timelines of the patients outside the test fold, as `Histories` or `Features`."""


class FittedPredictor(Protocol):
    def predict(self, features: Features) -> Floats:
        """Finite scores, (cases, diseases), higher for likelier. The runner calibrates them into risks."""


class Predictor(Protocol):
    def fit(self, features: Features, labels: Labels, context: Context) -> FittedPredictor: ...


class Evaluator(Protocol):
    """Two class variables are optional, and empty by default. Both hold the names of settings, or "labels".

    `takes`: those of outcome, cohort, at, horizon, cases, labels, test-from and test-by that it honours. A study that
    gives another is refused. `default_for`: those that select it when --eval is not given; "" stands for none.
    """

    def design(self, records: Records, question: Question, context: Context) -> Study: ...

    def score(self, study: Study, scores: Scores, context: Context) -> Results: ...


@runtime_checkable
class ScoresHeldOut(Protocol):
    """A predictor that can score training rows as if unseen, sparing the runner three more fits for calibration."""

    def fit_held_out(self, features: Features, labels: Labels, context: Context) -> tuple[FittedPredictor, Floats]:
        """What `fit` returns, and such scores for the rows given; NaN where there is none."""


class NoteReader(Protocol):
    """Turns notes into events, once a run. It learns nothing, and judges a note by itself and earlier ones only."""

    @property
    def key(self) -> str:
        """Equal for readers that find the same; pass it to `Histories.from_notes`."""

    def read(self, notes: Iterator[pl.DataFrame], context: Context) -> tuple[pl.DataFrame, pl.DataFrame]:
        """From batches of `NOTES`, tables like `EVENTS` and `CODES`, where `encounter` counts a patient's notes."""


@runtime_checkable
class ReadsNotes(Protocol):
    """A representer, and its fitted object, that needs the notes. Without one, notes are never opened."""

    def note_reader(self) -> NoteReader: ...


@runtime_checkable
class ReadsColumns(Protocol):
    """A representer, and its fitted object, that needs other columns of patients or encounters; see `COLUMNS`."""

    @property
    def column_names(self) -> tuple[str, ...]: ...


@runtime_checkable
class HasCurves(Protocol):
    """A fitted object with training curves for the report."""

    @property
    def curves(self) -> tuple[Curve, ...]: ...


@runtime_checkable
class HasCardNote(Protocol):
    """A plugin with something that the model card must say, such as what it keeps of the training patients."""

    @property
    def card_note(self) -> str: ...


@runtime_checkable
class Saveable(Protocol):
    """A fitted object that is not plain data, and says how it becomes so."""

    def state(self) -> dict[str, Any]: ...

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self: ...


@runtime_checkable
class Simulates(Protocol):
    """A source that can write a synthetic hospital in its own layout, for use without --data."""

    def simulate(self, folder: Path, context: Context) -> None: ...


@runtime_checkable
class Exports(Protocol):
    """A source that can write any records in its own format, for `export --format`."""

    def export(self, records: Records, folder: Path, context: Context, *, overwrite: bool) -> None: ...
