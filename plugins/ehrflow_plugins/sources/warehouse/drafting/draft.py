"""A section of a mapping in the making."""

import json
import re
from collections.abc import Iterator

from attrs import Factory, define

from ehrflow_core.tables import matching
from ehrflow_plugins.sources.warehouse.drafting.samples import Sample
from ehrflow_plugins.sources.warehouse.layout import COLUMNS

type Value = "str | bool | list[str] | dict[str, Value]"
CHECK = "CHECK"


@define
class Draft:
    name: str
    sample: Sample
    entries: dict[str, Value] = Factory(dict)
    doubts: dict[str, str] = Factory(dict)  # by key; under a key with no entry, what is missing

    def give(self, key: str, value: Value | None, doubt: str = "") -> None:
        if value is not None and value != []:
            self.entries[key] = value[0] if isinstance(value, list) and len(value) == 1 else value
            if doubt:
                self.doubts[key] = doubt

    def pick(self, key: str, candidates: list[str], doubt: str = "") -> str | None:
        """Give the first that is still free, and name its rivals."""
        if not (free := self.free(candidates)):
            return None
        self.give(key, free[0], doubt or (f"or is it {' or '.join(free[1:4])}?" if free[1:] else ""))
        return free[0]

    def free(self, candidates: list[str]) -> list[str]:
        used = self.used()
        return [name for name in dict.fromkeys(candidates) if name not in used]

    def used(self) -> set[str]:
        header = self.sample.rows.columns
        patterns = (pattern for key, value in self.entries.items() for pattern in _columns(key, value))
        return {
            name for pattern in patterns for name in ([pattern] if pattern in header else matching(pattern, header))
        }

    def lines(self, *, repeated: bool) -> Iterator[str]:
        yield f"[[{self.name}]]" if repeated else f"[{self.name}]"
        names = self.sample.names
        entries: dict[str, Value] = {"table": names[0] if len(names) == 1 else list(names), **self.entries}
        for key in ("table", "where", *COLUMNS[self.name], "measurements"):
            doubt = f"# {CHECK}: {' '.join(self.doubts[key].split())}" if key in self.doubts else ""
            if line := f"{key} = {_toml(entries[key])}  {doubt}".rstrip() if key in entries else doubt:
                yield line


def _columns(key: str, value: Value) -> list[str]:
    if isinstance(value, dict):
        return list(value) if key == "where" else _columns(key, value.get("column", []))
    return [value] if isinstance(value, str) else [] if isinstance(value, bool) else value


def _toml(value: Value) -> str:
    """tomli-w writes no comments, and JSON's strings, lists and booleans are TOML's."""
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    pairs = (
        f"{key if re.fullmatch('[A-Za-z0-9_]+', key) else _toml(key)} = {_toml(item)}" for key, item in value.items()
    )
    return f"{{ {', '.join(pairs)} }}"
