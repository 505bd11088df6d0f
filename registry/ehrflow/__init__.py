"""Learn patient representations from health records and predict what happens next, without leakage.

This is research software, not a medical device.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ehrflow.api import *  # noqa: F403
    from ehrflow.transformer import PatientTransformer as PatientTransformer
    from ehrflow_core import *  # noqa: F403
    from ehrflow_core.assemble import assemble as assemble
    from ehrflow_core.codes import group_codes as group_codes
    from ehrflow_core.metrics import score_study as score_study
    from ehrflow_core.questions import *  # noqa: F403

# Names load on first use, so that `ehrflow --help` and a plugin's import stay quick.
_WHOLE = ("ehrflow_core", "ehrflow_core.questions", "ehrflow.api")
_SINGLE = {
    "PatientTransformer": "ehrflow.transformer",
    "assemble": "ehrflow_core.assemble",
    "group_codes": "ehrflow_core.codes",
    "score_study": "ehrflow_core.metrics",
}


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    homes = (home for home in _WHOLE if not name.startswith("_") and name in import_module(home).__all__)
    if home := _SINGLE.get(name) or next(homes, None):
        return getattr(import_module(home), name)
    raise AttributeError(f"module 'ehrflow' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted([*_SINGLE, *(name for home in _WHOLE for name in import_module(home).__all__)])
