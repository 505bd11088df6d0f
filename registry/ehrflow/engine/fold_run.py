"""One fold of a study: fit each pipeline, score the held-out cases, and note what the report shows."""

import time
from collections.abc import Sequence

import numpy as np
import polars as pl
from attrs import evolve, frozen

from ehrflow.config.pipelines import Pipeline, key_of
from ehrflow.engine.explanation import explain_overall
from ehrflow.engine.fitted import FittedPipeline
from ehrflow.engine.fold import Fold
from ehrflow.engine.study_data import StudyData
from ehrflow_core import Context, Curve, EventVectors, Floats, HasCurves, Ints

_TOP_EVENTS = 8
_EXPLANATION_BUDGET = 2_000_000
_MAPPED_EVENTS = 400


@frozen
class TopEvent:
    disease: str
    kind: str
    name: str
    code: str
    patients: int  # test patients of the first fold with this event; never under 5
    effect: float  # how much of the risk goes, on average, when the event is taken out
    horizon: float | None = None


@frozen
class MappedEvent:
    kind: str
    name: str
    x: float
    y: float


@frozen(eq=False)
class Insight:
    """A look inside the model of the first fold."""

    curves: tuple[Curve, ...] = ()
    top_events: tuple[TopEvent, ...] = ()
    event_map: tuple[MappedEvent, ...] = ()


@frozen(eq=False)
class FoldRun:
    """One pipeline's work in one fold."""

    risks: Floats
    thresholds: Floats
    seconds: tuple[float, float]  # representing, predicting
    span: tuple[float, float]  # when the whole fold began and ended
    insight: Insight


def run_fold(
    study_data: StudyData, pipelines: Sequence[Pipeline], explain: bool, number: int, context: Context
) -> list[FoldRun]:
    start = time.time()
    tested = study_data.rows("scored", study_data.study.patient_folds == number)
    fold = Fold(study_data, study_data.held_out(number), tested, context)
    fold.fit_representers(pipeline.representers for pipeline in pipelines)
    runs = {}
    # Pipelines that share a representation follow one another, so its features are made once.
    for pipeline in sorted(pipelines, key=lambda pipeline: key_of(pipeline.representers)):
        fitted = fold.fit(pipeline)
        risks = fold.risks(pipeline, fitted)
        insight = look_inside(fitted, study_data, tested, context) if explain and number == 0 else Insight()
        runs[pipeline] = FoldRun(risks, fitted.calibration.thresholds, fold.seconds(pipeline), (start, start), insight)
    return [evolve(runs[pipeline], span=(start, time.time())) for pipeline in pipelines]


def look_inside(pipeline: FittedPipeline, study_data: StudyData, rows: Ints, context: Context) -> Insight:
    study = study_data.study
    patients = study.cases["patient"].to_numpy()[rows]
    with context.progress.task("Explaining"):
        effects = explain_overall(
            pipeline, study_data.histories(rows), study.at_risk(rows), patients, context, budget=_EXPLANATION_BUDGET
        )
        top = effects.filter(pl.col("effect") > 0).group_by("disease", maintain_order=True).head(_TOP_EVENTS)
        top = top.with_columns(
            study.diseases["disease"].gather(top["disease"]),
            horizon=pl.Series(study.horizons, dtype=pl.Float64).gather(top["disease"]),
        ).drop("system")
        vectors = pipeline.features(study_data.histories(rows[:1])).vectors
        return Insight(
            curves=tuple(curve for part in pipeline.parts if isinstance(part, HasCurves) for curve in part.curves),
            top_events=tuple(TopEvent(**row) for row in top.iter_rows(named=True)),
            event_map=() if vectors is None else _map_events(vectors, study_data, context),
        )


def _map_events(vectors: EventVectors, study_data: StudyData, context: Context) -> tuple[MappedEvent, ...]:
    """The commonest events on a plane, by t-SNE."""
    from sklearn.manifold import TSNE

    shared = pl.Series(vectors.keys, dtype=pl.String).is_in(study_data.shared_codes().implode())
    order = np.argsort(-vectors.frequencies, kind="stable")
    rows = order[shared.to_numpy()[order]][:_MAPPED_EVENTS]
    if len(rows) < 4 or vectors.vectors.shape[1] < 2:
        return ()
    layout = TSNE(perplexity=min(20, len(rows) / 3), max_iter=400, random_state=context.draw_seed("event map"))
    places = layout.fit_transform(vectors.vectors[rows]).tolist()
    return tuple(
        MappedEvent(vectors.keys[row].partition(":")[0], vectors.names[row], x, y)
        for row, (x, y) in zip(rows, places, strict=True)
    )
