"""What codes mean: ICD, disease groups, hierarchies, drug names and code maps."""

from ehrflow_core.codes.code_maps import apply_code_map
from ehrflow_core.codes.coding import Coding, has_open_short_codes, with_short_codes_settled
from ehrflow_core.codes.concepts import link_concepts
from ehrflow_core.codes.drugs import normalise_drugs
from ehrflow_core.codes.finding import find_disease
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
from ehrflow_core.codes.meanings import is_foreign_diagnosis
from ehrflow_core.codes.names import search_terms
from ehrflow_core.codes.selection import Selection, select_diagnoses, select_groups
from ehrflow_core.codes.spans import with_lists
from ehrflow_core.codes.tidying import tidy_codes
from ehrflow_core.codes.vocabularies import in_vocabulary

__all__ = [
    "CCS",
    "ICD_SHAPES",
    "OTHER_VERSION",
    "Coding",
    "Selection",
    "apply_code_map",
    "billable_titles",
    "broader_concepts",
    "category",
    "category_of",
    "find_disease",
    "group_codes",
    "has_open_short_codes",
    "icd_titles",
    "in_vocabulary",
    "is_foreign_diagnosis",
    "link_concepts",
    "name_codes",
    "normalise_drugs",
    "recoded_diseases",
    "recognise_icd",
    "search_terms",
    "select_diagnoses",
    "select_groups",
    "sex_of_diseases",
    "tidy_codes",
    "translate_codes",
    "translate_icd",
    "with_lists",
    "with_short_codes_settled",
]
