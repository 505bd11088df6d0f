"""What codes mean: ICD, disease groups, hierarchies, drug names and code maps."""

from ehrflow_core.codes import icd
from ehrflow_core.codes.descriptors import apply_code_map, normalise_drugs
from ehrflow_core.codes.grouping import group_codes, name_codes, recoded_diseases, sex_of_diseases, translate_codes
from ehrflow_core.codes.hierarchy import CCS, broader_concepts, category
from ehrflow_core.codes.icd import (
    ICD_SHAPES,
    OTHER_VERSION,
    billable_titles,
    category_of,
    icd_titles,
    recognise_icd,
    translate_icd,
)
from ehrflow_core.codes.names import search_terms
from ehrflow_core.codes.selection import Selection, select_diagnoses, select_groups

__all__ = [
    "CCS",
    "ICD_SHAPES",
    "OTHER_VERSION",
    "Selection",
    "apply_code_map",
    "billable_titles",
    "broader_concepts",
    "category",
    "category_of",
    "group_codes",
    "icd",
    "icd_titles",
    "name_codes",
    "normalise_drugs",
    "recoded_diseases",
    "recognise_icd",
    "search_terms",
    "select_diagnoses",
    "select_groups",
    "sex_of_diseases",
    "translate_codes",
    "translate_icd",
]
