"""From a plugin to the checks of its role."""

import inspect
import traceback
from collections.abc import Callable
from typing import Any

from attrs import frozen

from ehrflow.testing.evaluators import EvaluatorChecks
from ehrflow.testing.outcomes import OutcomeChecks
from ehrflow.testing.predictors import PredictorChecks
from ehrflow.testing.representers import RepresenterChecks
from ehrflow.testing.shared import Checks
from ehrflow.testing.sources import SourceChecks
from ehrflow_core import Location, Records


class ContractError(AssertionError):
    """A plugin broke its contract. `failures` has what each failed check raised, by the check's name."""

    def __init__(self, plugin: object, failures: dict[str, Exception]) -> None:
        self.failures = failures
        lines = [f"{name}: {_explain(error)}" for name, error in failures.items()]
        super().__init__("\n\n".join([f"{type(plugin).__name__} fails {len(failures)} of its checks.", *lines]))


@frozen
class Check:
    name: str
    run: Callable[[], None]

    def __str__(self) -> str:
        return self.name


def checks_for(plugin: Any, *, data: Location | Records | None = None, argument: str = "") -> list[Check]:
    """The checks for a configured plugin, to run one by one, as with `pytest.mark.parametrize`.

    A source that cannot simulate needs `data`, a small location that it reads. For the other roles, `data` may be
    `Records` to use in place of `sample_records()`. For a kind of rule, `argument` is what follows its colon.
    """
    suite = _suite(plugin() if isinstance(plugin, type) else plugin, data, argument)
    names = [name for name in dir(type(suite)) if name.startswith("check_")]
    return [Check(name.removeprefix("check_"), getattr(suite, name)) for name in names]


def check_plugin(plugin: Any, *, data: Location | Records | None = None, argument: str = "") -> None:
    """Run every check of the plugin's role, and raise one `ContractError` for all that fail. See `checks_for`."""
    failures = {}
    for check in checks_for(plugin, data=data, argument=argument):
        try:
            check.run()
        except Exception as error:
            failures[check.name] = error
    if failures:
        raise ContractError(plugin, failures) from next(iter(failures.values()))


def _suite(plugin: Any, data: Location | Records | None, argument: str) -> Checks:
    if hasattr(plugin, "load"):
        if isinstance(data, Records):
            raise TypeError("For a source, `data` is the location to read, not Records.")
        return SourceChecks(plugin, data)
    if not isinstance(data, Records | None):
        raise TypeError("`data` must be Records, such as those from `ehrflow.load`.")
    if hasattr(plugin, "find"):
        return OutcomeChecks(plugin, data, argument)
    if hasattr(plugin, "design"):
        return EvaluatorChecks(plugin, data)
    if not hasattr(plugin, "fit"):
        raise TypeError(f"{type(plugin).__name__} is no plugin: it has none of the methods load, find, design and fit.")
    takes_labels = len(inspect.signature(plugin.fit).parameters) > 2
    return PredictorChecks(plugin, data) if takes_labels else RepresenterChecks(plugin, data)


def _explain(error: Exception) -> str:
    if isinstance(error, AssertionError):
        return str(error).strip()
    return "".join(traceback.format_exception(error, limit=-2)).strip()
