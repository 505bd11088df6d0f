"""The moments that `--at` names. Each is known when it comes."""

import datetime as dt
import re
from collections.abc import Collection

import polars as pl
from attrs import frozen

from ehrflow_core import TIME, Context, DataError, Match, OptionError, Question, Records, end_of_day
from ehrflow_core.questions.follow_up import Observation
from ehrflow_core.questions.occurrences import find_term, report_match
from ehrflow_core.questions.rules import Rule, duration, read_rule
from ehrflow_core.questions.stays import admissions
from ehrflow_core.questions.wording import span_in_words

DISCHARGE, VISIT, ADMISSION, YEARLY, FIRST, DATES = "discharge", "visit", "admission", "yearly", "first", "dates"


@frozen
class Moment:
    kind: str
    words: str
    delay: dt.timedelta = dt.timedelta()
    dates: tuple[dt.date, ...] = ()
    rule: Rule | None = None

    @classmethod
    def read(cls, text: str, kinds: Collection[str]) -> Moment:
        plain = text.strip().lower()
        simple = {DISCHARGE: "at each discharge", VISIT: "at the end of each visit", YEARLY: "at the end of each year"}
        if plain in simple:
            return cls(plain, simple[plain])
        if found := re.fullmatch(r"admission(?:\s*\+(.*))?", plain):
            delay = duration(found[1] or "0h", f"--at {text}")
            into = f"{span_in_words(delay / dt.timedelta(days=1))} into" if delay else "at the start of"
            return cls(ADMISSION, f"{into} each admission", delay)
        if re.match(r"first\s", plain):
            rule = read_rule(text.strip()[len(FIRST) :], kinds, "--at first")
            return cls(FIRST, f"when {rule.text} is first known", rule=rule)
        try:
            dates = sorted({dt.date.fromisoformat(part.strip().removesuffix(" 00:00:00")) for part in plain.split(",")})
        except ValueError:
            raise OptionError(
                f"--at {text} is not discharge, visit, admission+48h, yearly, a date like 2019-12-31 or first RULE."
            ) from None
        return cls(DATES, f"on {', '.join(map(str, dates))}", dates=tuple(dates))

    @property
    def on_calendar(self) -> bool:
        return self.kind in (YEARLY, DATES)

    def cutoffs(
        self, records: Records, observation: Observation, question: Question, context: Context
    ) -> tuple[pl.DataFrame, list[Match]]:
        """Each patient and cutoff, sorted, whether or not the patient is then alive and followed."""
        matches = []
        if self.rule is not None:
            parts = [find_term(term, records, question, context) for term in self.rule.terms]
            matches.append(report_match(self.rule, parts, "--at first", records, question, context))
            rows = pl.concat(part.rows for part in parts)
            # Whoever had it before under another code has no first time on record.
            firsts = rows.filter(pl.col("known_at") == pl.col("known_at").min().over("patient")).remove("recoded")
            cases = firsts.select("patient", cutoff="known_at").unique()
        elif self.on_calendar:
            cases = self._on_calendar(records, observation)
        else:
            cases = self._in_stays(records)
        return cases.sort("patient", "cutoff"), matches

    def _in_stays(self, records: Records) -> pl.DataFrame:
        stays = records.stays()[0] if self.kind == VISIT else admissions(records)
        if self.kind != ADMISSION:
            return stays.select("patient", cutoff="end")
        cases = stays.select("patient", "end", cutoff=pl.col("start") + self.delay)
        return cases.filter(pl.col("cutoff") < pl.col("end")).drop("end")

    def _on_calendar(self, records: Records, observation: Observation) -> pl.DataFrame:
        require_calendar(records, "--at with a date or `yearly`", "Use --at discharge.")
        if self.kind == DATES:
            everyone = pl.select(patient=pl.int_range(len(records.patients), dtype=pl.Int32))
            return everyone.join(pl.DataFrame({"cutoff": map(end_of_day, self.dates)}, {"cutoff": TIME}), how="cross")
        years = observation.spans.select(
            "patient", year=pl.int_ranges(pl.col("entry").dt.year(), pl.col("end").dt.year())
        )
        years = years.explode("year").drop_nulls()
        return years.select("patient", cutoff=pl.datetime("year", 12, 31, 23, 59, 59, time_unit="us"))


def require_calendar(records: Records, what: str, remedy: str) -> None:
    if not records.shared_calendar:
        raise DataError(
            f"{what} needs one calendar, but each patient's dates here are shifted by a private amount, as MIMIC's "
            f"are. {remedy}"
        )
