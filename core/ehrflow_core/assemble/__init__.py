"""The one way to build `Records`. The rules for dirty records are here, once, for every source."""

from ehrflow_core import end_of_day
from ehrflow_core.assemble.build import OUTSIDE_ENCOUNTERS, assemble
from ehrflow_core.assemble.codes import TABLE_OF_KIND
from ehrflow_core.assemble.loose_text import loosely, spelt_as
from ehrflow_core.assemble.refusals import is_large_share
from ehrflow_core.assemble.spellings import LOCAL, standard_codes, standard_system
from ehrflow_core.assemble.staging import UNKNOWN_ENCOUNTER

__all__ = [
    "LOCAL",
    "OUTSIDE_ENCOUNTERS",
    "TABLE_OF_KIND",
    "UNKNOWN_ENCOUNTER",
    "assemble",
    "end_of_day",
    "is_large_share",
    "loosely",
    "spelt_as",
    "standard_codes",
    "standard_system",
]
