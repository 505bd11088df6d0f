"""Finding a table by its name, among files, in a database or among named parts."""

import os
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Protocol

from attrs import Factory, define, frozen

from ehrflow_core import DataError, OptionError
from ehrflow_core.tables.databases import DatabaseTable
from ehrflow_core.tables.delimited import Delimited
from ehrflow_core.tables.parts import Part, plain
from ehrflow_core.tables.stored import Stored, damaged
from ehrflow_core.tables.typed import Parquet, Sheet

EXCEL = re.compile(r"(?i)\.(xlsx|xlsm|xlsb|xls|ods)$")
_PARQUET = re.compile(r"(?i)(\.snappy|\.zstd|\.gz)?\.(parquet|parq|pq)$")
_DELIMITED = re.compile(r"(?i)\.(csv|tsv|txt|tab|psv)(\.gz|\.zst)?$|\.gz$")
_HIDDEN = re.compile(r"\.|~\$|__MACOSX$|_temporary$")
PAPERWORK = re.compile(
    r"(?i)(readme|licen[cs]e|copying|change(s|log)|sha\d+sums|synthetic|thumbs|desktop)(\.\w+)?$"
    r"|.*\.(md|rst|pdf|docx?|html?|toml|log|sql|py|r|ipynb|crc)$|_SUCCESS$"
)
_SHARD = re.compile(r"(?i)((part|data|chunk|shard|batch)[-_]?)?\d")  # goes by the name of its folder
_DEEPEST = 5


class Catalog(Protocol):
    def names(self) -> list[str]: ...

    def parts(self, name: str) -> Sequence[Part]:
        """Empty if there is no such table."""

    def contents(self) -> dict[str, str]:
        """The name of everything that may hold data, by its label."""


def part_of(file: Stored) -> Part:
    if _PARQUET.search(file.name):
        return Parquet(file)
    return Sheet(file) if EXCEL.search(file.name) else Delimited(file)


def stem_of(name: str) -> str | None:
    """None for a file that is no table."""
    endings = (pattern.search(name) for pattern in (_PARQUET, EXCEL, _DELIMITED))
    return next((name[: ending.start()] for ending in endings if ending), None)


def files_in_folder(folder: Path) -> dict[PurePosixPath, Stored]:
    files = {}
    for root, folders, names in os.walk(folder, followlinks=True):
        inside = PurePosixPath(Path(root).relative_to(folder).as_posix())
        folders[:] = [name for name in folders if len(inside.parts) < _DEEPEST and not _HIDDEN.match(name)]
        files.update({inside / name: Stored(Path(root, name)) for name in names})
    return _visible(files)


def files_in_zip(path: Path) -> dict[PurePosixPath, Stored]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member.filename for member in archive.infolist() if not member.is_dir()]
    except (zipfile.BadZipFile, OSError) as error:
        raise damaged(str(path), error) from None
    return _visible({PurePosixPath(member.replace("\\", "/")): Stored(path, member) for member in members})


def _visible(files: dict[PurePosixPath, Stored]) -> dict[PurePosixPath, Stored]:
    return {path: files[path] for path in sorted(files) if not any(map(_HIDDEN.match, path.parts))}


def tables_among(files: dict[PurePosixPath, Stored]) -> dict[PurePosixPath, Stored]:
    return {path: file for path, file in files.items() if stem_of(path.name)}


@frozen
class Files:
    """A table is a file of its name, at any depth; or else all the files under a folder of its name."""

    files: dict[PurePosixPath, Stored]

    def names(self) -> list[str]:
        named = (
            path.parent if _SHARD.match(path.name) and path.parent.name else path for path in tables_among(self.files)
        )
        return [stem_of(path.name) or path.name for path in named]

    def contents(self) -> dict[str, str]:
        return {file.label: str(path) for path, file in self.files.items() if not PAPERWORK.match(path.name)}

    def parts(self, name: str) -> Sequence[Part]:
        name = plain(stem_of(name) or name)
        places: dict[PurePosixPath, list[PurePosixPath]] = {}
        for path in tables_among(self.files):
            folders = [folder for folder in path.parents if plain(stem_of(folder.name) or folder.name) == name]
            if plain(stem_of(path.name) or "") == name:
                places[path] = [path]
            elif folders:
                places.setdefault(folders[-1], []).append(path)
        if not places:
            return []
        return [part_of(self.files[path]) for path in places[self._choose(places)]]

    def _choose(self, places: dict[PurePosixPath, list[PurePosixPath]]) -> PurePosixPath:
        # Unpacking x.csv.gz often leaves it beside x.csv.
        distinct = [place for place in places if place.suffix.lower() != ".gz" or place.with_suffix("") not in places]
        best, *others = sorted(distinct, key=lambda place: len(place.parts))
        for other in others:
            if len(other.parts) == len(best.parts) or best in other.parents:
                first, second = (self.files[places[place][0]].label for place in (best, other))
                raise DataError(
                    f"Both {first} and {second} could be this table. Remove one, or give a narrower --data."
                )
        return best


@frozen
class Named:
    """Sheets or frames."""

    by_name: dict[str, Part]

    def names(self) -> list[str]:
        return list(self.by_name)

    def contents(self) -> dict[str, str]:
        return {part.label: name for name, part in self.by_name.items()}

    def parts(self, name: str) -> Sequence[Part]:
        found = [part for own, part in self.by_name.items() if plain(own) == plain(name)]
        if len(found) > 1:
            raise DataError(f"Both {found[0].label} and {found[1].label} could be the table {name}. Remove one.")
        return found


@define
class Schemas:
    """A database. Unless the user names schemas, all the tables read must come from one."""

    tables: list[DatabaseTable]
    chosen: str | None
    flag: str
    _used: set[str] = Factory(set)

    def __attrs_post_init__(self) -> None:
        if self.chosen is None:
            return
        known = sorted({table.schema for table in self.tables})
        wanted = set()
        for name in [self.chosen] if self.chosen in known else map(str.strip, self.chosen.split(",")):
            matches = [name] if name in known else [schema for schema in known if schema.lower() == name.lower()]
            if not matches:
                raise OptionError(f"{self.flag}: no schema {name!r} has tables. Choose from: {', '.join(known)}.")
            wanted.update(matches)
        self.tables = [table for table in self.tables if table.schema in wanted]

    def names(self) -> list[str]:
        return [table.name for table in self.tables]

    def contents(self) -> dict[str, str]:
        return {table.label: table.name for table in self.tables}

    def parts(self, name: str) -> Sequence[Part]:
        found = [table for table in self.tables if plain(table.name) == plain(name)]
        if len(found) > 1:
            rivals = " and ".join(f"{table.schema}.{table.name}" for table in found)
            raise OptionError(f"{rivals} could each be the table {name}. Choose a schema with {self.flag}.")
        self._used.update(table.schema for table in found)
        if self.chosen is None and len(self._used) > 1:
            raise OptionError(
                f"The tables are spread over several schemas. Name the one to read with {self.flag}, "
                f"or all of them: {self.flag} {','.join(sorted(self._used))}"
            )
        return found
