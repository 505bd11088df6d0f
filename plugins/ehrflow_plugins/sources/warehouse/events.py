"""The events of an extract, as `assemble` takes them."""

from collections.abc import Iterator
from datetime import timedelta

import polars as pl
from attrs import Factory, frozen

from ehrflow_core import TIME, end_of_day
from ehrflow_core.assemble import TABLE_OF_KIND, standard_system
from ehrflow_plugins.sources.calendars import DRAW_TO_RESULT_HOURS, resulted
from ehrflow_plugins.sources.lost_zeros import with_zeros_checked
from ehrflow_plugins.sources.warehouse.extract import Extract, Rows
from ehrflow_plugins.sources.warehouse.systems import infer_systems
from ehrflow_plugins.sources.warehouse.words import abnormal, telling_answer

_REMEDY = "Export the column again as text, or give --warehouse.trust-codes to read the codes as they are."


@frozen
class Events:
    extract: Extract
    system: str | None
    trust_codes: bool
    lab_delay: float | None  # hours
    names: list[pl.DataFrame] = Factory(list)  # filled as the batches are read

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for kind, table in TABLE_OF_KIND.items():
            for rows in self.extract.rows[table]:
                for batch in self._of(kind, rows):
                    batch = dated(batch, rows).with_columns(kind=pl.lit(kind))
                    if kind == "lab":
                        batch = _delayed(batch, rows, self.lab_delay)
                    if batch["name"].count():
                        self.names.append(batch.select("kind", "system", "code", "name").unique())
                    yield batch
        self.extract.count_unselected()

    def _of(self, kind: str, rows: Rows) -> Iterator[pl.DataFrame]:
        if kind in ("lab", "observation"):
            return _measured(rows)
        batches = self._diagnoses(rows) if kind == "diagnosis" else rows.batches()
        if kind == "medication" or self.trust_codes:
            return batches
        return with_zeros_checked(batches, kind, rows.table.label, _REMEDY, numeric=rows.holds_numbers("code"))

    def _diagnoses(self, rows: Rows) -> Iterator[pl.DataFrame]:
        inferred = None
        for batch in _with_standard_systems(rows):
            if (batch["system"].is_null() & batch["code"].is_not_null()).any():
                if inferred is None:
                    inferred = infer_systems(_codes_without_system(rows), self.system, rows.table)
                systems = pl.col("code").replace_strict(inferred["code"], inferred["system"], default=None)
                batch = batch.with_columns(pl.col("system").fill_null(systems))
            yield batch


def dated(batch: pl.DataFrame, rows: Rows) -> pl.DataFrame:
    """With `time`, and `known_at` where the extract states it."""
    known_at = pl.col("known_at")
    if not batch["known_at"].count() and "known_at" not in rows.section.entries:
        return batch.drop("known_at").rename({"date": "time"})
    if "known_at" in rows.section.entries:
        rows.table.tallies.count(batch, known_at.is_null(), rows.section.name, "kept", "no known_at: known at its date")
    # It only ever delays: a bare date, in either column, may be any time that day.
    latest = pl.max_horizontal(_reached(pl.col("date")), _reached(known_at))
    return batch.with_columns(known_at=pl.when(known_at.is_not_null()).then(latest)).rename({"date": "time"})


def _reached(time: pl.Expr) -> pl.Expr:
    return pl.when(time.dt.time() == pl.time(0)).then(end_of_day(time)).otherwise(time)


def _delayed(labs: pl.DataFrame, rows: Rows, hours: float | None) -> pl.DataFrame:
    """A lab that states no time of its result waits for it."""
    time, stated = pl.col("time"), pl.col("known_at") if "known_at" in labs.columns else pl.lit(None, TIME)
    if hours:
        return labs.with_columns(known_at=stated.fill_null(_reached(time) + timedelta(hours=hours)))
    if hours == 0 or not rows.dated_by_draw:
        return labs
    reason = f"known {DRAW_TO_RESULT_HOURS:g} hours after it was drawn (--warehouse.lab-delay)"
    rows.table.tallies.count(labs, stated.is_null() & (time.dt.time() != pl.time(0)), "labs", "adjusted", reason)
    return labs.with_columns(known_at=stated.fill_null(resulted(time, timedelta(hours=DRAW_TO_RESULT_HOURS))))


def _with_standard_systems(rows: Rows) -> Iterator[pl.DataFrame]:
    for batch in rows.batches():
        written = batch["system"].unique().drop_nulls()
        standard = written.to_frame().select(standard_system(pl.col("system"))).to_series()
        yield batch.with_columns(pl.col("system").replace(written, standard))


def _codes_without_system(rows: Rows) -> pl.DataFrame:
    counts = [
        batch.filter(pl.col("system").is_null())["code"].drop_nulls().value_counts(name="rows")
        for batch in _with_standard_systems(rows.uncounted())
    ]
    return pl.concat(counts).group_by("code").agg(pl.col("rows").sum())


def _measured(rows: Rows) -> Iterator[pl.DataFrame]:
    table, result = rows.section.name, pl.col("value").struct.field
    answer = pl.coalesce(pl.col("answer").str.to_lowercase(), result("answer"))
    for batch in rows.batches():
        yield batch.with_columns(
            value=result("value"),
            answer=telling_answer(answer) if table == "labs" else answer,
            abnormal=abnormal(batch["flag"], table, rows.table.tallies),
        )
