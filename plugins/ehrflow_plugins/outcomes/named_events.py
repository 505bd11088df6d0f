"""Rules for other events, by code or by name: `drug`, `proc`, `obs` and `lab`."""

import re
from typing import ClassVar

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import Context, DataError, Occurrences, OptionError, Question, Records, hookimpl
from ehrflow_core.codes import normalise_drugs
from ehrflow_core.questions import COMPARISONS, listed, matching_rows

_THRESHOLD = re.compile(rf"(.*?\S)\s*({'|'.join(COMPARISONS)})\s*([-+]?\d*\.?\d+(?:[eE][-+]?\d+)?)")
_HIERARCHICAL = pl.col("system").str.contains("^(ICD|ATC)")


class _NamedEvents:
    kind: ClassVar[str]
    example: ClassVar[str]

    def find(self, argument: str, records: Records, question: Question, context: Context) -> Occurrences:
        spellings, threshold = self._spellings(records), None
        # A name may hold a comma, and a coded answer an equals sign, so the whole text is tried first.
        if not len(_named(spellings, argument)) and (threshold := _THRESHOLD.fullmatch(argument)):
            argument = threshold[1]
        if not len(whole := _named(spellings, argument)) and re.search("[<>]", argument):
            raise OptionError(f"Cannot read the threshold in '{argument}'. Write one, last, as in lab:creatinine>=2.")
        found = (
            {argument: whole}
            if len(whole)
            else {part: _named(spellings, part) for part in listed(argument, self.example)}
        )
        rows = pl.concat(found.values()).unique()
        matches = pl.repeat(False, len(records.codes), eager=True).scatter(rows, True)
        unmatched = tuple(part for part, own in found.items() if own.is_empty())
        if threshold is None:
            return Occurrences(matching_rows(records, matches), unmatched=unmatched)
        _require_one_unit(records, rows, threshold[0])
        passes = COMPARISONS[threshold[2]](pl.col("value"), pl.lit(float(np.float32(threshold[3])), pl.Float32))
        return Occurrences(matching_rows(records, matches, passes), unmatched=unmatched)

    def _spellings(self, records: Records) -> pl.DataFrame:
        """Each `row` of the codes of this kind, with every lower-case `text` that names it."""
        plain = records.plain_codes().with_row_index("row").filter(kind=self.kind)
        full = records.codes[plain["row"]].with_columns(plain["row"])
        frames = [plain, full]
        if records.qualifiers is not None:
            unit = " [" + records.qualifiers["unit"].gather(plain["row"]) + "]"
            frames.append(plain.with_columns(pl.col("code", "name") + unit))
        texts = (pl.col("code"), pl.col("name"), pl.col("system") + ":" + pl.col("code"))
        return pl.concat(
            frame.select("row", text=text.str.to_lowercase(), nests=_HIERARCHICAL & pl.lit(number != 1))
            for frame in frames
            for number, text in enumerate(texts)
        ).drop_nulls()


def _named(spellings: pl.DataFrame, part: str) -> pl.Series:
    """The rows that this text names: exactly, by a wildcard, or as an ICD or ATC code that they lie under."""
    text, part = pl.col("text"), " ".join(part.lower().split())
    pattern = "^" + ".*".join(map(pl.escape_regex, part.split("*"))) + "$"
    under = pl.col("nests") & text.str.starts_with(part.replace(".", "")) & pl.lit(bool(re.search(r"\d", part)))
    return spellings.filter(text.str.contains(pattern) | under)["row"]


def _require_one_unit(records: Records, rows: pl.Series, rule: str) -> None:
    units = (
        []
        if records.qualifiers is None
        else records.qualifiers["unit"].gather(rows).drop_nulls().unique().sort().to_list()
    )
    if len(units) > 1:
        raise DataError(
            f"'{rule}' matches measurements in several units: {', '.join(units[:6])}. Give a threshold for each, as in "
            f"'lab:NAME [{units[0]}]>=A or lab:NAME [{units[1]}]>=B'."
        )


@frozen
class Drug(_NamedEvents):
    """`drug:insulin*`: drugs by code, name or ingredient. `*` stands for any text."""

    kind: ClassVar[str] = "medication"
    example: ClassVar[str] = "drug:insulin*"

    def _spellings(self, records: Records) -> pl.DataFrame:
        drugs = records.plain_codes().with_row_index("row").filter(kind=self.kind)
        # The ingredients of a name serve for coded drugs too, and each one of a combination counts.
        reduced = normalise_drugs(drugs.select("kind", "name", system=pl.lit("DRUG"), code="name"))["code"]
        each = drugs.select("row", text=reduced.str.to_lowercase().str.split("/"), nests=False).explode("text")
        return pl.concat([_NamedEvents._spellings(self, records), each.drop_nulls()])


@frozen
class Proc(_NamedEvents):
    """`proc:39.95`: procedures by code or name. An ICD code takes in those under it."""

    kind: ClassVar[str] = "procedure"
    example: ClassVar[str] = "proc:39.95"


@frozen
class Obs(_NamedEvents):
    """`obs:smoking=current` or `obs:bmi>=30`: observations by code or name, with an answer or a threshold."""

    kind: ClassVar[str] = "observation"
    example: ClassVar[str] = "obs:bmi>=30"


@frozen
class Lab(_NamedEvents):
    """`lab:creatinine>=2`: lab results by code or name, past a threshold if one is given."""

    kind: ClassVar[str] = "lab"
    example: ClassVar[str] = "lab:creatinine>=2"


@hookimpl
def ehrflow_outcomes() -> dict[str, type]:
    return {"drug": Drug, "proc": Proc, "obs": Obs, "lab": Lab}
