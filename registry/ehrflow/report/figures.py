"""The charts of performance, for one outcome or as means over several, and those of training."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ehrflow.report import curves
from ehrflow.report.charts import FLOOR_PEN, GUIDE_PEN, Axis, Chart, Easel, Heading, Line, Pen
from ehrflow.report.curves import Exact, Points
from ehrflow.report.pipelines import Entry
from ehrflow.report.privacy import safe_steps
from ehrflow.report.wording import figure, percent
from ehrflow_core import Bools, Floats, RiskGroup
from ehrflow_core.metrics import HeldOut

_RISK_GROUPS = (0.05, 0.2, 0.5)  # the shares of cases above each boundary
_UNIT = (0.0, 1.0)


def thresholds_to(highest: float) -> Floats:
    """The risks at which someone might act, from the highest down."""
    return np.linspace(min(highest, 0.9), 0, 41)


def roc(easel: Easel, key: str, subject: str, drawn: Mapping[Entry, tuple[Sequence[Exact], float | None]]) -> Chart:
    lines = [Line(f"{e.name}, AUC {figure(auc)}", curves.mean(exact), e.pen) for e, (exact, auc) in drawn.items()]
    caption = "Nearer the top left is better. The area under a curve is its AUC."
    return easel.lines(
        Heading(f"{key}-roc", "ROC curve: finding those who have the outcome", subject, caption),
        [*lines, Line("Chance", Points.between((0, 0), (1, 1)), GUIDE_PEN)],
        Axis("Others wrongly flagged (1 \N{MINUS SIGN} specificity)", True, _UNIT),
        Axis("Found (sensitivity)", True, _UNIT),
    )


def precision(easel: Easel, key: str, subject: str, drawn: Mapping[Entry, Sequence[Exact]], rate: float) -> Chart:
    lines = [Line(entry.name, curves.mean(exact), entry.pen) for entry, exact in drawn.items()]
    caption = "Finding more of those who have the outcome takes more false alarms."
    return easel.lines(
        Heading(f"{key}-precision-recall", "Precision and recall: how often an alarm is right", subject, caption),
        [*lines, Line("Flagging at random", Points.between((0, rate), (1, rate)), GUIDE_PEN)],
        Axis("Found (recall, or sensitivity)", True, _UNIT),
        Axis("Alarms that are right (precision)", True, (0,)),
    )


def calibration(easel: Easel, key: str, subject: str, drawn: Mapping[Entry, Sequence[RiskGroup]]) -> Chart:
    """The first pipeline has intervals."""
    lines = [
        Line(
            entry.name + ", with 95% intervals" * (not number),
            curves.calibration(groups, intervals=not number),
            entry.pen,
            True,
        )
        for number, (entry, groups) in enumerate(drawn.items())
    ]
    top = max(float(max(line.points.x.max(), line.points.y.max())) for line in lines)
    top = max(top, *(group.observed_interval[1] for group in next(iter(drawn.values()))))
    caption = (
        "Each dot is a group of cases with like risks, up to the very highest. Below the diagonal, risks were too high."
    )
    return easel.lines(
        Heading(f"{key}-calibration", "Calibration: whether risks come true", subject, caption),
        [*lines, Line("Risks that come true", Points.between((0, 0), (top, top)), GUIDE_PEN)],
        Axis("Predicted risk", True, tight=True),
        Axis("Observed risk", True, tight=True),
    )


def benefit(
    easel: Easel, key: str, subject: str, drawn: Mapping[Entry, Sequence[Exact]], rates: Sequence[float]
) -> Chart:
    thresholds = next(iter(drawn.values()))[0].x
    alone = np.mean([np.maximum(curves.benefit_of_flagging_all(rate, thresholds), 0) for rate in rates], axis=0)

    def in_thousands(points: Points) -> Points:
        # A line ends where it does much harm, lest it flatten the others.
        kept = np.logical_and.accumulate(points.y[::-1] >= -alone[-1] / 2)[::-1]
        return Points(points.x[kept], points.y[kept] * 1000)

    lines = [Line(entry.name, in_thousands(curves.mean(exact)), entry.pen) for entry, exact in drawn.items()]
    caption = "A model helps where it is above the dotted line: acting on everyone or on nobody, whichever is better."
    return easel.lines(
        Heading(f"{key}-net-benefit", "Net benefit: whether acting would help", subject, caption),
        [*lines, Line("Without a model", Points(thresholds, alone * 1000), GUIDE_PEN)],
        Axis("Risk at which one would act", True, tight=True),
        Axis("Net true alarms in 1,000 cases", reach=(0,)),
    )


def incidence(
    easel: Easel, key: str, subject: str, cases: HeldOut, follow_up: tuple[Floats, Bools, Bools], horizon: float
) -> Chart | None:
    """Groups with too few events are joined to the next; None if that leaves only one."""
    ranks = np.unique([*(cases.flagged(cases.threshold_for(share)) for share in _RISK_GROUPS), len(cases)])
    events = np.cumsum(cases.labels)[ranks - 1]
    ranks = ranks[safe_steps(events / 2)]  # Ten events or more, for two steps of five.
    if len(ranks) < 2:
        return None
    unit, days_a_unit = ("Years", 365.25) if horizon > 700 else ("Days", 1)
    days, happened, died = follow_up
    lines = []
    for number, (start, stop) in enumerate(zip([0, *ranks], ranks, strict=False)):
        points = curves.incidence(days[start:stop], happened[start:stop], died[start:stop], horizon)
        place = "Highest" if not start else "Lowest" if stop == len(cases) else "Next"
        predicted, observed = percent(float(cases.risks[start:stop].mean())), percent(points.y[-1])
        label = f"{place} {(stop - start) / len(cases):.0%}: {predicted} predicted, {observed} observed"
        pen = Pen.numbered((1, 4, 0, 2)[number]) if stop < len(cases) else FLOOR_PEN
        lines.append(Line(label, Points(points.x / days_a_unit, points.y), pen))
    caption = "Aalen and Johansen's estimate within each group, which allows for deaths and for those who left."
    return easel.lines(
        Heading(f"{key}-incidence", "Cumulative incidence, by predicted risk", subject, caption),
        lines,
        Axis(f"{unit} since the prediction", reach=(0, horizon / days_a_unit), tight=True),
        Axis("Have had the outcome", True, (0,)),
    )


def training(easel: Easel, entries: Sequence[Entry]) -> Iterator[Chart]:
    """Pipelines that share a representer share its curves, which are drawn once."""
    pipelines = [entry for entry in entries if not entry.run.floor]
    for number, curve in enumerate(
        dict.fromkeys(curve for entry in pipelines for curve in entry.run.insight.curves), 1
    ):
        sharing = [entry for entry in pipelines if curve in entry.run.insight.curves]
        x, y = np.array([curve.x, curve.y], dtype=float)
        if (finite := np.isfinite(x) & np.isfinite(y)).sum() > 1:
            heading = Heading(f"training-{number}", curve.title, ", ".join(entry.name for entry in sharing), "")
            line = Line("", Points(x[finite], y[finite]), sharing[0].pen, dotted=len(x) <= 30)
            yield easel.lines(heading, [line], Axis(curve.x_label), Axis(curve.y_label))
