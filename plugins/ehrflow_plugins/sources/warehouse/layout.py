"""The warehouse's tables and columns, and the mapping file that renames them."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import frozen

from ehrflow_core import OptionError
from ehrflow_core.assemble import TABLE_OF_KIND
from ehrflow_core.tables import Column, Identifier, Note, Result, Table, Tables, Text, Time

_PATIENT = {"patient_id": Identifier("patient_id")}
_RECORD = {**_PATIENT, "encounter_id": Identifier("encounter_id", optional=True), "time": Time("date")}
_EVENT = {**_RECORD, "code": Text("code"), "system": Text("system", optional=True)}
_MEASURED = {
    **_EVENT,
    "result": Result("value", optional=True),
    "unit": Text("unit", "units", optional=True),
    "flag": Text("flag", optional=True),
}
# Keys are the names that `assemble` takes; a column's first name is the layout's.
COLUMNS: dict[str, dict[str, Column]] = {
    "patients": {
        **_PATIENT,
        "birth": Time("birth_date", "date_of_birth", "dob", optional=True),
        "sex": Text("sex", "gender", optional=True),
        "race": Text("race", optional=True),
        "death": Time("death_date", "date_of_death", "dod", optional=True),
        "start": Time("observed_from", optional=True),
        "end": Time("observed_until", optional=True),
    },
    "encounters": {
        **_PATIENT,
        "encounter_id": Identifier("encounter_id"),
        "start": Time("start", "start_date"),
        "end": Time("end", "end_date", optional=True),
        "type": Text("type", "encounter_type", "visit_type", "encounter_class", "patient_class", optional=True),
    },
    **dict.fromkeys(TABLE_OF_KIND.values(), _EVENT),
    "labs": _MEASURED,
    "observations": _MEASURED,
    "notes": {**_RECORD, "text": Note("text")},
}
_EVERY_TABLE = "columns"
ADVICE = "If it goes by another name, say so in a mapping file: --warehouse.mapping FILE.toml."


@frozen
class Layout:
    """Where this extract keeps each table and column."""

    tables: Tables
    renames: Mapping[str, Mapping[str, str]]

    def table(self, name: str) -> Table | None:
        own = self.renames.get(name, {})
        look_up = self.tables.require if name == "patients" or own else self.tables.find
        table = look_up(own.get("table", name), advice=ADVICE)
        return table and table.named(name)

    def columns(self, name: str) -> dict[str, Column]:
        own, shared = self.renames.get(name, {}), self.renames.get(_EVERY_TABLE, {})
        columns = dict(COLUMNS[name])
        for key, column in columns.items():
            if (standard := column.names[0]) in own:
                columns[key] = type(column)(own[standard])
            elif standard in shared:
                columns[key] = type(column)(shared[standard], *column.names, optional=column.optional)
        return columns


def read_mapping(path: Path | None) -> dict[str, dict[str, str]]:
    if path is None:
        return {}
    where = f"--warehouse.mapping {path}"
    try:
        sections: dict[str, Any] = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise OptionError(f"{where} cannot be opened: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise OptionError(f'{where} is not TOML in UTF-8: {error}. Write lines like: code = "DX_CODE"') from None

    allowed = {name: ["table", *(column.names[0] for column in columns.values())] for name, columns in COLUMNS.items()}
    allowed[_EVERY_TABLE] = sorted({key for keys in allowed.values() for key in keys} - {"table"})
    for name, section in sections.items():
        if name not in allowed or not isinstance(section, dict):
            raise OptionError(f"{where}: {name!r} is not a section. Use {', '.join(f'[{key}]' for key in allowed)}.")
        for key, value in section.items():
            if key not in allowed[name] or not isinstance(value, str):
                raise OptionError(
                    f'{where}: [{name}] cannot take {key!r}. Write NAME = "your name", '
                    f"where NAME is one of {', '.join(allowed[name])}."
                )
    return sections
