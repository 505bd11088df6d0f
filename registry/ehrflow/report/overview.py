"""The charts that sum up all outcomes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from ehrflow.report import curves, figures
from ehrflow.report.charts import Axis, Chart, Easel, Estimate, Heading
from ehrflow.report.cohort import Group
from ehrflow.report.curves import Exact
from ehrflow.report.pipelines import Entry, beats_chance, folds_agree
from ehrflow.report.reading import Reading
from ehrflow.report.tables import judged_subgroups
from ehrflow.report.wording import capital, counted

_EVENTS_FOR_MEAN_CURVES = 100


def mean_curves(reading: Reading, easel: Easel) -> list[Chart]:
    """Over the outcomes that have an AUC, at the longest horizon; none where they would show noise."""
    outcomes = [outcome for outcome in reading.distinct if outcome.figures.auc is not None]
    telling = sum(outcome.figures.positives for outcome in outcomes if not outcome.thin) >= _EVENTS_FOR_MEAN_CURVES
    steady = sum(outcome.figures.positives >= 10 for outcome in outcomes) >= len(outcomes) / 2
    judged = reading.leader.run.results.macro
    if not (len(outcomes) > 1 and telling and steady and beats_chance(judged) and folds_agree(judged)):
        return []
    rates = [outcome.trust.everyone.observed for outcome in outcomes if outcome.trust]
    thresholds = figures.thresholds_to(6 * (rate := float(np.mean(rates))))
    rocs, precisions, benefits = (defaultdict[Entry, list[Exact]](list) for _ in range(3))
    for entry in reading.entries:
        for outcome in outcomes:
            cases = reading.held_out(entry, outcome)
            rocs[entry].append(curves.roc(cases))
            precisions[entry].append(curves.precision_recall(cases))
            benefits[entry].append(curves.benefit(cases, thresholds))

    def auc(entry: Entry) -> float:
        return float(np.mean([entry.run.results.by_disease[outcome.column].auc or 0 for outcome in outcomes]))

    of_all = f"{counted(len(outcomes), reading.noun)} {outcomes[0].within}".strip()
    about = easel, "all", f"The mean over {of_all}"
    return [
        figures.roc(*about, {entry: (exact, auc(entry)) for entry, exact in rocs.items()}),
        figures.calibration(
            easel, "all", f"All {reading.noun}s together", {reading.leader: curves.steady(reading.bands)}
        ),
        figures.benefit(*about, benefits, rates),
        figures.precision(*about, precisions, rate),
    ]


def _auc_axis(reading: Reading) -> Axis:
    return Axis(f"{'Mean AUC' if len(reading.outcomes) > 1 else 'AUC'}, with 95% interval")


def models(reading: Reading, easel: Easel) -> Chart | None:
    estimates = [
        Estimate(entry.name, entry.means.auc, entry.means.auc_interval, entry.pen.colour)
        for entry in reading.entries
        if entry.means.auc is not None
    ]
    heading = Heading("models", "Accuracy of each model", capital(reading.subject), "")
    return easel.forest(heading, estimates, _auc_axis(reading), 0.5, "Chance") if len(estimates) > 1 else None


def subgroups(reading: Reading, groups: Sequence[Group], easel: Easel) -> Iterator[Chart]:
    leader, judged = reading.leader, judged_subgroups(reading)
    estimates = [
        Estimate(f"{capital(found.attribute)}: {found.group}", found.auc, found.auc_interval, leader.pen.colour)
        for group in groups
        if (found := judged.get((group.attribute, group.name))) and found.auc is not None
    ]
    if len(estimates) > 1 and leader.means.auc is not None:
        heading = Heading("subgroups", "Accuracy by subgroup", f"{capital(reading.subject)}, by {leader.name}", "")
        yield easel.forest(heading, estimates, _auc_axis(reading), leader.means.auc, "All patients")
