"""Reading what a user writes for diagnoses: `I50`, `428.x`, `I20-I25`, `ICD9CM:E888`, or a file of them."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from functools import cache

import polars as pl
from attrs import frozen

from ehrflow_core import ICD9, ICD10, OptionError
from ehrflow_core.assemble import standard_system
from ehrflow_core.codes import icd
from ehrflow_core.codes.meanings import NAMED
from ehrflow_core.codes.spreadsheets import refuse_lost_zeros
from ehrflow_core.tables import Text, open_file

_WILDCARD = r"\.?[*%]$|\.[X-]+$|(?<=\d)X+$"
_DASH = r"\s*(?:[-\u2010-\u2015]|\.\.)\s*"
_SHORT_PREFIXES = {ICD9: r"\d\d?|V\d|E\d\d", ICD10: r"[A-Z]\d?"}
_LIST_COLUMNS = {
    "code": Text("code", "codes", "icd", "icd_code", "diagnosis_code", "dx", "icd10", "icd10cm", "icd9", "icd9cm"),
    "system": Text("system", "code_system", "vocabulary", "icd_version", "version", optional=True),
}


@frozen
class Span:
    """The ICD codes from `first` to `last`, and all codes under them."""

    system: str
    first: str
    last: str

    def among(self, codes: pl.DataFrame) -> pl.DataFrame:
        """Its rows of a table that is sorted by `named`, such as "ICD9CM:4280"."""
        return _between(codes, "named", f"{self.system}:{self.first}", f"{self.system}:{self.last}")

    def listed(self) -> pl.DataFrame:
        """Its rows of the version's table."""
        return _between(icd.code_table(self.system), "code", self.first, self.last)


def by_name(codes: pl.DataFrame) -> pl.DataFrame:
    """As `Span.among` wants them."""
    return codes.with_columns(named=NAMED).sort("named")


def _between(table: pl.DataFrame, column: str, first: str, last: str) -> pl.DataFrame:
    start = bisect_left(table[column], first)
    return table[start : bisect_left(table[column], f"{last}~", start)]


def with_lists(parts: Iterable[str]) -> Iterator[str]:
    """The parts, with each `@FILE` replaced by the codes in it."""
    for part in map(str.strip, parts):
        if not part.startswith("@"):
            yield part
            continue
        table = open_file(part[1:]).read(_LIST_COLUMNS).drop_nulls("code")
        if table.is_empty():
            raise OptionError(f"{part[1:]} lists no codes. Put one on each row, under the heading `code`.")
        table = table.with_columns(standard_system(pl.col("system")))
        refuse_lost_zeros(table.filter(pl.col("system").fill_null(ICD9) == ICD9)["code"], part[1:])
        yield from table.select(pl.concat_str("system", "code", separator=":", ignore_nulls=True)).to_series()


def split_system(part: str) -> tuple[str | None, str]:
    """("ICD9CM", "E888") for "icd9:E888", and no system for a bare code."""
    stated, colon, code = part.partition(":")
    if not colon:
        return None, part.strip()
    return _standard(stated), code.strip()


@cache
def _standard(system: str) -> str | None:
    name: str | None = pl.select(standard_system(pl.lit(system))).item()
    return name


def read_span(part: str, versions: Collection[str]) -> Span | None:
    """None if it is not written like ICD. Of two possible versions, it takes the one that is in use."""
    stated, text = split_system(part)
    spans = [span for system in (ICD9, ICD10) if stated in (None, system) and (span := _as_span(text, system))]
    if len(spans) == 2:
        spans = [span for span in spans if len(span.listed())] or spans[1:]
        spans = [span for span in spans if span.system in versions] or spans
    if len(spans) == 2:
        raise OptionError(f"{text} is a code in both ICD-9 and ICD-10. Write {ICD9}:{text} or {ICD10}:{text}.")
    if spans and not spans[0].first.startswith(spans[0].last) and spans[0].first > spans[0].last:
        raise OptionError(f"The range {text} runs backwards. Put the lower code first.")
    return spans[0] if spans else None


def _as_span(text: str, system: str) -> Span | None:
    open_ended = text.endswith(("*", "%"))
    ends = [re.sub(_WILDCARD, "", end) for end in re.split(_DASH, re.sub(_WILDCARD, "", text.upper()))]
    if len(ends) == 2 and ends[0][:1].isalpha() and re.match(r"\d\d(\.|$)", ends[1]):
        ends[1] = ends[0][0] + ends[1]  # I60-69
    shape = icd.ICD_SHAPES[system] + (f"|{_SHORT_PREFIXES[system]}" if open_ended else "")
    if len(ends) > 2 or not all(re.fullmatch(shape, end) for end in ends):
        return None
    return Span(system, ends[0].replace(".", ""), ends[-1].replace(".", ""))
