"""Who is followed, from when and until when."""

import datetime as dt

import polars as pl
from attrs import evolve, frozen

from ehrflow_core import TIME, Context, DataError, Records, Timelines, end_of_day
from ehrflow_core.questions.stays import deaths

FOR_EVER = dt.datetime(9000, 1, 1)
_DAY = dt.timedelta(days=1)
# A few mistyped dates lie far beyond the rest, and are not where the data ends.
_BULK, _BEYOND_THE_BULK = 0.995, 180 * _DAY
# Enrolment often runs on past the day of the extract. That shows as a long silence where many records were due.
_LONG_SILENCE, _MANY_RECORDS = 31 * _DAY, 100


@frozen(eq=False)
class Observation:
    """The spans in which what happens to a patient gets recorded. `entry` is the stated start, or the first record."""

    spans: pl.DataFrame  # patient, start, end and entry, sorted and apart; `stated` if the data gives the start
    first_records: pl.Series
    deaths: pl.Series
    end: dt.datetime | None  # of the data; None where each patient's dates are shifted

    @classmethod
    def of(cls, records: Records, timelines: Timelines, context: Context) -> Observation:
        """The stated periods. Without them, from a patient's first record to the end of the data."""
        first = timelines.first_known()
        end = _end_of_data(records, timelines, context) if records.shared_calendar else None
        periods = records.periods
        if periods is None:
            unstated = pl.lit(None, TIME)
            periods = records.patients.select(
                patient=pl.int_range(pl.len(), dtype=pl.Int32), start=unstated, end=unstated
            )
        entry = pl.coalesce("start", first.gather(periods["patient"]))
        # Data that says until when its patients were followed has said who is followed, with a record or without.
        listed = periods["end"].count() > len(periods) / 2
        born = records.patients["birth"].gather(periods["patient"]).fill_null(dt.datetime.min)
        spans = periods.with_columns(
            pl.col("start").fill_null(born) if listed else entry,
            pl.min_horizontal("end", pl.lit(end or FOR_EVER, TIME)),
            entry=entry,
            stated=pl.col("start").is_not_null(),
        )
        spans = spans.filter(pl.col("start") <= pl.col("end")).sort("patient", "start")
        # One year's enrolment ends on the 31st and the next begins on the 1st.
        apart = (pl.col("start") > pl.col("end").cum_max().shift().over("patient") + _DAY).fill_null(True)
        if records.periods is not None:
            merged = spans.group_by(apart.cum_sum().alias("span"), maintain_order=True)
            spans = merged.agg(pl.first("patient", "start"), pl.max("end"), pl.first("entry", "stated")).drop("span")
        return cls(spans, first, deaths(records), end)

    def known_by(self, time: dt.datetime) -> Observation:
        """As if the data ended then."""
        spans = self.spans.with_columns(pl.min_horizontal("end", pl.lit(time, TIME)))
        return evolve(self, spans=spans, deaths=self.deaths.set(self.deaths > time, None), end=time)

    def alive(self, cases: pl.DataFrame) -> pl.Series:
        return (self.deaths.gather(cases["patient"]) > cases["cutoff"]).fill_null(True)

    def span_of(self, cases: pl.DataFrame) -> pl.DataFrame:
        """The start, end and `stated` of the span around each cutoff; null where there is none."""
        pairs = cases.select("patient", "cutoff").with_row_index("case").join(self.spans, on="patient")
        around = pairs.filter(pl.col("cutoff").is_between("start", "end")).drop("patient", "cutoff")
        rows = pl.select(case=pl.int_range(len(cases), dtype=pl.UInt32))
        return rows.join(around, on="case", how="left", maintain_order="left").drop("case")

    def followed(self, cases: pl.DataFrame) -> pl.Series:
        """Whether follow-up goes on past each cutoff."""
        return (self.span_of(cases)["end"] > cases["cutoff"]).fill_null(False)


def _end_of_data(records: Records, timelines: Timelines, context: Context) -> dt.datetime:
    lasts = timelines.patients["last"].drop_nulls()
    if lasts.is_empty():
        raise DataError("The data has no dated record. Check it with `ehrflow inspect`.")
    last: dt.datetime = lasts.filter(lasts <= lasts.quantile(_BULK, "lower") + _BEYOND_THE_BULK).max()  # type: ignore[assignment,operator]
    last = end_of_day(last.date())
    stated = None if records.periods is None else records.periods["end"].max()
    if not isinstance(stated, dt.datetime) or stated <= last:
        return last
    if (silence := stated - last) > _LONG_SILENCE:
        # The same span before the last record shows how many records were due.
        recent = records.events.filter(
            pl.col("known_at").dt.epoch("s") > (last - dt.datetime(1970, 1, 1) - silence).total_seconds()
        )
        staying = records.periods.filter(pl.col("end") > last + silence / 2)["patient"]  # type: ignore[union-attr]
        dying = records.patients["death"].is_between(last + silence / 2, stated).any()
        if not dying and recent["patient"].is_in(staying.implode()).sum() >= _MANY_RECORDS:
            context.progress.notice(
                f"Follow-up ends with the records, on {last:%Y-%m-%d}, though observation periods run on.",
                about="data",
            )
            return last
    return stated
