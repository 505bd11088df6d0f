"""Plugin options: each is written once, as an attrs field."""

from typing import Any

from attrs import field, fields_dict, validators

from ehrflow_core.context import Context
from ehrflow_core.errors import OptionError


def option(
    default: Any, help: str, *, minimum: float | None = None, maximum: float | None = None, per_run: bool = False
) -> Any:
    """A field whose flag, help, study-file key and reference entry all derive from it.

    Annotate it as int, float, bool, str, Path, date, a `Literal` of choices, a `tuple[X, ...]`, or `X | None`.
    A saved model keeps its source's and evaluator's options, except those that are `per_run`: about one data set's
    files, or about how one study is tested.
    """
    checks: list[Any] = [
        check(bound) for check, bound in ((validators.ge, minimum), (validators.le, maximum)) if bound is not None
    ]
    return field(default=default, validator=validators.optional(checks), metadata={"help": help, "per_run": per_run})


def fit_size(plugin: Any, flag: str, limit: int, context: Context) -> int:
    """The size option `flag` (such as "pca.components"), given that the data allows at most `limit`.

    A size at its default shrinks, with a notice. Any other is refused.
    """
    name = flag.partition(".")[2].replace("-", "_")
    size: int = getattr(plugin, name)
    if size <= limit:
        return size
    if size != fields_dict(type(plugin))[name].default:
        raise OptionError(f"--{flag} is {size}; this data allows at most {limit}. Lower it or leave it out.")
    context.progress.notice(f"--{flag} was lowered from {size} to fit this small data set.")
    return limit
