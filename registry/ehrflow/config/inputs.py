"""The files and folders that a command reads, so that its output replaces none of them."""

import re
from collections.abc import Iterator
from pathlib import Path

from attrs import asdict

from ehrflow.config.settings import Settings


def inputs_of(settings: Settings, *named: object) -> Iterator[Path]:
    """Those that the settings name, and any paths among `named`."""
    if settings.data:
        yield Path(settings.data).expanduser()
    configured = [settings, *map(settings.plugin, settings.options)]
    for value in (*named, *(value for each in configured for value in asdict(each, recurse=False).values())):
        for item in value if isinstance(value, tuple | list) else (value,):
            if isinstance(item, Path):
                yield item.expanduser()
            elif isinstance(item, str):  # A rule names a list of codes as dx:@list.csv.
                yield from map(Path, re.findall(r"@([^\s,]+)", item))
