"""Who a question is about: cohort rules, as known at each cutoff, and the count of who remains."""

import datetime as dt
from collections.abc import Callable

import polars as pl
from attrs import Factory, define

from ehrflow_core import Attrition, Context, DataError, Match, Occurrences, OptionError, Question, Records
from ehrflow_core.questions.columns import as_numbers, as_of, column_at, table_with
from ehrflow_core.questions.follow_up import Observation
from ehrflow_core.questions.occurrences import find_term, report_match
from ehrflow_core.questions.rules import COMPARISONS, Term, duration, listed, read_rule
from ehrflow_core.tables import column_name

_SEXES = {"f": "female", "female": "female", "m": "male", "male": "male"}
_LEAST_TO_SHOW = 5


@define
class Funnel:
    """Counts who remains after each rule, and stops the study when nobody does."""

    steps: list[Attrition] = Factory(list)
    matches: list[Match] = Factory(list)

    def add(self, step: str, remaining: int, remedy: str, left_out: str = "") -> None:
        if not remaining:
            before = f" Before that rule: {self.steps[-1].remaining:,} {self.steps[-1].step}." if self.steps else ""
            raise DataError(f"No case is eligible: there are no {step}.{before} {remedy}")
        self.steps.append(Attrition(step, remaining, left_out))

    def keep(self, cases: pl.DataFrame, step: str, remedy: str, left_out: str) -> pl.DataFrame:
        """Count the patients of these cases."""
        self.add(step, cases["patient"].n_unique(), remedy, left_out)
        return cases


@define
class Cohort:
    """The question's cohort rules, read and matched once."""

    records: Records
    observation: Callable[[], Observation]  # only `history` needs it
    question: Question
    context: Context
    _found: dict[Term, Occurrences] = Factory(dict)

    def members(self, cases: pl.DataFrame, funnel: Funnel | None = None) -> pl.DataFrame:
        """The cases for which every rule holds. A fact that is not recorded meets neither a rule nor its `not`."""
        for text in self.question.cohort:
            rule = read_rule(text, self.question.kinds, "--cohort", cohort=True)
            tests = [(self._fact if term.comparison else self._event)(term, cases) for term in rule.terms]
            holds = pl.select(pl.any_horizontal(test.alias(str(n)) for n, test in enumerate(tests))).to_series()
            cases = cases.filter(~holds if rule.negated else holds)
            if funnel is not None:
                if parts := [self._found[term] for term in rule.terms if not term.comparison]:
                    funnel.matches.append(
                        report_match(rule, parts, "--cohort", self.records, self.question, self.context)
                    )
                funnel.keep(
                    cases, f"patients with {rule.text}", "Relax that --cohort rule.", f"did not meet {rule.text}"
                )
        return cases

    def _event(self, term: Term, cases: pl.DataFrame) -> pl.Series:
        if term not in self._found:
            self._found[term] = find_term(term, self.records, self.question, self.context)
        rows = self._found[term].rows.remove("recoded").sort("known_at")
        # A diagnosis dates from its encounter's end, as the patient's record shows it.
        latest = as_of(cases, rows.select("patient", "known_at", value="known_at"))
        return (latest.is_not_null() if term.within is None else latest >= cases["cutoff"] - term.within).fill_null(
            False
        )

    def _fact(self, term: Term, cases: pl.DataFrame) -> pl.Series:
        compare, where = COMPARISONS[term.comparison], f"--cohort {term.text}"
        if term.word == "history":
            span = self.observation().span_of(cases)["entry"]
            began = pl.select(
                pl.min_horizontal(span, self.observation().first_records.gather(cases["patient"]))
            ).to_series()
            length = (cases["cutoff"] - began).clip(dt.timedelta()).fill_null(dt.timedelta())
            return pl.Series(compare(length, duration(term.argument, where)))
        values = column_at(self.records, term.word, cases, where)
        if term.word == "age" or term.comparison not in ("=", "!="):
            if (limit := pl.Series([term.argument]).cast(pl.Float64, strict=False)[0]) is None:
                raise OptionError(f"{where}: {term.comparison} needs a number, such as {term.word}{term.comparison}50.")
            numbers = as_numbers(values)
            if words := numbers.null_count() - values.null_count():
                raise DataError(f"{where}: {term.word} is not a number for {words:,} cases. Compare it with = instead.")
            return pl.Series(compare(numbers, limit))
        values = values.str.to_lowercase()
        wanted = [value.strip("'\"").lower() for value in listed(term.argument, "site=north")]
        if term.word == "sex":
            if not set(wanted) <= set(_SEXES):
                raise OptionError(f"{where}: write sex=F or sex=M.")
            wanted = [_SEXES[value] for value in wanted]
        elif (values == term.argument.lower()).any():  # The value has a comma of its own.
            wanted = [term.argument.lower()]
        elif not self.question.external:
            self._require_seen(wanted, term, where)
        found = values.is_in(wanted)
        return found if term.comparison == "=" else ~found

    def _require_seen(self, wanted: list[str], term: Term, where: str) -> None:
        table = table_with(self.records, column_name(term.word), where)
        counts = table[column_name(term.word)].str.to_lowercase().drop_nulls().value_counts(sort=True, name="\0")
        absent = [value for value in wanted if value not in counts.to_series()]
        if absent == wanted:
            common = ", ".join(counts.filter(pl.col("\0") >= _LEAST_TO_SHOW).to_series().head(10)) or "none"
            raise DataError(f"{where} matches nothing in this data. The commonest values are: {common}.")
        if absent:
            self.context.progress.notice(f"In {where}, nothing in this data matches {', '.join(absent)}.")
