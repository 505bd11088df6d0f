"""A finished study: its frames for Python, and results.json."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import attrs
import numpy as np
import polars as pl

from ehrflow.engine.fold_run import Insight
from ehrflow.engine.loading import SYNTHETIC
from ehrflow.studies.comparison import Difference, best_of
from ehrflow_core import LEAST_PATIENTS, Metrics, Notice, Results, Scores, Study

FORMAT = 2
_CASES_A_BATCH = 20_000
_FEW_PATIENTS = 500


@attrs.frozen(eq=False, kw_only=True)
class Run:
    """One pipeline's part of a study."""

    rep: str
    pred: str
    floor: bool = False  # age and sex alone, added to every comparison
    scores: Scores
    results: Results
    seconds: tuple[float, float]  # wall time of representing and of predicting
    insight: Insight
    difference: Difference | None = None  # from the best pipeline, where there are several

    @property
    def name(self) -> str:
        return f"{self.rep}/{self.pred}"

    def as_json(self) -> dict[str, Any]:
        results = attrs.asdict(self.results, filter=lambda field, _: field.name != "resampled_auc")
        return {
            "rep": self.rep,
            "pred": self.pred,
            "floor": self.floor,
            **results,
            "difference_from_best": self.difference and attrs.asdict(self.difference),
            "seconds": dict(zip(("represent", "predict"), self.seconds, strict=True)),
        }


@attrs.frozen(eq=False, kw_only=True)
class Tuning:
    trials: pl.DataFrame  # fold ("all" for the search on every patient), the options, inner_auc, chosen
    best: dict[str, Any]  # by option, such as "pdps.decay"
    best_study_file: dict[str, Any]


@attrs.frozen(eq=False, kw_only=True, repr=False)
class StudyResult:
    """What `run`, `compare`, `tune` and `validate` give."""

    command: str
    study_file: dict[str, Any]  # every setting and option
    data: dict[str, Any]
    study: Study
    patient_ids: pl.Series
    runs: tuple[Run, ...] = ()
    notices: tuple[Notice, ...] = ()
    plugins: dict[str, str]  # the distribution and version of each one used
    tuning: Tuning | None = None
    coverage: dict[str, Any] | None = None  # how much of the data a validated model knew

    @property
    def best(self) -> Run:
        """The run with the highest mean AUC."""
        return self.runs[best_of([run.results for run in self.runs])]

    @property
    def cohort(self) -> dict[str, Any]:
        cases = self.study.cases[self.study.scored]
        return {
            "cases": len(cases),
            "patients": cases["patient"].n_unique(),
            "diseases": self.study.diseases["disease"].n_unique(),
            "folds": self.study.folds,
            "attrition": [attrs.asdict(step) for step in self.study.attrition],
        }

    @property
    def caveats(self) -> list[str]:
        """What must be read along with any figure of this study."""
        caveats = [SYNTHETIC] if self.data["synthetic"] else []
        if self.cohort["patients"] < _FEW_PATIENTS:
            caveats.append(
                f"{self.data['patients']:,} patients prove little: those who can be scored are too few to judge "
                "accuracy. Take this as a check that the pipeline runs."
            )
        return caveats

    @property
    def summary(self) -> pl.DataFrame:
        """One row for each pipeline."""
        return self._frame(
            lambda run: [
                _flat(run.results.macro)
                | {
                    f"difference_{name}": value
                    for name, value in (attrs.asdict(run.difference) if run.difference else {}).items()
                }
            ]
        )

    @property
    def by_disease(self) -> pl.DataFrame:
        """One row for each pipeline, outcome and horizon."""
        frame = self._frame(lambda run: map(_flat, run.results.by_disease))
        first = ["rep", "pred", "disease", "name", "horizon", "cases", "positives"]
        return frame.select(*first, pl.exclude(first))

    @property
    def thresholds(self) -> pl.DataFrame:
        """What acting on the highest risks would do, for each pipeline, outcome, horizon and threshold."""
        return self._frame(
            lambda run: (
                {"disease": found.disease, "name": found.name, "horizon": found.horizon} | attrs.asdict(decision)
                for found in run.results.by_disease
                for decision in found.thresholds
            )
        )

    @property
    def subgroups(self) -> pl.DataFrame:
        return self._frame(lambda run: map(attrs.asdict, run.results.subgroups))

    @property
    def by_patient(self) -> pl.DataFrame:
        """Precision among each patient's highest risks, where the design gives it."""
        return self._frame(lambda run: map(attrs.asdict, run.results.by_patient))

    @property
    def top_events(self) -> pl.DataFrame:
        return self._frame(lambda run: map(attrs.asdict, run.insight.top_events))

    @property
    def trials(self) -> pl.DataFrame:
        """What `tune` tried."""
        return self.tuning.trials if self.tuning else pl.DataFrame()

    @property
    def predictions(self) -> pl.DataFrame:
        """One row for each pipeline and case at risk of an outcome. A censored case has no label."""
        return pl.concat(self.prediction_batches())

    def _frame(self, rows_of: Any) -> pl.DataFrame:
        rows = [{"rep": run.rep, "pred": run.pred, **row} for run in self.runs for row in rows_of(run)]
        return pl.DataFrame(rows, infer_schema_length=None)

    def prediction_batches(self) -> Iterator[pl.DataFrame]:
        study, scored = self.study, self.study.scored
        weights, horizons = study.weights(scored), pl.Series(study.horizons, dtype=pl.Float64)
        for run in self.runs:
            for start in range(0, len(scored), _CASES_A_BATCH):
                places, diseases = np.nonzero(study.at_risk(scored[start : start + _CASES_A_BATCH]))
                rows = scored[start + places]
                yield study.cases.select("patient", "cutoff")[rows].select(
                    rep=pl.lit(run.rep),
                    pred=pl.lit(run.pred),
                    fold=study.case_folds[rows],
                    patient_id=pl.lit(self.patient_ids).gather(pl.col("patient")),
                    cutoff="cutoff",
                    disease=study.diseases["disease"].gather(diseases),
                    score=run.scores.risks[start + places, diseases],
                    label=pl.when(pl.Series(study.eligible[rows, diseases])).then(
                        pl.Series(study.labels[rows, diseases], dtype=pl.Int8)
                    ),
                    horizon=horizons.gather(diseases),
                    weight=weights[start + places, diseases],
                )

    def as_json(self) -> dict[str, Any]:
        """The content of results.json."""
        content = {
            "format": FORMAT,
            "ehrflow": version("ehrflow"),
            "command": self.command,
            "question": self.study.sentence,
            "matches": [
                attrs.asdict(match) | {"codes": [code for code in match.codes if code[2] >= LEAST_PATIENTS]}
                for match in self.study.matches
            ],
            "data": self.data,
            "cohort": self.cohort,
            "runs": [run.as_json() for run in self.runs],
            "notices": [*self.caveats, *self.notices],
            "plugins": self.plugins,
        }
        if self.tuning:
            content["tuning"] = {"best": self.tuning.best, "trials": self.tuning.trials.to_dicts()}
        return content | ({"coverage": self.coverage} if self.coverage else {})


def _flat(figures: Metrics) -> dict[str, Any]:
    """For a row of a frame: the verdict on calibration without its evidence, and no thresholds."""
    row = attrs.asdict(figures, filter=lambda field, _: field.name != "thresholds")
    return row | {"calibration": figures.calibration and figures.calibration.verdict}
