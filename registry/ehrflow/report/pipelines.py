"""The pipelines as the page shows them, and the verdicts that it opens with."""

from collections.abc import Sequence
from typing import Literal

from attrs import evolve, frozen

from ehrflow.report.charts import FLOOR_PEN, Pen
from ehrflow.report.privacy import LEAST, is_small, negatives_of, without_locations
from ehrflow.studies.comparison import difference
from ehrflow.studies.results import Run, StudyResult
from ehrflow_core import DiseaseResult, Interval, Metrics

# In a mean over fewer diseases than this, one disease's figure can be worked out from the others'.
_DISEASES_THAT_COVER = 20
EVENTS_FOR_A_CURVE = 6 * LEAST  # With fewer, a curve in steps of five has no shape.
_MOST_DISAGREEMENT = 0.03
_STRENGTHS = {0.6: "weak", 0.7: "modest", 0.8: "fair", 0.9: "good"}


@frozen(eq=False)
class Entry:
    name: str
    pen: Pen
    run: Run
    means: Metrics  # less those that would give a small count away


@frozen
class Gap:
    """How far the leading pipeline's mean AUC is above another's."""

    other: Entry
    auc: float
    interval: Interval | None

    @property
    def verdict(self) -> Literal["better", "worse", "unclear"]:
        low, high = self.interval or (0, 0)
        return "better" if low > 0 else "worse" if high < 0 else "unclear"


def is_thin(disease: DiseaseResult) -> bool:
    """Whether its figures rest on 1 to 4 cases with the disease, or without."""
    return is_small(disease.positives, negatives_of(disease))


def entries_of(result: StudyResult) -> list[Entry]:
    """From the highest mean AUC down, with age and sex last."""
    runs = sorted(result.runs, key=lambda run: (run.floor, -(run.results.macro.auc or 0)))
    return [
        Entry("Age and sex alone", FLOOR_PEN, run, _means(run))
        if run.floor
        else Entry(without_locations(run.name), Pen.numbered(number), run, _means(run))
        for number, run in enumerate(runs)
    ]


def _means(run: Run) -> Metrics:
    means, judged = run.results.macro, [disease for disease in run.results.by_disease if disease.auc is not None]

    def few_in(diseases: Sequence[DiseaseResult]) -> bool:
        return is_small(sum(d.positives for d in diseases), sum(map(negatives_of, diseases)))

    if few_in(judged):
        return Metrics(reason=f"fewer than {LEAST} cases had an outcome, or stayed free of it")
    if len(judged) < _DISEASES_THAT_COVER and few_in([disease for disease in judged if is_thin(disease)]):
        return Metrics(auc=means.auc, auc_interval=means.auc_interval)
    # Over very few diseases, accuracy and F-score together spell out the counts of true and false alarms.
    return means if len(judged) >= LEAST else evolve(means, accuracy=None, f_score=None)


def gaps_of(entries: Sequence[Entry]) -> list[Gap]:
    """The leader against the runner-up, and against age and sex."""
    leader, *others = entries
    rivals = [entry for entry in others if not entry.run.floor][:1] + [entry for entry in others if entry.run.floor]
    gaps = []
    for rival in rivals:
        if leader.means.auc is not None and rival.means.auc is not None:
            paired = difference(leader.run.results, rival.run.results)
            gaps.append(Gap(rival, leader.means.auc - rival.means.auc, paired.auc_interval))
    return gaps


def folds_agree(figures: Metrics) -> bool:
    """The ROC curve ranks cases within their fold, and the other curves across folds. Tiny folds set them at odds."""
    return figures.auc is not None and abs(figures.auc - (figures.pooled_auc or figures.auc)) <= _MOST_DISAGREEMENT


def why_untelling(outcome: DiseaseResult) -> str:
    """Why its curves, thresholds and drivers would show noise; empty if they would not."""
    if min(outcome.positives, negatives_of(outcome)) < EVENTS_FOR_A_CURVE:
        return f"they take {EVENTS_FOR_A_CURVE} cases with the outcome and as many without"
    if not beats_chance(outcome):
        return "chance could have given them"
    return "" if folds_agree(outcome) else "the folds' models differ too much for their risks to be pooled"


def beats_chance(figures: Metrics) -> bool:
    return strength(figures) not in ("undefined", "reversed", "chance")


def strength(means: Metrics) -> str:
    """A word for the AUC: undefined, reversed, chance, or from weak to very good."""
    if means.auc is None:
        return "undefined"
    low, high = means.auc_interval or (means.auc, means.auc)
    # An interval leaves out the luck of refitting, and of looking at many outcomes, so it must clear chance with room.
    if low - (means.auc - low) / 4 <= 0.5:
        return "reversed" if high < 0.5 else "chance"
    return next((word for limit, word in _STRENGTHS.items() if means.auc < limit), "very good")
