"""What codes mean: ICD, disease groups, hierarchies, drug names and code maps."""

from ehrflow_core.codes import icd
from ehrflow_core.codes.descriptors import apply_code_map, normalise_drugs
from ehrflow_core.codes.grouping import group_codes, name_codes, translate_codes
from ehrflow_core.codes.hierarchy import CCS, broader_concepts, category
from ehrflow_core.codes.icd import billable_titles

__all__ = [
    "CCS",
    "apply_code_map",
    "billable_titles",
    "broader_concepts",
    "category",
    "group_codes",
    "icd",
    "name_codes",
    "normalise_drugs",
    "translate_codes",
]
