"""The protocols of ehrflow and the data they exchange. This package knows no plugin and no command line."""

from ehrflow_core.arrays import Bools, Floats, Ints, Matrix, dense
from ehrflow_core.context import Context, Progress
from ehrflow_core.errors import DataError, EhrflowError, ModelError, OptionError
from ehrflow_core.features import Curve, EventSequences, EventVectors, Features, Labels
from ehrflow_core.histories import Histories
from ehrflow_core.hooks import hookimpl
from ehrflow_core.options import fit_size, option
from ehrflow_core.protocols import Evaluator, EventSource, Form, Location, Predictor, Representer
from ehrflow_core.records import Records, Tally
from ehrflow_core.results import Results
from ehrflow_core.study import Outcome, Scores, Study
from ehrflow_core.timelines import Timelines

__all__ = [
    "Bools",
    "Context",
    "Curve",
    "DataError",
    "EhrflowError",
    "Evaluator",
    "EventSequences",
    "EventSource",
    "EventVectors",
    "Features",
    "Floats",
    "Form",
    "Histories",
    "Ints",
    "Labels",
    "Location",
    "Matrix",
    "ModelError",
    "OptionError",
    "Outcome",
    "Predictor",
    "Progress",
    "Records",
    "Representer",
    "Results",
    "Scores",
    "Study",
    "Tally",
    "Timelines",
    "dense",
    "fit_size",
    "hookimpl",
    "option",
]
