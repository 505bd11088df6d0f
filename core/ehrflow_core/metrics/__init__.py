"""Calibration, and how well risks came true."""

from ehrflow_core.metrics.appraisal import appraised, held_out_cases
from ehrflow_core.metrics.by_patient import rank_by_patient
from ehrflow_core.metrics.calibration import Calibration, calibrate
from ehrflow_core.metrics.censoring import calibrate_censored
from ehrflow_core.metrics.evaluation import SUBGROUP_PATIENTS, SUBGROUP_POSITIVES, score_study, subgroups_of
from ehrflow_core.metrics.held_out import HeldOut
from ehrflow_core.metrics.incidence import cumulative_incidence
from ehrflow_core.metrics.intervals import Share
from ehrflow_core.metrics.ranking import (
    Bootstrap,
    CrossValidated,
    defined,
    interval,
    mean_auc,
    mean_defined,
    measure_all,
    rankings,
)
from ehrflow_core.metrics.thresholds import SHARES_FLAGGED, decisions, net_benefit
from ehrflow_core.metrics.updating import recalibration
from ehrflow_core.metrics.verdicts import (
    joined,
    pooled_bands,
    pooled_trust,
    risk_bands,
    risk_group,
    trust,
)

__all__ = [
    "SHARES_FLAGGED",
    "SUBGROUP_PATIENTS",
    "SUBGROUP_POSITIVES",
    "Bootstrap",
    "Calibration",
    "CrossValidated",
    "HeldOut",
    "Share",
    "appraised",
    "calibrate",
    "calibrate_censored",
    "cumulative_incidence",
    "decisions",
    "defined",
    "held_out_cases",
    "interval",
    "joined",
    "mean_auc",
    "mean_defined",
    "measure_all",
    "net_benefit",
    "pooled_bands",
    "pooled_trust",
    "rank_by_patient",
    "rankings",
    "recalibration",
    "risk_bands",
    "risk_group",
    "score_study",
    "subgroups_of",
    "trust",
]
