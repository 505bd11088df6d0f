"""Fitted objects as JSON and arrays.

No class is named in what is stored. The class comes from the installed plugin's annotation of `fit`, so a file can
never choose code to run, and a plugin may move its classes without breaking saved models.
"""

import datetime as dt
import json
import math
import zipfile
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, get_origin, get_type_hints

import attrs
import numpy as np

from ehrflow_core import ModelError, Saveable

type Arrays = dict[str, Any]


def fitted_class(plugin: Any) -> type:
    """The class that a plugin's `fit` returns. A plugin whose fit could not be saved is refused."""
    owner = plugin if isinstance(plugin, type) else type(plugin)
    if owner is not plugin and hasattr(plugin, "check_saving"):
        plugin.check_saving()
    try:
        found = get_type_hints(plugin.fit).get("return")
    except NameError:
        found = None
    if not (isinstance(found, type) and (attrs.has(found) or issubclass(found, Saveable))):
        raise ModelError(
            f"{owner.__name__} cannot be saved: its `fit` must be annotated with an attrs class of plain data, "
            "or with a class that has `state` and `from_state`. Tell its author."
        )
    return found


def pack(value: Any, arrays: Arrays | None = None) -> tuple[Any, Arrays]:
    """The value as JSON data, and the arrays that this refers to, added to `arrays` if given."""
    arrays = {} if arrays is None else arrays
    return _pack(value, arrays), arrays


def _pack(value: Any, arrays: Arrays) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, dt.datetime):
        return value.isoformat()
    if isinstance(value, bytes):
        return {"$bytes": _pack(np.frombuffer(value, np.uint8), arrays)}
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        arrays[name := f"a{len(arrays)}"] = value
        return {"$array": name}
    if isinstance(value, Saveable):
        return _pack(value.state(), arrays)
    if attrs.has(type(value)):
        return {
            field.name: _pack(getattr(value, field.name), arrays) for field in attrs.fields(type(value)) if field.init
        }
    if isinstance(value, tuple | list):
        return [item if type(item) is str else _pack(item, arrays) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _pack(item, arrays) for key, item in value.items()}
    if getattr(value, "format", None) in ("csr", "csc"):
        return {f"${value.format}": _pack([value.data, value.indices, value.indptr, value.shape], arrays)}
    raise ModelError(
        f"A fitted plugin holds a {type(value).__name__}, which cannot be saved as JSON and arrays. "
        "Its author can add `state` and `from_state`."
    )


def unpack(data: Any, arrays: Mapping[str, Any], kind: Any) -> Any:
    """The reverse of `pack`, as an instance of `kind`."""
    return _converter().structure(_revive(data, arrays), kind)


def write_archive(path: Path, header: dict[str, Any], value: Any) -> None:
    """The packed value as one .npz file, with a header of JSON data."""
    content, arrays = pack(value)
    text = json.dumps(header | {"content": content})
    np.savez(path, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def read_archive[Kind](path: Path, kind: type[Kind], check: Callable[[dict[str, Any]], None], remedy: str) -> Kind:
    """`check` sees the header first, and may refuse the file. `remedy` is for a damaged one."""
    try:
        with path.open("rb") as file:
            arrays = dict(np.load(file, allow_pickle=False))
        header = json.loads(arrays["header"].tobytes())
        content = header.pop("content")
        check(header)
        value: Kind = unpack(content, arrays, kind)
    except ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile:
        raise ModelError(f"{path} is damaged. {remedy}") from None
    return value


def _revive(data: Any, arrays: Mapping[str, Any]) -> Any:
    match data:
        case list():
            return [item if type(item) is str else _revive(item, arrays) for item in data]
        case {"$array": str(name)}:
            return arrays[name]
        case {"$bytes": content}:
            return _revive(content, arrays).tobytes()
        case {"$float": str(text)}:
            return float(text)
        case {"$csr": parts} | {"$csc": parts}:
            from scipy import sparse

            *content, shape = _revive(parts, arrays)
            matrix = (sparse.csr_array if "$csr" in data else sparse.csc_array)(tuple(content), shape=tuple(shape))
            matrix.check_format(full_check=True)
            return matrix
        case dict():
            return {key: _revive(item, arrays) for key, item in data.items()}
    return data


@cache
def _converter() -> Any:
    import cattrs
    from cattrs.strategies import configure_union_passthrough

    converter = cattrs.Converter(detailed_validation=False)
    configure_union_passthrough(bool | int | float | str | None, converter)
    converter.register_structure_hook_func(lambda kind: np.ndarray in (kind, get_origin(kind)), lambda value, _: value)
    converter.register_structure_hook_func(
        lambda kind: isinstance(kind, type) and issubclass(kind, Saveable), lambda value, kind: kind.from_state(value)
    )
    converter.register_structure_hook(dt.datetime, lambda value, _: dt.datetime.fromisoformat(value))
    return converter
