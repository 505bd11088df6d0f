"""Adding to any evaluator's results what a decision needs: thresholds, and verdicts on calibration."""

from collections.abc import Callable, Sequence

import numpy as np
from attrs import evolve

from ehrflow_core import Context, DiseaseResult, Floats, Interval, Results, RiskGroup, Scores, Study, Trust
from ehrflow_core.metrics.held_out import HeldOut
from ehrflow_core.metrics.thresholds import decisions
from ehrflow_core.metrics.verdicts import pooled_bands, pooled_trust, risk_bands, trust


def held_out_cases(study: Study) -> Callable[[Floats, int], HeldOut]:
    """A function from a pipeline's risks and a column to its cases at risk. Their `rows` are among the scored ones."""
    scored = study.scored
    at_risk, labels, weights = study.at_risk(scored), study.labels[scored], study.weights(scored)
    patients, folds = study.cases["patient"].to_numpy()[scored], study.case_folds[scored]

    def of(risks: Floats, column: int) -> HeldOut:
        rows = np.flatnonzero(at_risk[:, column])
        cases = HeldOut.of(
            risks[rows, column], labels[rows, column], weights[rows, column], patients[rows], folds[rows]
        )
        return evolve(cases, rows=rows[cases.rows])

    return of


def appraised(
    results: Results, study: Study, scores: Scores, context: Context, thresholds: Sequence[float] = ()
) -> Results:
    """The verdict on all outcomes together pools them at the longest horizon."""
    cases_of, horizons = held_out_cases(study), study.horizons
    longest = [horizon == horizons[-1] for horizon in horizons]

    def appraise(column: int) -> tuple[DiseaseResult, list[RiskGroup | None]]:
        cases = cases_of(scores.risks, column)
        verdict = trust(cases, len(horizons))
        found = evolve(
            results.by_disease[column],
            calibration=verdict,
            expected_over_observed_interval=_ratio_interval(verdict),
            thresholds=tuple(decisions(cases, thresholds)),
        )
        return found, risk_bands(cases) if longest[column] and sum(longest) > 1 else []

    by_disease, bands = zip(*context.threads(appraise, range(len(horizons))), strict=True)
    overall = pooled_trust(pooled_bands(filter(None, bands))) if sum(longest) > 1 else by_disease[-1].calibration
    interval = _ratio_interval(overall) if all(longest) else None
    macro = evolve(results.macro, calibration=overall, expected_over_observed_interval=interval)
    return evolve(results, macro=macro, by_disease=by_disease)


def _ratio_interval(verdict: Trust | None) -> Interval | None:
    if not (verdict and verdict.everyone.positives):
        return None
    low, high = verdict.everyone.observed_interval
    return verdict.everyone.mean_risk / high, verdict.everyone.mean_risk / low
