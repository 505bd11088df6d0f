"""A scikit-learn estimator as text, such as `SVC(C=0.1)`. The text is parsed and never evaluated."""

import ast
import inspect
from collections.abc import Callable
from difflib import get_close_matches
from functools import cache
from typing import Any

import numpy as np

_NUMBERS = {"inf": np.inf, "nan": np.nan}


def text_of(value: Any) -> str:
    """Unlike `repr`, this abridges nothing. Parameters at their defaults are left out."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if hasattr(value, "get_params") and not isinstance(value, type):
        defaults = {name: text_of(part.default) for name, part in inspect.signature(type(value)).parameters.items()}
        given = {name: text_of(part) for name, part in value.get_params(deep=False).items()}
        changed = ", ".join(f"{name}={text}" for name, text in given.items() if text != defaults.get(name))
        return f"{type(value).__name__}({changed})"
    if isinstance(value, list):
        return f"[{', '.join(map(text_of, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(text_of, value))}{',' * (len(value) == 1)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{text_of(key)}: {text_of(part)}" for key, part in value.items()) + "}"
    return repr(value)


def from_text(text: str) -> Any:
    """Raises ValueError for anything but scikit-learn's classes and plain values."""
    try:
        return _build(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError(error.args[0] if error.args else "it is too long") from None


def _build(node: ast.expr | None) -> Any:
    match node:
        case ast.Name(name):
            return _NUMBERS[name] if name in _NUMBERS else _maker(name)()
        case ast.Call(ast.Name(name), arguments, keywords):
            given = {str(keyword.arg): _build(keyword.value) for keyword in keywords}
            if given.get("memory") is not None:
                raise ValueError("`memory` would keep patients' features on disk, and open pickles from there")
            return _maker(name)(*map(_build, arguments), **given)
        case ast.List(items):
            return list(map(_build, items))
        case ast.Tuple(items):
            return tuple(map(_build, items))
        case ast.Dict(keys, values):
            return dict(zip(map(_build, keys), map(_build, values), strict=True))
        case ast.Constant() | ast.UnaryOp(operand=ast.Constant()):
            return ast.literal_eval(node)
    raise ValueError(f"`{ast.unparse(node) if node else '**'}` is neither a scikit-learn class nor a plain value")


def _maker(name: str) -> Callable[..., Any]:
    if name not in _makers():
        close = "".join(f" (did you mean {match}?)" for match in get_close_matches(name, _makers(), 1))
        raise ValueError(f"scikit-learn has no estimator {name}{close}. In Python, pass any other as an object")
    return _makers()[name]


@cache
def _makers() -> dict[str, Callable[..., Any]]:
    from sklearn.model_selection import KFold, StratifiedKFold
    from sklearn.pipeline import make_pipeline
    from sklearn.utils import all_estimators

    return dict(all_estimators()) | {maker.__name__: maker for maker in (KFold, StratifiedKFold, make_pipeline)}
