"""Learn patient representations from health records and predict new diseases, without leakage.

This is research software, not a medical device.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ehrflow.api import compare, fit, inspect, load, load_model, predict, run, tune, validate
    from ehrflow.model import Model
    from ehrflow.studies.results import StudyResult
    from ehrflow.transformer import PatientTransformer
    from ehrflow_core import (
        Bools,
        Context,
        Curve,
        DataError,
        EhrflowError,
        Evaluator,
        EventSequences,
        EventSource,
        EventVectors,
        Features,
        Floats,
        Form,
        Histories,
        Ints,
        Labels,
        Location,
        Matrix,
        ModelError,
        OptionError,
        Outcome,
        Predictor,
        Progress,
        Records,
        Representer,
        Results,
        Scores,
        Study,
        Tally,
        Timelines,
        dense,
        fit_size,
        hookimpl,
        option,
    )
    from ehrflow_core.assemble import assemble
    from ehrflow_core.codes import group_codes
    from ehrflow_core.metrics import score_study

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
    "Model",
    "ModelError",
    "OptionError",
    "Outcome",
    "PatientTransformer",
    "Predictor",
    "Progress",
    "Records",
    "Representer",
    "Results",
    "Scores",
    "Study",
    "StudyResult",
    "Tally",
    "Timelines",
    "assemble",
    "compare",
    "dense",
    "fit",
    "fit_size",
    "group_codes",
    "hookimpl",
    "inspect",
    "load",
    "load_model",
    "option",
    "predict",
    "run",
    "score_study",
    "tune",
    "validate",
]

# Names load on first use, so that `ehrflow --help` and a plugin's import stay quick. The rest come from the core.
_HOMES = {
    "ehrflow.api": ("compare", "fit", "inspect", "load", "load_model", "predict", "run", "tune", "validate"),
    "ehrflow.model": ("Model",),
    "ehrflow.result": ("StudyResult",),
    "ehrflow.transformer": ("PatientTransformer",),
    "ehrflow_core.assemble": ("assemble",),
    "ehrflow_core.scoring": ("score_study",),
    "ehrflow_core.grouping": ("group_codes",),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'ehrflow' has no attribute '{name}'")
    return getattr(import_module(next((home for home, names in _HOMES.items() if name in names), "ehrflow_core")), name)


def __dir__() -> list[str]:
    return __all__
