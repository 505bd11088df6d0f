"""The mapping file, which says where an extract keeps each table and column of the layout."""

import datetime as dt
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import Factory, frozen

from ehrflow_core import OptionError
from ehrflow_core.tables import Text, Time, redact
from ehrflow_plugins.sources.warehouse.layout import COLUMNS

_EVERY_TABLE = "columns"
_MEASURED = ("labs", "observations")
_NEEDED = ("patient_id", "start", "code", "text")


@frozen
class Entry:
    """Where one column comes from: columns of the extract, a constant, or nowhere."""

    columns: tuple[str, ...] = ()
    constant: str | dt.datetime | None = None
    values: Mapping[str, str] = Factory(dict)  # what the extract's own values stand for


@frozen
class Section:
    """Some rows of one of the layout's tables."""

    name: str
    tables: tuple[str, ...] = ()
    entries: Mapping[str, Entry] = Factory(dict)
    where: Mapping[str, tuple[str, ...]] = Factory(dict)
    measurements: Mapping[str, str | None] = Factory(dict)  # the unit of each column that holds one


@frozen
class ExtractMapping:
    sections: Mapping[str, list[Section]] = Factory(dict)  # an empty list for a table said not to exist
    shared: Mapping[str, Entry] = Factory(dict)


class _Mistake(Exception):
    pass


def read_mapping(path: Path | None) -> ExtractMapping:
    if path is None:
        return ExtractMapping()
    where = f"--warehouse.mapping {redact(str(path))}"
    try:
        return _mapping(tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise OptionError(f"{where} cannot be opened: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise OptionError(f'{where} is not TOML in UTF-8: {error}. Write lines like: code = "DX_CODE"') from None
    except _Mistake as mistake:
        raise OptionError(f"{where}: {mistake}") from None


def _mapping(content: dict[str, Any]) -> ExtractMapping:
    sections: dict[str, list[Section]] = {}
    shared = {}
    for name, given in content.items():
        several = given if isinstance(given, list) and name != _EVERY_TABLE else [given]
        if name not in (*COLUMNS, _EVERY_TABLE) or not all(isinstance(section, dict) for section in several):
            raise _Mistake(f"{name!r} is not a section. Use [{'], ['.join(COLUMNS)}] or [{_EVERY_TABLE}].")
        if name == _EVERY_TABLE:
            shared = {key: _entry(name, key, value) for key, value in given.items()}
        elif name != "patients" and given == {"table": False}:
            sections[name] = []
        else:
            sections[name] = [_section(name, dict(section)) for section in several]
    return ExtractMapping(sections, shared)


def _section(name: str, given: dict[str, Any]) -> Section:
    tables = _texts(given.pop("table"), f"[{name}] table") if "table" in given else ()
    if not isinstance(where := given.pop("where", {}), dict):
        raise _Mistake(f'[{name}] where must name columns and their values: where = {{ TYPE = ["DX", "PROBLEM"] }}')
    measurements = given.pop("measurements", {}) if name in _MEASURED else {}
    if not isinstance(measurements, dict):
        measurements = dict.fromkeys(_texts(measurements, f"[{name}] measurements"), "")
    if measurements and not given.keys().isdisjoint(["code", "value", "answer", "flag", "name", "unit"]):
        raise _Mistake(
            f'[{name}] measurements gives the codes, values and units itself: measurements = {{ WT = "kg" }}'
        )
    return Section(
        name,
        tables,
        {key: _entry(name, key, value) for key, value in given.items()},
        {column: _texts(values, f"[{name}] where") for column, values in where.items()},
        {column: _text(unit, f"[{name}] measurements") or None for column, unit in measurements.items()},
    )


def _entry(section: str, key: str, given: Any) -> Entry:
    allowed = COLUMNS.get(section) or {key: column for table in COLUMNS.values() for key, column in table.items()}
    if key not in allowed:
        more = [] if section == _EVERY_TABLE else ["table", "where", *["measurements"] * (section in _MEASURED)]
        raise _Mistake(
            f'[{section}] cannot take {key!r}. Write NAME = "your name", '
            f"where NAME is one of {', '.join([*more, *allowed])}."
        )
    place, column = f"[{section}] {key}", allowed[key]
    if given is False:
        if key in _NEEDED or (section, key) == ("encounters", "encounter_id"):
            raise _Mistake(f"{place} cannot be left out. Name its column.")
        return Entry()
    if not isinstance(given, dict):
        return Entry(_texts(given, place))
    if given.keys() == {"always"} and isinstance(column, Text | Time):
        return Entry(constant=(_time if isinstance(column, Time) else _text)(given["always"], place))
    if given.keys() == {"column", "values"} and isinstance(column, Text) and isinstance(given["values"], dict):
        values = {own.strip().lower(): _text(meaning, place) for own, meaning in given["values"].items()}
        return Entry(_texts(given["column"], place), values=values)
    raise _Mistake(
        f'{place} cannot be read. Write "COLUMN", a list of columns or false; for a column of words also '
        '{ always = "VALUE" } or { column = "COLUMN", values = { 1 = "male", 2 = "female" } }.'
    )


def _texts(given: Any, place: str) -> tuple[str, ...]:
    if given == []:
        raise _Mistake(f"{place} is an empty list. Fill it in, or remove the line.")
    return tuple(_text(item, place) for item in (given if isinstance(given, list) else [given]))


def _text(given: Any, place: str) -> str:
    if not isinstance(given, str | int) or isinstance(given, bool):
        raise _Mistake(f'{place} takes text in quotes, such as "NAME".')
    return str(given)


def _time(given: Any, place: str) -> dt.datetime:
    try:
        return dt.datetime.fromisoformat(str(given)).replace(tzinfo=None)
    except ValueError:
        raise _Mistake(f"{place} takes a date: {{ always = 2024-12-31 }}") from None
