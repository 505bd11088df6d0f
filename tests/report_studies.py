"""Finished studies with chosen counts and risks, made without fitting anything, for tests of the report."""

import datetime as dt

import numpy as np
import polars as pl
from attrs import evolve

from ehrflow.engine.fold_run import Insight, MappedEvent, TopEvent
from ehrflow.result import StudyResult
from ehrflow.studies.comparison import best_of, difference
from ehrflow.studies.results import Run
from ehrflow_core import Attrition, Context, Curve, Scores, Study
from ehrflow_core.metrics import appraised, score_study


def finished(
    positives,
    signals=(1.0,),
    *,
    cases=600,
    floor=None,
    names=None,
    people=None,
    attrition=None,
    bend=None,
    codes=None,
    **changes,
):
    """A disease for each count of `positives`, and a pipeline for each signal, which is how far it sets them apart.

    `bend(risks, cases)` makes the risks wrong.
    """
    rng, shape = np.random.default_rng(0), (cases, len(positives))
    labels = np.column_stack([rng.permutation(cases) < count for count in positives])
    names = names or [f"Disease {number}" for number in range(len(positives))]
    columns = {"age": rng.uniform(20, 90, cases), "sex": rng.choice(["female", "male"], cases), "race": "white"}
    study = Study(
        cases=pl.DataFrame(
            {"patient": np.arange(cases), "cutoff": dt.datetime(2015, 6, 7), "scored": True} | columns | (people or {})
        ),
        diseases=pl.DataFrame({"disease": codes or [f"D{number:02d}" for number in range(len(names))], "name": names}),
        labels=labels,
        eligible=np.ones(shape, bool),
        present=np.zeros(shape, bool),
        patient_folds=np.arange(cases) % 5,
        grouping="ccs",
        attrition=tuple(Attrition(*step) for step in (attrition or {"patients": 2 * cases, "cases": cases}).items()),
    )
    runs = [_run(study, f"model{number}", signal, rng, bend) for number, signal in enumerate(signals)]
    if floor is not None:
        runs.append(evolve(_run(study, "demographics", floor, rng), floor=True, insight=Insight()))
    if len(runs) > 1:
        best = runs[best_of([run.results for run in runs])].results
        runs = [evolve(run, difference=difference(run.results, best)) for run in runs]
    data = {"patients": study.attrition[0].remaining, "encounters": 9000, "events": 70_000, "synthetic": False}
    fields = {
        "command": "compare" if len(runs) > 1 else "run",
        "study_file": {"eval": "last-admission", "grouping": "ccs"},
        "data": data | {"events_by_kind": {"diagnosis": 70_000}, "rules_applied": []},
        "study": study,
        "patient_ids": pl.Series([f"MRN{number:06d}" for number in range(cases)]),
        "runs": tuple(runs),
        "notices": (),
        "plugins": {},
    }
    merged = {name: fields[name] | value for name, value in changes.items() if isinstance(value, dict)}
    return StudyResult(**fields | changes | merged)


def _run(study, rep, signal, rng, bend=None):
    """Its risks are the true chances, given a measurement that is `signal` higher in those who get the disease."""
    rates = study.labels.mean(axis=0).clip(0.001, 0.999)
    measured = rng.normal(size=study.labels.shape) + signal * study.labels
    slope = abs(signal) or 0.1
    risks = 1 / (1 + (1 - rates) / rates * np.exp(slope**2 / 2 - slope * measured))
    risks = bend(risks, study.cases) if bend else risks
    scores = Scores(risks.astype(np.float32), np.tile(rates, (5, 1)))
    names = study.diseases["name"].to_list()
    insight = Insight(
        curves=(Curve(f"Training of {rep}", names[0], "Held-out loss", (1.0, 2.0, 3.0), (0.9, 0.7, rng.random())),),
        top_events=tuple(
            TopEvent(code, "diagnosis", f"Earlier {name}", f"{code}{rank}", 40, 0.1 / rank)
            for code, name in study.diseases.rows()
            for rank in range(1, 9)
        ),
        event_map=tuple(MappedEvent("lab", names[n % len(names)], *rng.normal(size=2)) for n in range(80)),
    )
    results = _scored(study, scores)
    return Run(rep=rep, pred="lr", scores=scores, results=results, seconds=(10.0, 20.0), insight=insight)


def _scored(study, scores):
    return appraised(score_study(study, scores, Context(), resamples=50), study, scores, Context())


def rescored(result, **changes):
    """The same risks, in a study with these changes."""
    study = evolve(result.study, **changes)
    runs = [evolve(run, results=_scored(study, run.scores)) for run in result.runs]
    return evolve(result, study=study, runs=tuple(runs))
