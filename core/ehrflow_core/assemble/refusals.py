"""Damage too wide for a count: a study on what is left would be wrong, so loading stops."""

from collections.abc import Iterable, Mapping

import polars as pl

from ehrflow_core import Context, DataError, Tally
from ehrflow_core.assemble.calendar import IMPOSSIBLE
from ehrflow_core.assemble.codes import TABLE_OF_KIND
from ehrflow_core.assemble.patients import NO_PATIENT
from ehrflow_core.assemble.times import column
from ehrflow_core.tables import UNREAD_TABLES

_LARGE_SHARE, _FEWEST_ROWS = 0.2, 20
_NEARLY_ALL = 0.8  # Dates that were never recorded have no remedy; so many missing ones point to a wrong column.
_CHECK_DATES = "Check the column that is read as its date, and the patients' dates of birth and death."
_REMEDIES = {
    NO_PATIENT: "Spell identifiers alike in every table: 007 and 7 are two patients. If the table of patients is "
    "meant to list only some of them, say so with the source's `subset` option, as in --warehouse.subset.",
    **dict.fromkeys([IMPOSSIBLE, "no date", "no start"], _CHECK_DATES),
}
# 6.3323E+10 for a drug's NDC; Jul-45 or a whole date for LOINC's 2345-7.
_SPREADSHEET_DAMAGE = (
    r"(?i)^\d([.,]\d+)?e\+\d+$|^\d{4}-\d\d-\d\d( 00:00:00)?$|^\d\d?[/.]\d\d?[/.]\d{4}$"
    r"|^(\d\d?-)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)-\d{2,4}$"
)


def is_large_share(rows: int, total: int, share: float = _LARGE_SHARE) -> bool:
    return rows >= _FEWEST_ROWS and rows > share * total


def refuse_large_losses(tally: Iterable[Tally], given: Mapping[str, int], context: Context, *, subset: bool) -> None:
    """`given` has the number of rows that each table came with."""
    for row in tally:
        total = given.get(row.table, 0)
        if row.action != "left out" or row.reason not in _REMEDIES or not total or not is_large_share(row.rows, total):
            continue
        loss = f"{row.rows:,} of the {total:,} rows of {row.table} cannot be used ({row.reason})."
        if row.reason != NO_PATIENT and not is_large_share(row.rows, total, _NEARLY_ALL):
            context.progress.notice(f"{loss} {_REMEDIES[row.reason]}", about="data")
        elif row.reason != NO_PATIENT or not subset:
            raise DataError(f"{loss} {_REMEDIES[row.reason]}")


def refuse_damaged_codes(codes: pl.DataFrame) -> None:
    if len(damaged := codes.filter(pl.col("code").str.contains(_SPREADSHEET_DAMAGE))):
        raise DataError(
            f"{len(damaged):,} codes, some in {TABLE_OF_KIND[damaged['kind'][0]]}, have become dates or rounded "
            "numbers such as 6.3323E+10, as happens in a spreadsheet. Export the column again as text."
        )


class UndefinedEncounters:
    """Without a table of encounters each day is one, and a stay of several days would predict itself."""

    def __init__(self) -> None:
        self._days: list[pl.DataFrame] = []

    def observe(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Note the batch, and hand it on."""
        if "encounter_id" in batch.columns and batch["encounter_id"].count():
            keys = pl.col("patient_id", "encounter_id").cast(pl.String)
            days = batch.select(keys, column(batch, "time", pl.Date)).drop_nulls(["encounter_id", "time"]).unique()
            self._days.append(days.select(encounter=pl.struct(keys).hash(), day="time"))
        return batch

    def refuse(self, tally: Iterable[Tally]) -> None:
        if not self._days:
            return
        unread = [
            row.reason.partition(": ")[2] for row in tally if (row.table, row.action) == (UNREAD_TABLES, "unread")
        ]
        if unread or pl.concat(self._days).unique()["encounter"].is_duplicated().any():
            raise DataError(
                "The events name encounters that no table defines, so a stay could predict its own diagnoses. "
                + (f"If one of these holds them, map or rename it: {unread[0]}. Otherwise add" if unread else "Add")
                + " the table of encounters; or, if no visit lasts over a day, leave out the events' encounter column."
            )
