"""The tables that hold counts. Counts leave this module only as text that is safe to show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from attrs import frozen

from ehrflow.engine.fold_run import TopEvent
from ehrflow.report.figures import MOST_DISEASES_TO_CHOOSE
from ehrflow.report.pipelines import Entry, is_thin
from ehrflow.report.privacy import FEW, HIDDEN, LEAST, Nested, is_small, partition, percent, splits_off_few
from ehrflow.studies.results import StudyResult
from ehrflow_core import Metrics, PatientRanking, Subgroup
from ehrflow_core.metrics import subgroups_of

_CASES_FOR_QUARTILES = 4 * LEAST
_OLDEST_STATED = 89
_RARE_GROUPS = "rarer groups together"
_LAST_GROUPS = ("all other", "not recorded", _RARE_GROUPS)
_MOST_MISJUDGED = 0.2


@frozen
class Step:
    name: str
    remaining: str
    lost: str
    share: float  # of the widest step


@frozen
class Group:
    attribute: str
    name: str
    cases: str
    share: str


@frozen
class DiseaseRow:
    code: str
    name: str
    cases: str
    positives: str
    rate: str
    order: tuple[int, int, float | None]  # by which those three sort
    metrics: tuple[Metrics, ...]  # for each pipeline
    blank: str  # what stands for a missing figure
    reason: str | None


def headcounts(result: StudyResult) -> Nested:
    cohort, steps = result.cohort, reversed(result.study.attrition)
    return Nested.of([cohort["cases"], cohort["patients"], result.data["patients"], *(s.remaining for s in steps)])


def attrition(result: StudyResult, counts: Nested) -> list[Step]:
    steps = [(step.step, step.remaining) for step in result.study.attrition]
    if not steps or steps[-1][1] != len(result.study.scored):
        steps.append(("cases held out for testing", len(result.study.scored)))
    widest = max(1, *(counts.stand_in(remaining) for _, remaining in steps))
    return [
        Step(name, counts.show(now), counts.difference(then, now) if then > now else "", counts.stand_in(now) / widest)
        for (_, then), (name, now) in pairwise([steps[0], *steps])
    ]


def cohort_groups(result: StudyResult) -> list[Group]:
    groups = []
    for attribute in subgroups_of(result.study.cases[result.study.scored]):
        sizes = dict(attribute.value_counts().rows())
        rare = [name for name, size in sizes.items() if is_small(size)]
        if attribute.name == "race" and len(rare) > 1:  # Even the name of a rare one could point to a person.
            sizes[_RARE_GROUPS] = sum(map(sizes.pop, rare))
        names = sorted(sizes, key=lambda name: (name != "under 18", name in _LAST_GROUPS, name))
        cells = partition([sizes[name] for name in names])
        groups += [Group(attribute.name, name, *cell) for name, cell in zip(names, cells, strict=True)]
    return groups


def age_quartiles(result: StudyResult) -> list[str] | None:
    ages = result.study.cases["age"].gather(result.study.scored).drop_nulls()
    if len(ages) < _CASES_FOR_QUARTILES:
        return None
    years = [int(ages.quantile(share, "linear") or 0) for share in (0.25, 0.5, 0.75)]
    return [f"over {_OLDEST_STATED}" if age > _OLDEST_STATED else str(age) for age in years]


def subgroup_rows(entry: Entry, groups: Sequence[Group]) -> list[tuple[Group, Subgroup | None]]:
    """Each group of the cohort with its figures, or None if it is too small to judge."""
    judged = {
        (found.attribute, found.group): found
        for found in entry.run.results.subgroups
        if not (found.too_small or is_small(found.cases, found.positives))
    }
    return [(group, judged.get((group.attribute, group.name))) for group in groups] if judged else []


def misjudged(entry: Entry) -> list[Subgroup]:
    """The subgroups whose risks are clearly, and well, too high or too low."""
    return [
        group
        for group in entry.run.results.subgroups
        if not group.too_small
        and (ends := group.expected_over_observed_interval)
        and not ends[0] <= 1 <= ends[1]
        and abs((group.expected_over_observed or 1) - 1) > _MOST_MISJUDGED
    ]


def disease_rows(entries: Sequence[Entry], total: int) -> list[DiseaseRow]:
    """From the highest AUC down. The order of the hidden ones says nothing of their figures."""
    rows = []
    for results in zip(*(entry.run.results.by_disease for entry in entries), strict=True):
        # Those who are not at risk already have the disease, and are a count too.
        first, counts = results[0], Nested.of([total])
        cases, thin = counts.stand_in(first.cases), is_thin(first)
        positives, shown = first.positives, f"{first.positives:,}"
        if is_small(positives):
            positives, shown = 0, FEW
        elif positives and (thin or is_small(total - positives)):
            positives, shown = cases, "nearly all"
        rate = positives / cases if cases and positives == first.positives and not thin else None
        rows.append(
            DiseaseRow(
                code=first.disease,
                name=first.name,
                cases=counts.show(first.cases),
                positives=shown,
                rate="" if rate is None else percent(rate),
                order=(cases, positives, rate),
                metrics=(Metrics(),) * len(results) if thin else results,
                blank=HIDDEN if thin else "\N{EN DASH}",
                reason=first.reason if first.auc is None and not thin else None,
            )
        )
    return sorted(rows, key=lambda row: (-(row.metrics[0].auc or -1), row.blank != HIDDEN, row.code))


def patient_rows(entries: Sequence[Entry]) -> Iterator[dict[str, Any]]:
    def safe(cell: PatientRanking, share: float | None) -> float | None:
        return None if share is None or splits_off_few(share, cell.patients) else share

    rankings = [entry.run.results.by_patient for entry in entries]
    counts = Nested.of(cell.patients for cell in reversed(rankings[0]))
    for cells in zip(*rankings, strict=True):
        first = cells[0]
        yield {
            "days": first.days,
            "metric": first.metric,
            "patients": counts.show(first.patients),
            "shares": [safe(cell, cell.value) for cell in cells] + [safe(first, first.upper_bound)],
        }


def top_events(
    entries: Sequence[Entry], diseases: Sequence[DiseaseRow]
) -> list[tuple[DiseaseRow, dict[Entry, list[TopEvent]]]]:
    """Each pipeline's events for the commonest diseases, from the commonest down."""
    found: dict[str, dict[Entry, list[TopEvent]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        for event in entry.run.insight.top_events:
            if event.patients >= LEAST and not entry.run.floor:
                found[event.disease][entry].append(event)
    commonest = sorted((row for row in diseases if row.code in found), key=lambda row: -row.order[1])
    return [(row, found[row.code]) for row in commonest[:MOST_DISEASES_TO_CHOOSE]]


def known_shares(result: StudyResult) -> dict[str, float | None]:
    """For a validated model, the share of events that it knows: in all, and by kind."""
    if not result.coverage:
        return {}
    totals = {"all events": result.data["events"], **result.data["events_by_kind"]}
    shares = {"all events": result.coverage["known_events"], **result.coverage["known_events_by_kind"]}
    # A whole percentage of several hundred no longer tells one count from the next.
    return {
        kind: None if (n := totals.get(kind, 0)) < 500 and splits_off_few(share, n) else share
        for kind, share in shares.items()
    }
