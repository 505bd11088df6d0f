"""What any evaluator builds on: cases, outcomes, labels and folds."""

from ehrflow_core.questions.cases import Funnel, deal_folds, describe, given_splits, resamples_option, shuffle_patients
from ehrflow_core.questions.labelling import Diagnoses
from ehrflow_core.questions.targets import find_disease

__all__ = [
    "Diagnoses",
    "Funnel",
    "deal_folds",
    "describe",
    "find_disease",
    "given_splits",
    "resamples_option",
    "shuffle_patients",
]
