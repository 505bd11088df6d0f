"""The one way to build `Records`. The rules for dirty records are here, once, for every source."""

from ehrflow_core import end_of_day
from ehrflow_core.assemble.build import assemble
from ehrflow_core.assemble.codes import TABLE_OF_KIND
from ehrflow_core.assemble.spellings import LOCAL, standard_codes, standard_system

__all__ = ["LOCAL", "TABLE_OF_KIND", "assemble", "end_of_day", "standard_codes", "standard_system"]
