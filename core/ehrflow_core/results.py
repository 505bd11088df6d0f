"""How well one pipeline predicted. An undefined metric is None, with its reason, and stays out of the means."""

from typing import Literal

from attrs import field, frozen

from ehrflow_core.arrays import Floats

type Interval = tuple[float, float]  # 95%
type Verdict = Literal["sound", "unclear", "too high", "too low", "high risks too high", "high risks too low"]


@frozen(kw_only=True)
class Decision:
    """Flagging every case whose risk is at least `threshold`. All but the counts are weighted for censoring."""

    share: float | None  # that was to be flagged; None where the user gave the threshold
    threshold: float
    flagged: int  # cases; more than `share` of them where risks tie
    true_alarms: int  # flagged cases that are known to have had the outcome
    false_alarms: int  # and known not to
    sensitivity: float | None = None
    sensitivity_interval: Interval | None = None
    ppv: float | None = None
    ppv_interval: Interval | None = None
    number_needed_to_screen: float | None = None  # flagged cases for each one who has the outcome
    number_needed_to_screen_interval: tuple[float, float | None] | None = None
    net_benefit: float | None = None  # true alarms less false ones times the threshold's odds, for each case
    net_benefit_interval: Interval | None = None
    net_benefit_of_flagging_all: float | None = None


@frozen(kw_only=True)
class RiskGroup:
    """Cases whose risks lie together: what was predicted for them, and what happened."""

    cases: int
    positives: int
    negatives: int  # the rest are censored
    weight: float  # the sum of their censoring weights
    effective_cases: float  # independent, uncensored cases that would tell as much
    least_risk: float
    mean_risk: float
    weighted_risk: float  # the mean under the censoring weights; it differs if some risks are followed for longer
    observed: float
    observed_interval: Interval

    @property
    def checkable(self) -> bool:
        """Not if all who stayed free of the outcome were censored: any risk then seems to come true every time."""
        return self.negatives > 0 or self.positives == self.cases


@frozen(kw_only=True)
class Trust:
    verdict: Verdict
    everyone: RiskGroup
    highest: RiskGroup  # the highest tenth, or a smaller group of high risks that came further from true
    uneven_follow_up: bool = False  # it is longer for some risks than for others, which the weights cannot mend

    @property
    def wrong(self) -> bool:
        return self.verdict not in ("sound", "unclear")


@frozen(kw_only=True)
class Metrics:
    """For one disease, or the mean over diseases. In a mean, the calibration figures pool all scored pairs."""

    auc: float | None = None
    auc_interval: Interval | None = None
    pooled_auc: float | None = None  # `auc` compares cases within a fold; this compares them across folds too
    ap: float | None = None
    ap_interval: Interval | None = None
    brier: float | None = None
    calibration_slope: float | None = None
    expected_over_observed: float | None = None
    expected_over_observed_interval: Interval | None = None
    calibration: Trust | None = None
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
    thresholds: tuple[Decision, ...] = ()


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
