"""Options, derived from attrs fields: read from text or TOML, described for help, and written back."""

import datetime as dt
import math
import numbers
import types
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

import attrs

from ehrflow.config.discovery import suggest
from ehrflow_core import OptionError

_UNSET = "none"
_TRUTHS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_WORDS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    Path: "a path",
    dt.date: "a date such as 2013-12-31",
    types.NoneType: _UNSET,
}


@attrs.frozen
class Option:
    field: Any  # the attrs attribute
    type: Any

    @property
    def name(self) -> str:
        return spelling(self.field.alias)

    @property
    def help(self) -> str:
        return str(self.field.metadata.get("help", ""))

    @property
    def default(self) -> Any:
        """As a study file has it; None if the option is unset by default or has no default."""
        default = self.field.default
        if isinstance(default, attrs.Factory):  # type: ignore[arg-type]
            default = None if default.takes_self else default.factory()
        return None if default is attrs.NOTHING or default is None else plain(default)

    @property
    def accepts(self) -> str:
        return _describe(self.type)

    def read(self, value: Any, flag: str) -> Any:
        return read_value(value, self.type, flag)


def read_value(value: Any, kind: Any, flag: str) -> Any:
    try:
        return _converter().structure(value, kind)
    except ValueError, TypeError, OverflowError:
        raise OptionError(f"{flag} must be {_describe(kind)}, not '{value}'.") from None


def spelling(name: str) -> str:
    return name.replace("_", "-")


def options_of(cls: type) -> dict[str, Option]:
    hints = get_type_hints(cls)
    fields = [field for field in attrs.fields(cls) if field.init and field.metadata.get("option", True)]
    options = [Option(field, _without_aliases(hints.get(field.name, str))) for field in fields]
    return {option.name: option for option in options}


def find_option(cls: type, name: str, prefix: str) -> Option:
    options = options_of(cls)
    if spelling(name) not in options:
        raise OptionError(f"There is no option {prefix}{name}. {suggest(name, options)}")
    return options[spelling(name)]


def configure(cls: type, values: Mapping[str, Any], prefix: str) -> Any:
    """An instance with these options. `prefix`, such as "--sda.", makes a flag of an option's name in errors."""
    arguments = {}
    for name, value in values.items():
        option = find_option(cls, name, prefix)
        arguments[option.field.alias] = option.read(value, prefix + option.name)
    for option in options_of(cls).values():
        if option.field.default is attrs.NOTHING and option.field.alias not in arguments:
            raise OptionError(f"{prefix}{option.name} is required. {option.help}")
    try:
        return cls(**arguments)
    except (ValueError, TypeError) as error:
        message = str(error.args[0])
        # attrs' validators say "'layers' must be >= 1: 0".
        name, _, rule = message[1:].partition("' ")
        if name in attrs.fields_dict(cls):
            raise OptionError(f"{prefix}{spelling(name)} {rule.replace(': ', ', not ')}.") from None
        raise OptionError(f"The options {prefix}* cannot work: {message}") from None


def read_share(text: str, flag: str) -> float:
    """Written as 5% or as 0.05."""
    number, percent, rest = text.strip().partition("%")
    with suppress(ValueError):
        if not rest and 0 < (share := round(float(number) / (100 if percent else 1), 12)) < 1:
            return share
    raise OptionError(f"{flag} {text} must lie between 0 and 100%. Write it as 5% or 0.05.")


def resolved(instance: Any) -> dict[str, Any]:
    """Every option's value, as a study file has it."""
    return {name: plain(getattr(instance, option.field.name)) for name, option in options_of(type(instance)).items()}


def plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    if isinstance(value, Path):
        return str(value.absolute())
    if isinstance(value, Enum):
        return value.value
    return _UNSET if value is None else str(value) if isinstance(value, dt.date) else value


def members(kind: Any) -> tuple[Any, ...]:
    """The types that a union allows, or the type itself."""
    return get_args(kind) if get_origin(kind) is Union else (kind,)


def _without_aliases(kind: Any) -> Any:
    if isinstance(kind, TypeAliasType):
        return _without_aliases(kind.__value__)
    if get_origin(kind) is Union or _is_list(kind):
        return get_origin(kind)[tuple(map(_without_aliases, get_args(kind)))]
    return kind


def _is_choice(kind: object) -> bool:
    return get_origin(kind) is Literal


def _is_list(kind: object) -> bool:
    return get_origin(kind) in (tuple, list)


def _describe(kind: Any) -> str:
    if len(members(kind)) > 1:
        return " or ".join(map(_describe, members(kind)))
    if _is_choice(kind):
        return "one of " + ", ".join(map(str, get_args(kind)))
    if _is_list(kind):
        return f"a comma-separated list, each {_describe(get_args(kind)[0])}"
    return _WORDS.get(kind, getattr(kind, "__name__", str(kind)))


@cache
def _converter() -> Any:
    """cattrs, made strict: by itself it reads "false" as true and 2.5 as 2."""
    import cattrs

    converter = cattrs.Converter(detailed_validation=False)

    def number(value: Any, kind: type) -> Any:
        if isinstance(value, bool) or not isinstance(value, str | numbers.Real) or not math.isfinite(float(value)):
            raise ValueError(value)
        return int(str(value)) if kind is int else float(value)

    def text(value: Any, kind: type) -> Any:
        if value is None or isinstance(value, bool | list | tuple | dict):
            raise ValueError(value)
        return Path(value).expanduser() if kind is Path else str(value)

    def choose(value: Any, choices: Mapping[str, Any]) -> Any:
        if (key := str(value).lower()) not in choices:
            raise ValueError(value)
        return choices[key]

    def sequence(value: Any, kind: Any) -> Any:
        parts = [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value
        parts = [parts] if isinstance(parts, numbers.Real) else parts
        return get_origin(kind)(converter.structure(part, get_args(kind)[0]) for part in parts)

    def either(value: Any, kind: Any) -> Any:
        if types.NoneType in members(kind) and str(value).lower() == _UNSET:
            return None
        for member in members(kind):
            try:
                if member is not types.NoneType:
                    return converter.structure(value, member)
            except ValueError, TypeError:
                continue
        raise ValueError(value)

    hooks: dict[Any, Any] = {int: number, float: number, str: text, Path: text}
    hooks[bool] = lambda value, _: choose(value, _TRUTHS)
    hooks[dt.date] = lambda value, _: dt.date.fromisoformat(str(value).removesuffix(" 00:00:00"))
    for kind, hook in hooks.items():
        converter.register_structure_hook(kind, hook)
    converter.register_structure_hook_func(lambda kind: len(members(kind)) > 1, either)
    converter.register_structure_hook_func(_is_list, sequence)
    converter.register_structure_hook_func(
        _is_choice,
        lambda value, kind: choose(value, {str(choice).lower(): choice for choice in get_args(kind)}),
    )
    return converter
