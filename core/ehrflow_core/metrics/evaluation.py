"""From risks and labels to `Results`: by disease, as means, and by subgroup."""

from typing import Any

import numpy as np
import polars as pl

from ehrflow_core import (
    LEAST_PATIENTS,
    SUBGROUP,
    Bools,
    Context,
    DiseaseResult,
    Floats,
    Ints,
    Metrics,
    Results,
    Scores,
    Study,
    Subgroup,
)
from ehrflow_core.metrics.calibration import calibration_slopes
from ehrflow_core.metrics.intervals import ap_intervals_of, auc_intervals_of
from ehrflow_core.metrics.ranking import Bootstrap, CrossValidated, defined, interval, mean_defined, measure_all, ratio

# A subgroup with fewer patients, or fewer new diagnoses, is marked as too small to judge.
SUBGROUP_PATIENTS = 100
SUBGROUP_POSITIVES = 100
_SUBGROUP_RESAMPLES = 200
_LARGEST_GROUPS = 12
_AGE_BANDS = {18: "under 18", 45: "18 to 44", 65: "45 to 64", 80: "65 to 79"}


def score_study(
    study: Study, scores: Scores, context: Context, *, resamples: int, threshold: float | None = None
) -> Results:
    """Metrics over the predictions of all folds.

    Accuracy and F-score use `threshold`, or else each fold's own, chosen on its training patients.
    """
    rows, risks = study.scored, scores.risks
    labels, weights, at_risk, cases = study.labels[rows], study.weights(rows), study.at_risk(rows), study.cases[rows]
    folds = study.case_folds[rows]
    ranked = CrossValidated.of(risks, labels, weights, folds)
    auc, (pooled_auc, ap) = ranked.auc()[:, 0], measure_all(ranked.pooled)[:, :, 0]
    patients = cases["patient"].to_numpy()
    resampled_auc, resampled_ap = Bootstrap(patients, resamples, context).measure(ranked.measure)
    sizes = _class_sizes(patients, labels, weights)
    auc_intervals, mean_auc_interval = auc_intervals_of(auc, resampled_auc, sizes)
    ap_intervals, mean_ap_interval = ap_intervals_of(ap, resampled_ap, sizes)

    def total(values: Floats | Bools) -> Floats:
        sums: Floats = np.einsum("ij,ij->j", values, weights, dtype=np.float64)
        return sums

    counts, positives, weight = at_risk.sum(axis=0), labels.sum(axis=0), weights.sum(axis=0, dtype=np.float64)
    flagged = risks >= (scores.thresholds[folds] if threshold is None else threshold)
    expected, observed = (risks * at_risk).sum(axis=0, dtype=np.float64), ratio(total(labels), weight)
    columns = {
        "auc": auc,
        "pooled_auc": pooled_auc,
        "ap": ap,
        "brier": ratio(total(np.square(risks - labels)), weight),
        "accuracy": ratio(total(flagged == labels), weight),
        "f_score": ratio(2 * total(flagged & labels), (total(flagged) + total(labels)) * (positives > 0)),
    }
    judged = np.isfinite(pooled_auc)
    means: dict[str, Any] = {name: defined(mean_defined(values[judged])) for name, values in columns.items()}
    macro = Metrics(
        **means,
        auc_interval=mean_auc_interval,
        ap_interval=mean_ap_interval,
        calibration_slope=defined(calibration_slopes(risks, labels, weights, folds, shared=True)[0]),
        expected_over_observed=defined(ratio(expected[weight > 0].sum(), np.nansum(observed * counts))),
        reason=None if means["auc"] is not None else "no outcome has a positive and a negative case in one fold",
    )
    columns["calibration_slope"] = calibration_slopes(risks, labels, weights, folds, shared=False)
    columns["expected_over_observed"] = ratio(expected, observed * counts)
    columns |= {"observed": observed, "mean_risk": ratio(expected, counts)}
    by_disease, horizons = [], study.horizons
    for d, (disease, name) in enumerate(study.diseases.iter_rows()):
        figures: dict[str, Any] = {metric: defined(values[d]) for metric, values in columns.items()}
        by_disease.append(
            DiseaseResult(
                disease=disease,
                name=name,
                horizon=horizons[d],
                cases=int(counts[d]),
                positives=int(positives[d]),
                auc_interval=auc_intervals[d],
                ap_interval=ap_intervals[d],
                reason=_reason(int(counts[d]), int(positives[d]), figures),
                **figures,
            )
        )
    subgroups = _subgroups(study, risks, min(resamples, _SUBGROUP_RESAMPLES), context)
    return Results(
        macro=macro, by_disease=tuple(by_disease), subgroups=subgroups, resampled_auc=mean_defined(resampled_auc)
    )


def _class_sizes(patients: Ints, labels: Bools, weights: Floats) -> list[tuple[int, int]]:
    """For each column, the patients with a positive case; and those with a negative one, or a bound on them."""
    everyone, known = len(np.unique(patients)), np.count_nonzero(weights, axis=0)
    positive = [patients[column] for column in labels.T]
    return [
        (len(np.unique(ill)), min(int(count) - len(ill), everyone)) for ill, count in zip(positive, known, strict=True)
    ]


def _reason(cases: int, positives: int, figures: dict[str, Any]) -> str | None:
    if not cases:
        return "no case is at risk"
    if positives in (0, cases):
        return "no case had this outcome" if not positives else "every case had this outcome"
    if figures["auc"] is None:
        return "no fold has both a positive and a negative case"
    return (
        None
        if figures["calibration_slope"] is not None
        else "the calibration slope needs positives and negatives whose risks overlap"
    )


def subgroups_of(cases: pl.DataFrame) -> pl.DataFrame:
    """Each case's sex, age band, race and other subgroups, leaving out an attribute that no case has."""
    age = pl.coalesce(
        *(pl.when(pl.col("age") < limit).then(pl.lit(band)) for limit, band in _AGE_BANDS.items()),
        pl.when(pl.col("age").is_not_null()).then(pl.lit("80 and over")),
    )

    def common(name: str) -> pl.Expr:
        sizes = cases.drop_nulls(name).group_by(value=name).agg(size=pl.col("patient").n_unique())
        largest = sizes.filter(pl.col("size") >= LEAST_PATIENTS).sort("size", "value", descending=[True, False])
        rare = ~pl.col(name).is_in(largest["value"][:_LARGEST_GROUPS].implode())
        return pl.when(rare).then(pl.lit("all other")).otherwise(name)

    named = {name.removeprefix(SUBGROUP): common(name) for name in cases.columns if name.startswith(SUBGROUP)}
    usual = {"sex": pl.col("sex"), "age": age, "race": common("race")}
    groups = cases.select(**usual | named | usual)
    return pl.DataFrame([column.fill_null("not recorded") for column in groups if column.null_count() < len(groups)])


def _subgroups(study: Study, risks: Floats, resamples: int, context: Context) -> tuple[Subgroup, ...]:
    scored = study.scored
    cases, folds = study.cases[scored], study.case_folds[scored]
    patients, tested = cases["patient"].to_numpy(), np.asarray(study.at_risk(scored).any(axis=1))

    def judge(attribute: pl.Series, group: str) -> Subgroup:
        rows = (attribute == group).to_numpy() & tested
        # A subgroup may be censored at a rate of its own.
        part = risks[rows], study.labels[scored[rows]], study.weights(scored[rows]), folds[rows]
        ranked, bootstrap = CrossValidated.of(*part), Bootstrap(patients[rows], resamples, context)
        totals = np.stack([(part[0] * study.at_risk(scored[rows])).sum(axis=1), (part[1] * part[2]).sum(axis=1)])
        resampled = bootstrap.measure(lambda weights: np.vstack([totals @ weights, ranked.auc(weights)]))
        auc = ranked.auc()[:, 0]
        positives = int(part[1].sum())
        return Subgroup(
            attribute=attribute.name,
            group=group,
            cases=int(rows.sum()),
            positives=positives,
            too_small=len(np.unique(patients[rows])) < SUBGROUP_PATIENTS or positives < SUBGROUP_POSITIVES,
            auc=defined(mean_defined(auc)),
            auc_interval=auc_intervals_of(auc, resampled[2:], _class_sizes(patients[rows], *part[1:3]))[1],
            expected_over_observed=defined(ratio(*totals.sum(axis=1))),
            expected_over_observed_interval=interval(ratio(*resampled[:2])),
            calibration_slope=defined(calibration_slopes(*part, shared=True)[0]),
        )

    def in_order(attribute: pl.Series) -> list[str]:
        return sorted(
            attribute.filter(tested).unique(), key=lambda group: (group != "under 18", group == "not recorded", group)
        )

    return tuple(judge(attribute, group) for attribute in subgroups_of(cases) for group in in_order(attribute))
