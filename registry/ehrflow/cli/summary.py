"""A study's answer in one screen: the question, the verdicts, and the few rows that matter."""

import io
from collections.abc import Iterator, Sequence
from textwrap import shorten

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ehrflow.cli.terminal import estimate, plain_console, table, text
from ehrflow.report.answer import findings
from ehrflow.report.pipelines import why_untelling
from ehrflow.report.reading import Outcome, Reading
from ehrflow.report.tables import verdict_of
from ehrflow.report.wording import Finding, counted, fine_percent, percent
from ehrflow.studies.results import StudyResult
from ehrflow_core import Decision, Match

_MOST_ROWS, _MOST_NAMED = 5, 2


def summary(reading: Reading) -> Iterator[RenderableType]:
    result = reading.result
    yield text(result.study.sentence, "bold")
    yield from (text(caveat, "yellow") for caveat in reading.caveats)
    yield text("")
    yield from map(verdict, findings(reading))
    if result.tuning:
        options = " ".join(f"--{name} {value}" for name, value in result.tuning.best.items())
        yield verdict(Finding(f"Best options: {options}.", "Each fold chose its own, without its test patients."))
    if result.coverage:
        yield text(f"The model knows {result.coverage['known_events']:.0%} of the events in this data.")
    for rows in _tables(reading):
        yield from (text(""), rows)
    yield text("")
    yield from (text(line, "dim") for line in sources(reading))


def verdict(finding: Finding) -> Text:
    return text(finding.headline, "bold yellow" if finding.warning else "bold") + text(f" {finding.detail}".rstrip())


def _tables(reading: Reading) -> Iterator[Table]:
    outcomes, rivals = reading.outcomes, len(reading.entries) > 2  # One rival is in the verdicts.
    commonest = sorted(reading.distinct, key=lambda outcome: -outcome.figures.positives)[:_MOST_ROWS]
    shown = outcomes if len(outcomes) <= _MOST_ROWS + 1 else commonest
    if rivals:
        rows = [(e.name, estimate(e.means.auc, e.means.auc_interval), e.means.ap) for e in reading.entries]
        yield table("", ["Pipeline", f"{'Mean ' * (len(outcomes) > 1)}AUC (95% interval)", "Avg. precision"], rows)
    elif len(outcomes) > 1:
        yield outcome_table(reading, shown, "")
    every = len(outcomes) == 1 and not (rivals or why_untelling(outcomes[0].figures))
    if acting := [(outcome, each) for outcome in shown for each in outcome.decisions if every or not each.share]:
        yield threshold_table(acting, "")


def outcome_table(reading: Reading, outcomes: Sequence[Outcome], title: str) -> Table:
    rows = [
        (
            outcome.title + f" ({outcome.code})" * (outcome.code != outcome.name),
            outcome.figures.positives,
            None if outcome.figures.observed is None else percent(outcome.figures.observed),
            estimate(outcome.figures.auc, outcome.figures.auc_interval),
            verdict_of(outcome).text.replace("high risks", "top"),
        )
        for outcome in outcomes
    ]
    first = "Outcome" if len(outcomes) == len(reading.outcomes) else f"The commonest of {len(reading.distinct)}"
    return table(title, [first, "Events", "Risk", "AUC (95% interval)", "Risks are"], rows)


def threshold_table(acting: Sequence[tuple[Outcome, Decision]], title: str) -> Table:
    several = len({outcome for outcome, _ in acting}) > 1

    def row(outcome: Outcome, each: Decision) -> tuple[object, ...]:
        rule = f"Highest {each.share:.0%}" if each.share else f"Risk {100 * each.threshold:.4g}% or more"
        return (
            f"{outcome.title}: {rule.lower()}" if several else rule,
            fine_percent(each.threshold),
            each.flagged,
            *(None if share is None else fine_percent(share) for share in (each.sensitivity, each.ppv)),
            each.number_needed_to_screen and f"{each.number_needed_to_screen:.1f}",
            f"{1000 * (each.net_benefit or 0):z.1f}",
        )

    headings = ["Flagging", "From", "Cases", "Sensitivity", "PPV", "To screen", "Net in 1,000"]
    return table(title, headings, [row(*pair) for pair in acting])


def sources(reading: Reading) -> Iterator[str]:
    data, matches = reading.result.data, reading.result.study.matches
    cases = f"{reading.cases:,} cases of " * (reading.cases > reading.patients)
    whole = f"{data['patients']:,} {'synthetic ' * data['synthetic']}patients"
    part = "all" if reading.patients == data["patients"] else f"{reading.patients:,} of the"
    yield f"Tested on {cases}{part} {whole}."
    if matches:
        yield (
            "Matched: "
            + "; ".join(map(_matched, matches[: 2 * _MOST_NAMED]))
            + _more(len(matches) - 2 * _MOST_NAMED, "rule")
        )
    counts = sorted(
        (rule for rule in data["rules_applied"] if rule["action"] != "unread"),
        key=lambda r: (r["action"] != "left out", -r["rows"]),
    )
    if counts:
        named = "; ".join(f"{r['rows']:,} {r['action']} in {r['table']} ({r['reason']})" for r in counts[:_MOST_NAMED])
        rest = counts[_MOST_NAMED:]
        yield (
            f"Rows: {named}"
            + f"; {sum(r['rows'] for r in rest):,} more for {counted(len(rest), 'other reason')}" * bool(rest)
            + "."
        )
    if unread := [rule for rule in data["rules_applied"] if rule["action"] == "unread"]:
        yield f"Not read: {unread[0]['table']}, {shorten(unread[0]['reason'], 90, placeholder='...')}" + _more(
            len(unread) - 1, "such list"
        )


def _matched(match: Match) -> str:
    names = ", ".join(shorten(name, 40, placeholder="...") for _, name, _ in match.codes[:1])
    names += f" and {counted(len(match.codes) - 1, 'other code')}" * (len(match.codes) > 1)
    names += f"; nothing matches {', '.join(match.unmatched)}" * bool(match.unmatched)
    return f"{match.rule} in {match.patients:,} patients" + f" ({names})" * bool(names)


def _more(number: int, noun: str) -> str:
    return f"; and {counted(number, f'more {noun}')}." if number > 0 else "."


def as_text(result: StudyResult) -> str:
    """For Python's `repr`."""
    console = plain_console(file=(buffer := io.StringIO()), force_jupyter=False)
    console.print(*summary(Reading(result)), sep="\n")
    return buffer.getvalue()
