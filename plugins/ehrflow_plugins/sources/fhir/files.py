"""The resources in NDJSON files and bundles, as batches of JSON text that remember where they came from."""

import codecs
import json
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl
from attrs import frozen

from ehrflow_core import DataError, Location
from ehrflow_core.tables import Stored

type Elements = Mapping[str, Any]  # the type of each element that is read
# Besides resource types, `type` is one of these.
DELETED, NO_RESOURCE = "(deleted)", "(no resource)"
PLACE = ["file", "line", "entry"]
RESOURCES = pl.Schema(
    {
        "file": pl.UInt32,
        "line": pl.UInt32,  # null in a file that is one document
        "entry": pl.UInt32,  # in its bundle, counting through any bundles within it
        "type": pl.String,
        "url": pl.String,  # by which its bundle knows it
        "json": pl.String,
    }
)
_BATCH_BYTES = 16 * 2**20
_LARGEST_DOCUMENT = 2**29  # Parsing one takes several times its size.
_JSON = re.compile(r"(?i)\.(ndjson|jsonl|json)(\.gz|\.zst)?$")
_BY_LINE = re.compile(r"(?i)\.(ndjson|jsonl)")
_HIDDEN = re.compile(r"\.|__MACOSX$")
_KINDS = "a folder, a zip or one file of FHIR R4 resources (.ndjson or .json, plain or .gz)"


@frozen
class Export:
    """The files at one location. It holds nothing open."""

    label: str
    files: list[Stored]
    others: list[str]  # the names of the files that are not JSON

    @classmethod
    def at(cls, location: Location) -> Export:
        if not isinstance(location, str) or "://" in location:
            raise DataError(f"The fhir source reads files, and contacts no server. Download them, and give {_KINDS}.")
        root = Path(location).expanduser()
        if not location or not root.exists():
            raise DataError(f"{location or '--data'} does not exist. Give {_KINDS}.")
        inside = (path for path in sorted(root.rglob("*")) if path.is_file() and _shown(path.relative_to(root).parts))
        found = [file for path in (inside if root.is_dir() else [root]) for file in _unpacked(path)]
        named = {file.label: file for file in found if _JSON.search(file.name) or file == Stored(root)}
        # Unpacking x.ndjson.gz often leaves it beside x.ndjson.
        files = [file for label, file in named.items() if not (label.endswith(".gz") and label[:-3] in named)]
        if not files:
            raise DataError(f"{root} holds no JSON file. Give {_KINDS}; convert XML to JSON first.")
        return cls(str(root), files, [file.name for file in found if file.label not in named])

    def batches(self, numbers: Collection[int] | None = None) -> Iterator[pl.DataFrame]:
        """RESOURCES of all the files, or those with these numbers. Small files share a batch."""
        waiting: list[pl.DataFrame] = []
        size = 0
        for number in range(len(self.files)) if numbers is None else sorted(numbers):
            for resources in self._read(number):
                waiting.append(resources)
                if (size := size + int(resources["json"].str.len_bytes().sum())) >= _BATCH_BYTES / 2:
                    yield pl.concat(waiting)
                    waiting, size = [], 0
        if waiting:
            yield pl.concat(waiting)

    def where(self, place: Mapping[str, Any], name: str | None = None) -> str:
        steps = [f"{step} {place[step]:,}" for step in ("line", "entry") if place.get(step) is not None]
        return ", ".join([name or self.files[place["file"]].label, *steps])

    def decode(self, resources: pl.DataFrame, elements: Elements) -> pl.DataFrame:
        """Their place and url, and a column for each element."""
        if (decoded := _decoded(resources["json"], elements)) is not None:
            return resources.select(*PLACE, "url").hstack(decoded)
        while len(resources) > 1:
            half = resources.head(len(resources) // 2)
            resources = half if _decoded(half["json"], elements) is None else resources.slice(len(half))
        place = resources.row(0, named=True)
        self._parse(place["json"], place)
        wrong = (name for name, shape in elements.items() if _decoded(resources["json"], {name: shape}) is None)
        raise DataError(
            f"{self.where(place)}: {place['type']}.{next(wrong, 'resourceType')} is not as FHIR R4 defines it. "
            "Correct it, or export the data as R4."
        )

    def _read(self, number: int) -> Iterator[pl.DataFrame]:
        with self.files[number].open() as stream:
            block, line = stream.read(_BATCH_BYTES).removeprefix(codecs.BOM_UTF8), 1
            # Some servers end NDJSON's name in .json, too.
            if not (_BY_LINE.search(self.files[number].name) or re.match(rb"\s*\{.*\}[ \t\r]*\n\s*\{", block)):
                while more := stream.read(max(_BATCH_BYTES, len(block))):
                    block = self._within_limit(block + more, number)
                if block.strip():
                    yield self._unbundled(block, {"file": number, "line": None})
                return
            while block:
                more = stream.read(_BATCH_BYTES if b"\n" in block else len(block))
                if end := block.rfind(b"\n") + 1 if more else len(block):
                    lines = self._lines(block[:end], number, line)
                    line += len(lines)
                    yield from self._typed(lines)
                block = self._within_limit(block[end:] + more, number)

    def _within_limit(self, block: bytes, number: int) -> bytes:
        if len(block) > _LARGEST_DOCUMENT:
            raise DataError(
                f"{self.files[number].label} holds a JSON document of over {_LARGEST_DOCUMENT // 2**20} MB, the limit. "
                "Export NDJSON, or a bundle for each patient."
            )
        return block

    def _lines(self, block: bytes, number: int, first: int) -> pl.DataFrame:
        try:
            lines = pl.read_lines(block, name="json")
        except pl.exceptions.PolarsError:
            line = first + block.count(b"\n", 0, len(block.decode(errors="replace").partition("\ufffd")[0].encode()))
            place = self.where({"file": number, "line": line})
            raise DataError(f"{place} is not UTF-8, which FHIR requires. Export the file again.") from None
        return lines.with_row_index("line", first).with_columns(file=number, entry=None, url=None)

    def _typed(self, lines: pl.DataFrame) -> Iterator[pl.DataFrame]:
        text, member = pl.col("json"), r'"resourceType"\s*:\s*"(\w{1,64})"'
        # A contained resource may state its type before its container does.
        nested = (text.str.count_matches('"resourceType"', literal=True) > 1) & ~text.str.contains(r"^\{\s*" + member)
        stated = pl.when(nested).then(text).str.json_path_match("$.resourceType")
        lines = lines.with_columns(type=pl.when(nested).then(stated).otherwise(text.str.extract(member)))
        whole = (pl.col("type") != "Bundle").fill_null(False) & text.str.strip_chars_end().str.ends_with("}")
        yield lines.filter(whole).select(RESOURCES.names()).cast(RESOURCES)
        for place in lines.filter(~whole, text.str.contains(r"\S")).iter_rows(named=True):
            yield self._unbundled(place["json"], place)

    def _unbundled(self, text: str | bytes, place: Mapping[str, Any]) -> pl.DataFrame:
        document = self._parse(text, place)
        try:
            bundled = isinstance(document, list) or "entry" in document
            entries = enumerate(_entries(document, None), 1)
            rows = [(place["file"], place["line"], number if bundled else None, *row) for number, row in entries]
            return pl.DataFrame(rows, RESOURCES, orient="row")
        except AttributeError, TypeError, RecursionError, pl.exceptions.PolarsError:
            raise DataError(f"{self.where(place)} is not a bundle as FHIR R4 defines it. Export it again.") from None

    def _parse(self, text: str | bytes, place: Mapping[str, Any]) -> Any:
        try:
            return json.loads(text, parse_constant=int)  # NaN, which Python writes, is not JSON.
        except json.JSONDecodeError as error:
            place = {**place, "line": place["line"] or error.lineno}
            cause = f"{error.msg.removesuffix(' at')} at character {error.colno:,}"
        except ValueError, RecursionError:
            cause = "it holds NaN or Infinity, is not UTF-8, or nests too deeply"
        raise DataError(f"{self.where(place)} is not valid JSON ({cause}). Correct it, or export the file again.")


def _shown(parts: tuple[str, ...]) -> bool:
    return not any(map(_HIDDEN.match, parts))


def _unpacked(path: Path) -> list[Stored]:
    if path.suffix.lower() != ".zip":
        return [Stored(path)]
    try:
        with zipfile.ZipFile(path) as archive:
            members = sorted(member.filename for member in archive.infolist() if not member.is_dir())
    except (zipfile.BadZipFile, OSError) as error:
        raise DataError(f"{path} cannot be read as a zip ({error}). Download or export it again.") from None
    return [Stored(path, member) for member in members if _shown(PurePosixPath(member).parts)]


def _entries(node: Any, url: str | None) -> Iterator[tuple[str, str | None, str]]:
    """The type, url and JSON of each resource in a document. Bundles may nest."""
    if isinstance(node, list):
        for resource in node:
            yield from _entries(resource, None)
    elif not isinstance(node, dict) or "resourceType" not in node:
        yield NO_RESOURCE, None, ""
    elif node["resourceType"] != "Bundle":
        yield node["resourceType"], url, json.dumps(node, check_circular=False)
    else:
        for entry in node.get("entry") or ():
            if (request := entry.get("request") or {}).get("method") == "DELETE":
                yield DELETED, request.get("url"), ""
            else:
                yield from _entries(entry.get("resource"), entry.get("fullUrl"))


def _decoded(texts: pl.Series, elements: Elements) -> pl.DataFrame | None:
    """None if they do not fit. The parser's own message would quote the record."""
    try:
        decoded = texts.str.json_decode(pl.Struct(elements)).struct.unnest()
    except pl.exceptions.PolarsError:
        return None
    return decoded if len(decoded) == len(texts) else None
