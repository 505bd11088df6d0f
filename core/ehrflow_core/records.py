"""A whole data set in columns, with the time at which each fact became known.

Time rules. Times are naive microsecond datetimes. A fact is visible at a cutoff when `known_at <= cutoff`.
A bare date is known at the end of its day, 23:59:59.
"""

import datetime as dt
from collections.abc import Callable, Iterator, Mapping
from typing import Literal, overload

import numpy as np
import polars as pl
from attrs import Factory, evolve, frozen

from ehrflow_core.qualifiers import merge_codes, plain_codes, qualify_codes

TIME = pl.Datetime("us")
KINDS = ("diagnosis", "lab", "medication", "observation", "procedure")
ICD9, ICD10 = "ICD9CM", "ICD10CM"

PATIENTS = pl.Schema(
    {
        "patient_id": pl.String(),  # sorted; the row number is the `patient` of the other tables
        "birth": TIME,
        "sex": pl.String(),  # "female", "male" or null
        "race": pl.String(),
        "death": TIME,
        "split": pl.String(),  # the data set's own split, if it has one: "train", "tuning", "held_out"
    }
)
ENCOUNTERS = pl.Schema(  # sorted by patient, start, end and identifier
    {
        "patient": pl.Int32(),
        "encounter_id": pl.String(),
        "start": TIME,
        "end": TIME,  # never null, never before the start
        "inpatient": pl.Boolean(),  # null where the data gives no type
    }
)
EVENTS = pl.Schema(  # one chunk, sorted by patient and known_at; ties are ordered by content, never by file order
    {
        "patient": pl.Int32(),
        "encounter": pl.Int32(),  # a row of `encounters`, or null
        "time": TIME,
        "known_at": TIME,
        "code": pl.Int32(),  # a row of `codes`
        "value": pl.Float32(),
        "abnormal": pl.Boolean(),  # never null
    }
)
CODES = pl.Schema(  # unique, and sorted by kind, system and code
    {
        "kind": pl.String(),
        "system": pl.String(),
        "code": pl.String(),  # ICD codes have no dots
        "name": pl.String(),  # never null: the code itself if nothing better is known
    }
)
NOTES = pl.Schema({"patient": pl.Int32(), "time": TIME, "known_at": TIME, "text": pl.String()})
PERIODS = pl.Schema({"patient": pl.Int32(), "start": TIME, "end": TIME})  # a null start or end is open
GIVEN_LABELS = pl.Schema({"patient": pl.Int32(), "cutoff": TIME, "task": pl.String(), "label": pl.Boolean()})


@overload
def end_of_day(day: dt.date) -> dt.datetime: ...
@overload
def end_of_day(day: pl.Expr) -> pl.Expr: ...
def end_of_day(day: dt.date | pl.Expr) -> dt.datetime | pl.Expr:
    """When a bare date is known."""
    midnight = day.dt.date().cast(TIME) if isinstance(day, pl.Expr) else dt.datetime.combine(day, dt.time())
    return midnight + dt.timedelta(seconds=86_399)


def code_key() -> pl.Expr:
    """A code's identity across data sets, such as "diagnosis:ICD9CM:4280"."""
    return pl.concat_str("kind", "system", "code", separator=":").alias("key")


def split_keys(keys: pl.Series) -> pl.DataFrame:
    """The kind, system and code of each key."""
    return keys.cast(pl.String).str.splitn(":", 3).struct.rename_fields(["kind", "system", "code"]).struct.unnest()


@frozen
class Tally:
    """How many rows of a table a rule for dirty data applied to; or, if "unread", which and how many names."""

    table: str
    action: Literal["left out", "adjusted", "kept", "unread"]
    reason: str
    rows: int


@frozen(eq=False)
class NoteBatch:
    """Some notes, in no particular order, and the rows passed over on the way to them."""

    notes: pl.DataFrame  # NOTES
    tally: tuple[Tally, ...] = ()


type NoteStream = Callable[[], Iterator[NoteBatch]]


@frozen(eq=False, kw_only=True)
class Records:
    """Everything that a source read. Build one with `assemble`; representers and predictors never see it."""

    patients: pl.DataFrame
    encounters: pl.DataFrame
    events: pl.DataFrame
    codes: pl.DataFrame
    # Text, row for row beside `patients` and `encounters`, or empty. Nothing uses one unless the user names it.
    patient_columns: pl.DataFrame = Factory(pl.DataFrame)
    encounter_columns: pl.DataFrame = Factory(pl.DataFrame)
    qualifiers: pl.DataFrame | None = None  # the unit and answer of each row of `codes`
    notes: NoteStream | None = None  # reads nothing until it is called
    periods: pl.DataFrame | None = None  # when patients were observed, if the source says
    labels: pl.DataFrame | None = None  # GIVEN_LABELS, if the data set brings its own
    shared_calendar: bool = True  # False where each patient's dates are shifted
    synthetic: bool = False
    tally: tuple[Tally, ...] = ()

    def recode(self, codes: pl.DataFrame, units: Mapping[str, str] | None = None) -> Records:
        """Replace each row of `codes` by the row given in its place. Codes that become equal merge, unless their
        units or answers differ. For `units`, see `in_units`.
        """
        if self.qualifiers is None:
            qualifiers, (merged, rows) = None, merge_codes(codes)
        else:
            plain = plain_codes(codes, self.qualifiers).hstack(self.qualifiers)
            merged, qualifiers, rows = qualify_codes(plain, units or {})
        events = self.events.with_columns(code=rows.gather(self.events["code"]))
        return evolve(self, codes=merged, qualifiers=qualifiers, events=events)

    def events_by_code(self) -> pl.Series:
        """How many events each row of `codes` has."""
        counts = np.zeros(len(self.codes), dtype=np.int64)
        for block in self.events.select("code").iter_slices(4_000_000):  # bincount copies its input as 64-bit
            counts += np.bincount(block["code"].to_numpy(), minlength=len(counts))
        return pl.Series("events", counts)

    def plain_codes(self) -> pl.DataFrame:
        """`codes`, row for row, without the endings that name a unit or an answer."""
        return self.codes if self.qualifiers is None else plain_codes(self.codes, self.qualifiers)

    def usual_units(self) -> dict[str, str]:
        """By key, the unit that a code is in unless its ending names another."""
        if self.qualifiers is None:
            return {}
        usual = self.plain_codes().hstack(self.qualifiers).remove("apart")
        return dict(usual.select(code_key(), "unit").drop_nulls().rows())

    def in_units(self, units: Mapping[str, str]) -> Records:
        """With the `usual_units` of other data, so that a code means the same in both."""
        return self if self.qualifiers is None else self.recode(self.codes, units)

    def unqualified(self) -> Records:
        """With all the units and answers of a code pooled, as models of format 1 learned them."""
        return self if self.qualifiers is None else evolve(self, qualifiers=None).recode(self.plain_codes())

    def stays(self) -> tuple[pl.DataFrame, pl.Series]:
        """Encounters with those that overlap, nest or touch merged into one; and each encounter's row among them.

        The columns are patient, number (from 0 within the patient), start and end.
        """
        patients, starts, ends = (
            self.encounters[name].to_physical().to_numpy() for name in ("patient", "start", "end")
        )
        # Seconds, shifted to rise from one patient to the next, so that one running maximum serves them all.
        shift = patients.astype(np.int64) << 39
        opens = np.ones(len(patients), dtype=bool)
        opens[1:] = (shift + starts // 10**6)[1:] > np.maximum.accumulate(shift + ends // 10**6)[:-1]
        firsts = np.flatnonzero(opens)
        number = np.arange(len(firsts)) - np.searchsorted(patients[firsts], patients[firsts])
        stays = self.encounters.select("patient", "start")[firsts].select(
            "patient",
            pl.Series("number", number, pl.Int32),
            "start",
            end=pl.Series(np.maximum.reduceat(ends, firsts)).cast(TIME),
        )
        return stays, pl.Series("stay", opens.cumsum(dtype=np.int32) - 1)

    def readable(self, events: pl.DataFrame | None = None) -> pl.DataFrame:
        """The events, or a slice of them, with identifiers and codes spelt out."""
        events = self.events if events is None else events
        codes = self.codes[events["code"]]
        return pl.DataFrame(
            [
                self.patients["patient_id"].gather(events["patient"]),
                self.encounters["encounter_id"].gather(events["encounter"]),
                *events.select("time", "known_at"),
                *codes.select("kind", "system", "code"),
                *events.select("value", "abnormal"),
            ]
        )
