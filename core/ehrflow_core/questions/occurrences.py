"""Finding what a rule means in the records, through the installed kinds of rule, and saying what it found."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
from attrs import evolve

from ehrflow_core import OCCURRENCES, Context, DataError, Match, Occurrences, OptionError, Question, Records, code_key
from ehrflow_core.questions.rules import Rule, Term, read_outcomes

OUTCOMES = pl.Schema({"disease": pl.String, "name": pl.String, "sex": pl.String})
_CODES_SHOWN = 12


def coded_rows(records: Records, outcome: pl.Series, *conditions: pl.Expr) -> pl.DataFrame:
    """`Occurrences.rows` of the events whose code has an `outcome`, a number or null for each row of `codes`.

    A billed code has no time of its own within its encounter, so its onset is the encounter's start.
    """
    found = records.events.filter(outcome.is_not_null().gather(records.events["code"]), *conditions)
    billed = records.codes["kind"].is_in(["diagnosis", "procedure"]).gather(found["code"])
    began = pl.when(billed).then(records.encounters["start"].gather(found["encounter"]))
    return found.select(
        "patient",
        "encounter",
        "code",
        "known_at",
        onset=pl.coalesce(began, "time"),
        outcome=outcome.gather(found["code"]),
    )


def matching_rows(records: Records, matches: pl.Series, *conditions: pl.Expr) -> pl.DataFrame:
    """`coded_rows` of one outcome, made of the rows of `codes` that are true in `matches`."""
    return coded_rows(records, pl.select(pl.when(matches).then(0)).to_series(), *conditions)


def find_term(term: Term, records: Records, question: Question, context: Context) -> Occurrences:
    """What the plugin finds, with every column of `OCCURRENCES`."""
    found = question.kinds[term.word].find(term.argument, records, question, context)
    unstated = {"outcome": pl.lit(0), "known_at": pl.col("onset"), "recurs": pl.lit(False), "recoded": pl.lit(False)}
    rows = found.rows.with_columns(
        (pl.col(name) if name in found.rows.columns else unstated.get(name, pl.lit(None))).cast(dtype).alias(name)
        for name, dtype in OCCURRENCES.items()
    )
    return evolve(found, rows=rows.select(OCCURRENCES.names()))


def report_match(
    rule: Rule, parts: Sequence[Occurrences], flag: str, records: Records, question: Question, context: Context
) -> Match:
    """Show what a rule's events matched. One that matches nothing is an error, unless a saved model asks it."""
    rows = pl.concat(part.rows for part in parts).remove("recoded")
    events = (term for term in rule.terms if not term.comparison)
    unmatched = [
        piece
        for term, part in zip(events, parts, strict=True)
        for piece in (part.unmatched if not part.rows["recoded"].all() else [term.text])
    ]
    if rows.is_empty() and not question.external and len(parts) == len(rule.terms):
        raise DataError(
            f"{flag} {rule.text} matches nothing in this data. `ehrflow export` lists its codes, and * in a name "
            "stands for any text."
        )
    counts = rows.drop_nulls("code").group_by("code").agg(patients=pl.col("patient").n_unique())
    codes = records.codes[counts["code"]].select("code", "name", counts["patients"])
    codes = codes.sort("patients", "code", descending=[True, False])
    match = Match(rule.text, rows["patient"].n_unique(), tuple(codes.rows()), tuple(unmatched))
    shown = [f"{code}{f' {name}' * (name != code)} ({count:,})" for code, name, count in match.codes[:_CODES_SHOWN]]
    shown += [f"and {len(codes) - _CODES_SHOWN:,} rarer codes"] * (len(codes) > _CODES_SHOWN)
    listing = f": {'; '.join(shown)}" if shown else ""
    context.progress.notice(f"{flag} {rule.text} matches {match.patients:,} patients{listing}.", about="detail")
    if unmatched:
        context.progress.notice(f"In {flag} {rule.text}, nothing in this data matches {', '.join(unmatched)}.")
    return match


def find_outcomes(records: Records, question: Question, context: Context) -> tuple[Occurrences, list[Match]]:
    """All the question's outcomes, numbered in its order."""
    outcomes, rows, matches, tally = [OUTCOMES.to_frame()], [OCCURRENCES.to_frame()], [], []
    for name, rule in read_outcomes(question.outcomes, question.kinds).items():
        parts = [find_term(term, records, question, context) for term in rule.terms]
        tables = [pl.DataFrame({"sex": [None]}) if part.outcomes is None else part.outcomes for part in parts]
        if not any("disease" in table.columns for table in tables):
            sexes = {table["sex"][0] for table in tables}
            table = pl.DataFrame([(name, name, sexes.pop() if len(sexes) == 1 else None)], OUTCOMES, orient="row")
            matches.append(report_match(rule, parts, "--outcome", records, question, context))
        elif len(parts) == 1 and name == rule.text:
            table = pl.concat([OUTCOMES.to_frame(), tables[0]], how="diagonal_relaxed").select(OUTCOMES.names())
        else:
            raise OptionError(f"--outcome {rule.text} makes several outcomes. Give it alone, with no name and no `or`.")
        rows += [part.rows.with_columns(pl.col("outcome") + sum(map(len, outcomes))) for part in parts]
        outcomes.append(table)
        tally += [entry for part in parts for entry in part.tally]
    table = pl.concat(outcomes)
    if len(twice := table["disease"].filter(table["disease"].is_duplicated())):
        raise OptionError(f"Two outcomes are named {twice[0]}. Give --outcome another name.")
    found = pl.concat(rows).with_columns(pl.col("recurs") | question.include_repeats)
    return Occurrences(found, table, tally=tuple(dict.fromkeys(tally))), matches


def outcomes_of(occurrences: Occurrences) -> pl.DataFrame:
    """The table of what `find_outcomes` found."""
    return OUTCOMES.to_frame() if occurrences.outcomes is None else occurrences.outcomes


def keep_outcomes(occurrences: Occurrences, kept: Iterable[bool]) -> Occurrences:
    flags = pl.Series(np.fromiter(kept, bool))
    numbers = pl.select(pl.when(flags).then(flags.cum_sum().cast(pl.Int32) - 1)).to_series()
    rows = occurrences.rows.with_columns(outcome=numbers.gather(occurrences.rows["outcome"])).drop_nulls("outcome")
    return evolve(occurrences, rows=rows, outcomes=outcomes_of(occurrences).filter(flags))


def code_keys(occurrences: Occurrences, records: Records) -> list[tuple[str, ...]]:
    """For each outcome, the keys of the codes that it is made of."""
    pairs = occurrences.rows.remove("recoded").select("outcome", "code").drop_nulls().unique().sort("code")
    keys = records.codes.select(code_key()).to_series().gather(pairs["code"])
    grouped = dict(pairs.with_columns(keys).group_by("outcome").agg("key").rows())
    return [tuple(grouped.get(number, ())) for number in range(len(outcomes_of(occurrences)))]
