"""What any evaluator builds on: rules, outcomes, cohorts, cutoffs, follow-up, labels and folds. Start with `Design`."""

from ehrflow_core.questions.columns import column_at, columns_as_events, refuse_giveaways, subgroup_at, undated
from ehrflow_core.questions.current import CALENDAR, GIVEN, LAST_RECORD, current_cases
from ehrflow_core.questions.cutoffs import Moment, require_calendar
from ehrflow_core.questions.design import Design
from ehrflow_core.questions.folds import (
    folds_option,
    lots,
    mark_tested,
    patient_folds,
    resamples_option,
    shuffle_patients,
)
from ehrflow_core.questions.follow_up import Observation
from ehrflow_core.questions.given_cases import read_meds_labels, with_cases
from ehrflow_core.questions.labels import Labelled, Labeller, in_window, known_by, stacked
from ehrflow_core.questions.occurrences import (
    code_keys,
    coded_rows,
    find_outcomes,
    keep_outcomes,
    matching_rows,
    outcomes_of,
)
from ehrflow_core.questions.pretraining import Crowd, IsPretrained, Pretraining, Pretrains
from ehrflow_core.questions.rules import COMPARISONS, listed, read_horizons, read_outcomes, read_rule, with_lists_read
from ehrflow_core.questions.stays import admissions, deaths
from ehrflow_core.questions.targets import choose_diseases
from ehrflow_core.questions.wording import span_in_words, within

__all__ = [
    "CALENDAR",
    "COMPARISONS",
    "GIVEN",
    "LAST_RECORD",
    "Crowd",
    "Design",
    "IsPretrained",
    "Labelled",
    "Labeller",
    "Moment",
    "Observation",
    "Pretraining",
    "Pretrains",
    "admissions",
    "choose_diseases",
    "code_keys",
    "coded_rows",
    "column_at",
    "columns_as_events",
    "current_cases",
    "deaths",
    "find_outcomes",
    "folds_option",
    "in_window",
    "keep_outcomes",
    "known_by",
    "listed",
    "lots",
    "mark_tested",
    "matching_rows",
    "outcomes_of",
    "patient_folds",
    "read_horizons",
    "read_meds_labels",
    "read_outcomes",
    "read_rule",
    "refuse_giveaways",
    "require_calendar",
    "resamples_option",
    "shuffle_patients",
    "span_in_words",
    "stacked",
    "subgroup_at",
    "undated",
    "with_cases",
    "with_lists_read",
    "within",
]
