"""Noticing ICD codes that a spreadsheet or a database has turned into numbers."""

from collections.abc import Iterable, Iterator

import polars as pl

from ehrflow_core import ICD9, DataError
from ehrflow_core.assemble import standard_system
from ehrflow_core.codes import billable_titles

_CODE = pl.col("code")
_MOSTLY = 0.9
_CATEGORY_DIGITS = {"diagnosis": 3, "procedure": 2}


def with_zeros_checked(
    batches: Iterable[pl.DataFrame], kind: str, label: str, remedy: str, *, numeric: bool
) -> Iterator[pl.DataFrame]:
    """Pass on batches with `system` and `code`, then refuse codes that have lost leading zeros.

    0389 is sepsis and 389 hearing loss; 0331 is a spinal tap and 331 an incision of the lung. `numeric` says that
    the column is stored as numbers.
    """
    seen = pl.DataFrame(schema={"system": pl.String, "code": pl.String})
    for batch in batches:
        seen = pl.concat([seen, batch.select("system", "code").unique()]).unique()
        yield batch
    system = standard_system(pl.col("system"))
    numbers = seen.filter(_CODE.str.contains(r"^\d+([.,]\d+)?$")).sort("code")
    damaged = _damaged(numbers.filter(system == ICD9), kind, numeric)
    if kind == "procedure":  # ICD-10-PCS has seven characters.
        short = numbers.filter(system.str.starts_with("ICD10"), _CODE.str.len_bytes().is_between(5, 6))
        damaged = pl.concat([damaged, short["code"]])
    if len(damaged):
        raise DataError(
            f"{label}: {len(damaged):,} ICD code(s) have lost their leading zeros, as "
            f"happens when they are taken for numbers; other codes may now name the wrong {kind}. {remedy}"
        )


def _damaged(numbers: pl.DataFrame, kind: str, numeric: bool) -> pl.Series:
    digits, codes = _CATEGORY_DIGITS[kind], numbers["code"]
    if len(short := codes.filter(codes.str.contains(rf"^\d{{1,{digits - 1}}}([.,]|$)"))):
        return short
    # A dot shows where the category ends, and one leading zero shows that the column stayed text.
    if codes.is_empty() or codes.str.contains(r"^0|[.,]").any():
        return codes.clear()
    complete = billable_titles(ICD9, kind)["code"].implode()
    padded = ("0" + codes).is_in(complete) | ("00" + codes).is_in(complete)
    suspect = padded & ~codes.is_in(complete)
    others = codes.filter(~suspect)
    # Where codes are cut to their category anyway, an incomplete one proves nothing.
    if not (others.str.len_bytes() > digits).any() or others.is_in(complete).sum() < _MOSTLY * len(others):
        return codes.clear()
    return codes.filter(padded if numeric else suspect)
