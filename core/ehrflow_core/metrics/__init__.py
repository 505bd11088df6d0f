"""Calibration, and how well risks came true."""

from ehrflow_core.metrics.by_patient import rank_by_patient
from ehrflow_core.metrics.calibration import Calibration, calibrate
from ehrflow_core.metrics.evaluation import SUBGROUP_PATIENTS, SUBGROUP_POSITIVES, score_study, subgroups_of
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

__all__ = [
    "SUBGROUP_PATIENTS",
    "SUBGROUP_POSITIVES",
    "Bootstrap",
    "Calibration",
    "CrossValidated",
    "calibrate",
    "defined",
    "interval",
    "mean_auc",
    "mean_defined",
    "measure_all",
    "rank_by_patient",
    "rankings",
    "score_study",
    "subgroups_of",
]
