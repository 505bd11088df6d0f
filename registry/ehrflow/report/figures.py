"""The page's charts: the four curves of performance, and those of training."""

from collections.abc import Iterator, Sequence

import numpy as np
from attrs import frozen
from markupsafe import Markup

from ehrflow.report import curves
from ehrflow.report.charts import GUIDE_PEN, Axis, Line, draw
from ehrflow.report.curves import Counted, Points
from ehrflow.report.pipelines import Entry
from ehrflow.report.privacy import LEAST
from ehrflow_core import DiseaseResult, Floats, Study

# With fewer new diagnoses, a curve in steps of five has no shape.
POSITIVES_FOR_A_CURVE = 4 * LEAST
MOST_DISEASES_TO_CHOOSE = 100
_THRESHOLDS = 40


@frozen(eq=False)
class Performance:
    diseases: int  # in the means
    choices: dict[str, DiseaseResult]  # those with a ROC curve of their own, by its view
    top_share: tuple[float, float] | None  # of the leading pipeline
    roc: Markup
    precision_recall: Markup
    calibration: Markup
    net_benefit: Markup


@frozen(eq=False)
class Training:
    title: str
    entries: list[Entry]  # that share it
    chart: Markup


def performance(study: Study, entries: Sequence[Entry]) -> Performance | None:
    results = entries[0].run.results.by_disease
    columns = [d for d, result in enumerate(results) if min(result.positives, result.cases - result.positives) >= LEAST]
    if sum(results[d].positives for d in columns) < POSITIVES_FOR_A_CURVE:
        return None
    rate = float(np.mean([results[d].positives / results[d].cases for d in columns]))
    thresholds = np.linspace(0, min(float(f"{6 * rate:.1g}"), 0.9), _THRESHOLDS + 1)
    counted = _count(study, entries, columns, thresholds)

    def lines(points: Sequence[Points], guide: Points, *, dotted: bool = False) -> list[Line]:
        drawn = [Line(line, entry.pen, dotted) for line, entry in zip(points, entries, strict=True)]
        return [Line(guide, GUIDE_PEN), *reversed(drawn)]

    commonest = sorted(range(len(columns)), key=lambda place: -counted[0][place].positives)[:MOST_DISEASES_TO_CHOOSE]
    own = [place for place in commonest if counted[0][place].positives >= POSITIVES_FOR_A_CURVE and len(columns) > 1]
    unit = np.array([0.0, 1.0])
    rocs = {"mean": lines([curves.roc(diseases) for diseases in counted], Points(unit, unit))}
    rocs |= {str(p): lines([curves.roc([diseases[p]]) for diseases in counted], Points(unit, unit)) for p in own}

    precisions = lines([curves.precision_recall(diseases) for diseases in counted], Points(unit, np.full(2, rate)))
    calibrations = [curves.calibration(diseases) for diseases in counted]
    ideal = unit * max(max(points.x.max(), points.y.max()) for points in calibrations)
    baseline = curves.net_benefit_without_model(counted[0], thresholds)
    benefits = [_in_thousands(curves.net_benefit(diseases, thresholds), -baseline.y[0]) for diseases in counted]
    found = Axis("Diagnoses found", percent=True)
    return Performance(
        diseases=len(columns),
        choices={str(place): results[columns[place]] for place in own},
        top_share=curves.top_share(counted[0]),
        roc=draw(rocs, Axis("Others wrongly flagged", percent=True), found),
        precision_recall=draw({"mean": precisions}, found, Axis("Alarms that are right", percent=True, zero=True)),
        calibration=draw(
            {"mean": lines(calibrations, Points(ideal, ideal), dotted=True)},
            Axis("Predicted risk", percent=True),
            Axis("Observed risk", percent=True),
        ),
        net_benefit=draw(
            {"mean": lines(benefits, _in_thousands(baseline, 0))},
            Axis("Risk at which one would act", percent=True),
            Axis("Net true alarms in 1,000 cases", zero=True),
        ),
    )


def _count(study: Study, entries: Sequence[Entry], columns: Sequence[int], thresholds: Floats) -> list[list[Counted]]:
    """By pipeline, then disease."""
    scored, folds, counted = study.scored, study.case_folds[study.scored], []
    for column in columns:
        eligible = study.eligible[scored, column]
        known = study.labels[scored, column][eligible], thresholds, folds[eligible]
        counted.append([Counted.of(entry.run.scores.risks[eligible, column], *known) for entry in entries])
    return [list(diseases) for diseases in zip(*counted, strict=True)]


def _in_thousands(points: Points, lowest: float) -> Points:
    """A line ends where it does more harm than any could do good, lest it flatten the others."""
    kept = np.logical_and.accumulate(points.y >= lowest)
    return Points(points.x[kept], points.y[kept] * 1000)


def training(entries: Sequence[Entry]) -> Iterator[Training]:
    """Pipelines that share a representer share its curves, which are drawn once."""
    pipelines = [entry for entry in entries if not entry.run.floor]
    for curve in dict.fromkeys(curve for entry in pipelines for curve in entry.run.insight.curves):
        sharing = [entry for entry in pipelines if curve in entry.run.insight.curves]
        x, y = np.array([curve.x, curve.y], dtype=float)
        finite = np.isfinite(x) & np.isfinite(y)
        if finite.sum() > 1:
            line = Line(Points(x[finite], y[finite]), sharing[0].pen, dotted=len(x) <= 30)
            yield Training(
                curve.title, sharing, draw({"": [line]}, Axis(curve.x_label), Axis(curve.y_label), height=300)
            )
