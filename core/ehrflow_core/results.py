"""How well one pipeline predicted. An undefined metric is None, with its reason, and stays out of the means."""

from typing import TypeAlias

from attrs import field, frozen

from ehrflow_core.arrays import Floats

Interval: TypeAlias = tuple[float, float]  # 95%, from a bootstrap over patients


@frozen(kw_only=True)
class Metrics:
    """For one disease, or the mean over diseases. In a mean, the two calibration figures pool all scored pairs."""

    auc: float | None = None
    auc_interval: Interval | None = None
    pooled_auc: float | None = None  # `auc` compares cases within a fold; this compares them across folds too
    ap: float | None = None
    ap_interval: Interval | None = None
    brier: float | None = None
    calibration_slope: float | None = None
    expected_over_observed: float | None = None
    accuracy: float | None = None
    f_score: float | None = None
    reason: str | None = None


@frozen(kw_only=True)
class DiseaseResult(Metrics):
    disease: str
    name: str
    horizon: float | None = None  # days
    cases: int  # at risk, censored or not
    positives: int
    observed: float | None = None  # the risk that came true: Aalen and Johansen's, under censoring
    mean_risk: float | None = None


@frozen(kw_only=True)
class Subgroup:
    attribute: str  # "sex", "age" or "race"
    group: str
    cases: int
    positives: int
    too_small: bool
    auc: float | None = None
    auc_interval: Interval | None = None
    expected_over_observed: float | None = None
    expected_over_observed_interval: Interval | None = None
    calibration_slope: float | None = None


@frozen(kw_only=True)
class PatientRanking:
    """How many of each patient's highest risks came true within some days."""

    days: int
    metric: str  # "precision@1", "precision@3", "precision@5" or "r-precision"
    patients: int
    value: float | None
    upper_bound: float | None


@frozen(eq=False, kw_only=True)
class Results:
    macro: Metrics
    by_disease: tuple[DiseaseResult, ...]
    subgroups: tuple[Subgroup, ...] = ()
    by_patient: tuple[PatientRanking, ...] = ()
    # The mean AUC of each resample. Pipelines of one study share resamples, so differences are paired.
    resampled_auc: Floats | None = field(default=None, repr=False)
