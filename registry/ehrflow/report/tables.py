"""The tables of accuracy: by model, by outcome, by subgroup and by patient."""

from collections.abc import Iterator, Sequence

from attrs import evolve, frozen

from ehrflow.report.cohort import Group
from ehrflow.report.pipelines import Entry, beats_chance
from ehrflow.report.privacy import FEW, HIDDEN, Nested, is_small, negatives_of, splits_off_few
from ehrflow.report.reading import Outcome, Reading
from ehrflow.report.sheets import Cell, Column, Row, Table, blank, estimate, headed, places
from ehrflow.report.wording import capital, figure, percent
from ehrflow_core import PatientRanking, Subgroup
from ehrflow_core.questions import span_in_words

METRICS = {
    "auc": "AUC",
    "ap": "Average precision",
    "expected_over_observed": "Expected\N{NO-BREAK SPACE}/ observed",
    "calibration_slope": "Calibration slope",
}


@frozen
class Counts:
    """An outcome's counts, as they may be shown."""

    at_risk: Cell
    positives: Cell
    risk: Cell
    censored: str

    @classmethod
    def of(cls, reading: Reading, outcome: Outcome) -> Counts:
        # Those who are not at risk already have the outcome, and are a count too.
        found, everyone = outcome.figures, outcome.trust.everyone if outcome.trust else None
        at_risk, known = found.cases, found.positives + negatives_of(found)
        counts = Nested.of([reading.cases, at_risk])
        cases, positives = Cell(counts.show(at_risk), key=counts.stand_in(at_risk)), found.positives
        censored = counts.difference(at_risk, known) if at_risk > known else ""
        if is_small(positives):
            return cls(cases, Cell(FEW, key=0), Cell(), censored)
        if positives and (outcome.thin or is_small(reading.cases - positives)):
            return cls(cases, Cell("nearly all", key=cases.key), Cell(), censored)
        risk = Cell(percent(everyone.observed), key=round(everyone.observed, 4)) if everyone else Cell()
        # The events between two horizons are a count too.
        longer = Nested.of(o.figures.positives for o in reversed(reading.outcomes) if o.code == outcome.code)
        return cls(cases, Cell(longer.show(positives), key=longer.stand_in(positives)), risk, censored)


def verdict_of(outcome: Outcome) -> Cell:
    """On the leading pipeline's risks."""
    trust = outcome.trust
    if trust and trust.wrong:
        return Cell(trust.verdict, key=2, tone="warning")
    sound = trust and trust.verdict == "sound" and beats_chance(outcome.figures) and not outcome.thin
    return Cell("sound", key=0) if sound else Cell("unclear", key=1, tone="blank")


def ranked(reading: Reading) -> list[Outcome]:
    """From the highest AUC down. Those that chance could explain follow, then hidden ones in no telling order."""
    if len(reading.distinct) == 1:
        return reading.outcomes

    def place(outcome: Outcome) -> tuple[bool, float, bool, str]:
        auc = None if outcome.thin else outcome.figures.auc
        return auc is None or not beats_chance(outcome.figures), -(auc or -1), not outcome.thin, outcome.code

    return sorted(reading.outcomes, key=place)


def by_outcome(reading: Reading, terms: dict[str, str]) -> Table:
    entries, several = reading.entries, len(reading.entries) > 1

    def figures(outcome: Outcome) -> Iterator[Cell]:
        for metric in METRICS:
            for found in (entry.run.results.by_disease[outcome.column] for entry in entries):
                interval = getattr(found, f"{metric}_interval", None)
                cell = estimate(getattr(found, metric), interval, places(3 if metric in ("auc", "ap") else 2))
                if metric == "calibration_slope" and not beats_chance(found):
                    cell = blank()
                # The shade is of what is surely there: the low end of the interval.
                tint = round(interval[0] - 0.5, 2) if metric == "auc" and interval and beats_chance(found) else 0
                yield blank(HIDDEN) if outcome.thin else evolve(cell, tint=tint)

    def row(outcome: Outcome) -> Row:
        counts, code = Counts.of(reading, outcome), outcome.code if outcome.code != outcome.name else ""
        name = Cell(outcome.title, note=code, link=f"#outcome-{outcome.key}")
        cells = [name, *figures(outcome), verdict_of(outcome), counts.positives, counts.at_risk, counts.risk]
        return Row(cells, terms=terms[outcome.code])

    columns = [
        Column(capital(reading.noun), words=True, notes="Code"),
        *(
            Column(title, note=entry.name * several, view=metric * several)
            for metric, title in METRICS.items()
            for entry in entries
        ),
        Column("Risks are", note=reading.leader.name * several),
        *map(Column, ("Events", "At risk", "Observed risk")),
    ]
    title = "By horizon" if len(reading.distinct) == 1 < len(reading.outcomes) else f"By {reading.noun}"
    return Table("by-disease", title, columns, list(map(row, ranked(reading))))


def by_model(reading: Reading) -> list[Table]:
    entries, mean = reading.entries, "Mean " * (len(reading.outcomes) > 1)

    def gap(entry: Entry) -> list[Cell]:
        found = entry.run.difference if entry.means.auc is not None else None
        if not (found and found.auc):
            return [Cell("best") if found else blank(), Cell()]
        p = "<0.001" if found.p_value is not None and found.p_value < 0.001 else figure(found.p_value)
        return [estimate(found.auc, found.auc_interval, places(3, "+")), Cell(p)]

    def ranking(entry: Entry) -> Row:
        means = entry.means
        cells = [Cell(entry.name), estimate(means.auc, means.auc_interval), estimate(means.ap, means.ap_interval)]
        return Row(cells + gap(entry)[:gaps])

    def risks(entry: Entry) -> Row:
        means, seconds = entry.means, sum(entry.run.seconds)
        values = (
            means.expected_over_observed,
            means.calibration_slope,
            means.brier,
            means.accuracy,
            means.f_score,
            seconds,
        )
        return Row([Cell(entry.name), *map(Cell, map(figure, values, (2, 2, 4, 3, 3, 1), strict=True))])

    gaps = 0 if len(entries) == 1 else 1 if len(reading.distinct) == 1 else 2
    first = headed("Model", f"{mean}AUC", "Average precision", *("Difference from best", "p")[:gaps])
    second = headed(
        "Model", "Expected / observed", "Calibration slope", "Brier score", "Accuracy", "F-score", "Seconds"
    )
    return [
        Table("models", "Ranking patients", first, list(map(ranking, entries))),
        Table("models-calibration", "Risks, decisions and time", second, list(map(risks, entries))),
    ]


def judged_subgroups(reading: Reading) -> dict[tuple[str, str], Subgroup]:
    groups = reading.leader.run.results.subgroups
    return {(g.attribute, g.group): g for g in groups if not (g.too_small or is_small(g.cases, g.positives))}


def by_subgroup(reading: Reading, groups: Sequence[Group]) -> Table | None:
    judged = judged_subgroups(reading)

    def figures(found: Subgroup | None) -> list[Cell]:
        if found is None:
            return [blank("too small"), Cell(), Cell()]
        ratio = estimate(found.expected_over_observed, found.expected_over_observed_interval, places(2))
        return [estimate(found.auc, found.auc_interval), ratio, Cell(figure(found.calibration_slope, 2))]

    rows = [
        Row([Cell(g.name), *figures(judged.get((g.attribute, g.name))), Cell(g.cases)], capital(g.attribute))
        for g in groups
    ]
    columns = headed(
        "Group", "Mean " * (len(reading.outcomes) > 1) + "AUC", "Expected / observed", "Calibration slope", "Cases"
    )
    return Table("by-subgroup", "By subgroup", columns, rows, "Attribute") if judged else None


def by_patient(reading: Reading) -> Table | None:
    def safe(cell: PatientRanking, share: float | None) -> Cell:
        return Cell(figure(None if share is None or splits_off_few(share, cell.patients) else share))

    rankings = [entry.run.results.by_patient for entry in reading.entries]
    counts = Nested.of(cell.patients for cell in reversed(rankings[0]))
    rows = [
        Row(
            [
                Cell(capital(first.metric)),
                *(safe(cell, cell.value) for cell in (first, *rest)),
                safe(first, first.upper_bound),
            ],
            f"Within {span_in_words(first.days)}: {counts.show(first.patients)} patients",
        )
        for first, *rest in zip(*rankings, strict=True)
    ]
    columns = headed("Measure", *(entry.name for entry in reading.entries), "Upper bound")
    return (
        Table("by-patient", "Each patient's highest risks", columns, rows, "Window")
        if rows and len(reading.distinct) > 1
        else None
    )
