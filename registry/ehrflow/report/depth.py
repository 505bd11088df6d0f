"""One outcome in depth: its verdicts, thresholds, curves, subgroups and drivers."""

from collections.abc import Iterator, Sequence

from attrs import frozen

from ehrflow.report import curves, figures
from ehrflow.report.answer import acting_on
from ehrflow.report.charts import Chart, Easel
from ehrflow.report.cohort import Group
from ehrflow.report.face_value import trust_in
from ehrflow.report.pipelines import EVENTS_FOR_A_CURVE, Entry, beats_chance, strength, why_untelling
from ehrflow.report.privacy import HIDDEN, LEAST, safe_decisions
from ehrflow.report.reading import Outcome, Reading
from ehrflow.report.sheets import Cell, Column, Row, Table, blank, estimate, headed, places
from ehrflow.report.tables import Counts
from ehrflow.report.wording import Finding, capital, figure, fine_percent, percent, span
from ehrflow_core import Decision, RiskGroup
from ehrflow_core.metrics import HeldOut

MOST_CHARTED = 100  # outcomes, the commonest first
# With more, a chart has the leading pipelines only, and net benefit and precision are left to the table.
_MOST_CHARTED_IN_FULL = 12
_LEAST_EFFECT, _LEAST_EFFECT_ON_RATE = 0.0001, 0.02


@frozen(eq=False, kw_only=True)
class Depth:
    outcome: Outcome
    counts: Counts
    findings: list[Finding]
    absent: str = ""  # why there is no more
    decisions: Table | None = None
    charts: Sequence[Chart] = ()
    calibration: Table | None = None
    subgroups: Table | None = None
    drivers: Table | None = None


def depths(reading: Reading, groups: Sequence[Group], easel: Easel) -> list[Depth]:
    charted = sorted(reading.outcomes, key=lambda outcome: -outcome.figures.positives)[:MOST_CHARTED]
    return [_depth(reading, outcome, groups, easel if outcome in charted else None) for outcome in reading.outcomes]


def _depth(reading: Reading, outcome: Outcome, groups: Sequence[Group], easel: Easel | None) -> Depth:
    found, counts = outcome.figures, Counts.of(reading, outcome)
    verdicts = [finding for finding in (_accuracy(outcome), acting_on(outcome), trust_in(outcome)) if finding]
    if reason := why_untelling(found):
        absent = f"Curves, thresholds and drivers are left out: {reason}."
        return Depth(outcome=outcome, counts=counts, findings=verdicts, absent=absent)
    cases = reading.held_out(reading.leader, outcome)
    by_risk = curves.calibration_groups(cases)
    return Depth(
        outcome=outcome,
        counts=counts,
        findings=verdicts,
        absent="" if easel else f"Only the {MOST_CHARTED} commonest have charts. Name it in --targets for its own.",
        decisions=_decisions(outcome),
        charts=list(_charts(reading, outcome, cases, by_risk, easel)) if easel else (),
        calibration=_calibration(outcome, by_risk),
        subgroups=_subgroups(reading, outcome, cases, groups) if len(reading.outcomes) > 1 else None,
        drivers=_drivers(reading, outcome),
    )


def _accuracy(outcome: Outcome) -> Finding:
    found = outcome.figures
    if outcome.thin or found.auc is None:
        reason = f"fewer than {LEAST} cases had it, or stayed free of it" if outcome.thin else found.reason
        return Finding("Accuracy cannot be stated.", f"There is no AUC, because {reason}.", warning=True)
    detail = f"AUC {figure(found.auc)}" + (
        f" (95% interval {span(found.auc_interval)})." if found.auc_interval else "."
    )
    if beats_chance(found):
        return Finding(f"Accuracy is {strength(found)}.", detail)
    return Finding("It is not clearly better than chance.", detail, warning=True)


def _charts(
    reading: Reading, outcome: Outcome, cases: HeldOut, by_risk: list[RiskGroup], easel: Easel
) -> Iterator[Chart]:
    in_full, entries = len(reading.outcomes) <= _MOST_CHARTED_IN_FULL, reading.entries
    others = [entry for place, entry in enumerate(entries) if place and (in_full or place == 1 or entry.run.floor)]
    held = {reading.leader: cases} | {entry: reading.held_out(entry, outcome) for entry in others}
    about, rate = (easel, outcome.key, outcome.title), (observed.value if (observed := cases.observed()) else 0)
    thresholds = figures.thresholds_to(1.2 * max(each.threshold for each in outcome.decisions))

    def auc(entry: Entry) -> float | None:
        return entry.run.results.by_disease[outcome.column].auc

    yield figures.roc(*about, {entry: ([curves.roc(each)], auc(entry)) for entry, each in held.items()})
    yield figures.calibration(
        *about, {reading.leader: by_risk} | {e: curves.calibration_groups(held[e]) for e in others}
    )
    if outcome.horizon and (follow_up := reading.follow_up(cases, outcome)):
        yield from filter(None, [figures.incidence(*about, cases, follow_up, outcome.horizon)])
    if in_full:
        yield figures.benefit(
            *about, {entry: [curves.benefit(each, thresholds)] for entry, each in held.items()}, [rate]
        )
        yield figures.precision(*about, {entry: [curves.precision_recall(each)] for entry, each in held.items()}, rate)


def _decisions(outcome: Outcome) -> Table:
    shown, everyone = (
        safe_decisions(outcome.decisions, outcome.figures),
        outcome.trust.everyone.cases if outcome.trust else 1,
    )

    def in_thousands(value: float) -> str:
        return figure(value * 1000, 1)

    def row(each: Decision) -> Row:
        rule = Cell(
            f"Highest\N{NO-BREAK SPACE}{each.share:.0%}"
            if each.share
            else f"Risk of {100 * each.threshold:.4g}% or more"
        )
        if each not in shown:
            return Row([rule, *[blank(HIDDEN)] * 7])
        return Row(
            [
                rule,
                Cell(fine_percent(each.threshold)),
                Cell(percent(each.flagged / everyone)),
                estimate(each.sensitivity, each.sensitivity_interval, fine_percent),
                estimate(each.ppv, each.ppv_interval, fine_percent),
                estimate(each.number_needed_to_screen, each.number_needed_to_screen_interval, places(1)),
                estimate(each.net_benefit, each.net_benefit_interval, in_thousands),
                estimate(each.net_benefit_of_flagging_all, None, in_thousands),
            ]
        )

    columns = [
        *headed("Who is flagged", "Risk from", "Share flagged"),
        Column("Found", note="sensitivity"),
        Column("Alarms right", note="positive predictive value"),
        Column("Flagged for each found", note="number needed to screen"),
        Column("Net benefit", note="in 1,000 cases"),
        Column("If all were flagged", note="net benefit in 1,000"),
    ]
    return Table(f"{outcome.key}-thresholds", "Acting on the highest risks", columns, list(map(row, outcome.decisions)))


def _calibration(outcome: Outcome, by_risk: Sequence[RiskGroup]) -> Table:
    everyone = sum(group.cases for group in by_risk)
    rows = [
        Row(
            [
                Cell(percent(group.least_risk)),
                Cell(percent(group.cases / everyone)),
                Cell(percent(group.mean_risk)),
                estimate(group.observed, group.observed_interval, percent),
            ]
        )
        for group in by_risk
    ]
    columns = headed("Risk from", "Share of cases", "Mean risk", "Observed")
    return Table(f"{outcome.key}-calibration", "Predicted and observed risk", columns, rows)


def _subgroups(reading: Reading, outcome: Outcome, cases: HeldOut, groups: Sequence[Group]) -> Table | None:
    rows = []
    for group in groups:
        part = reading.subgroup(cases, outcome, group.attribute, group.name)
        if min(part.counts()) >= EVENTS_FOR_A_CURVE and (ranked := part.auc()) and (observed := part.observed()):
            expected, (low, high) = part.expected(), observed.interval()
            ratio = estimate(expected / observed.value, (expected / high, expected / low), places(2))
            rows.append(Row([Cell(group.name), estimate(*ranked), ratio], capital(group.attribute)))
    columns = headed("Group", "AUC", "Expected / observed")
    return Table(f"{outcome.key}-subgroups", "Subgroups", columns, rows, "Attribute") if len(rows) > 1 else None


def _drivers(reading: Reading, outcome: Outcome) -> Table | None:
    least = max(_LEAST_EFFECT, _LEAST_EFFECT_ON_RATE * outcome.figures.positives / outcome.figures.cases)
    entries = [entry for entry in reading.entries if not entry.run.floor]
    found = [
        (entry, event)
        for entry in entries
        if beats_chance(entry.run.results.by_disease[outcome.column])
        for event in reading.drivers(entry, outcome)
        if event.patients >= LEAST and event.effect >= least
    ]
    largest = max((event.effect for _, event in found), default=0)
    rows = [
        Row(
            [
                Cell(
                    event.name,
                    note=event.kind + f" {event.code}" * (event.code.lower() != event.name.lower()),
                    bar=event.effect / largest,
                ),
                Cell(figure(event.effect * 100, 2)),
            ],
            entry.name if len(entries) > 1 else "",
        )
        for entry, event in found
    ]
    columns = [Column("Event", words=True, notes="Kind and code"), Column("Points of risk")]
    return Table(f"{outcome.key}-drivers", "What drives the predictions", columns, rows, "Model") if rows else None
