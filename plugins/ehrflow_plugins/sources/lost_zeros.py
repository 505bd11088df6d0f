"""Noticing ICD-9 codes that a spreadsheet has turned into numbers."""

import polars as pl

from ehrflow_core import ICD9, DataError
from ehrflow_core.codes import billable_titles
from ehrflow_core.tables import Table

_CODE = pl.col("code")
_BARE = _CODE.str.replace("[.,]", "")
_MOSTLY = 0.9


def check_zeros(codes: pl.Series, table: Table, remedy: str) -> None:
    """Refuse ICD-9 diagnoses, as written, that have lost leading zeros: 0389 is sepsis, and 389 hearing loss.

    Lost trailing zeros leave the right category, so they are only reported.
    """
    numbers = codes.unique().sort().to_frame("code").filter(_CODE.str.contains(r"^\d+([.,]\d+)?$"))
    damaged = numbers.filter(_CODE.str.contains(r"^\d\d?([.,]|$)"))
    if damaged.is_empty():
        # One zero that a number would have lost shows that the column stayed text.
        if numbers.is_empty() or numbers["code"].str.contains(r"^0|[.,]\d+0$|[.,]0$").any():
            return
        complete = billable_titles(ICD9, "diagnosis")["code"].implode()
        numbers = numbers.with_columns(
            complete=_BARE.is_in(complete),
            with_leading=~_CODE.str.contains("[.,]") & (("0" + _CODE).is_in(complete) | ("00" + _CODE).is_in(complete)),
            with_trailing=(_BARE + "0").is_in(complete) | (_BARE + "00").is_in(complete),
        )
        if numbers["code"].str.contains("[.,]").any():
            _report_trailing(numbers.filter("with_trailing", ~pl.col("complete")), table)
            return
        suspect = pl.col("with_leading") & ~pl.col("complete")
        others = numbers.remove(suspect)
        # Where codes are cut to their category anyway, an incomplete one proves nothing.
        if (others["code"].str.len_bytes() > 3).any() and others["complete"].sum() >= _MOSTLY * len(others):
            damaged = numbers.filter(suspect)
    if len(damaged):
        raise DataError(
            f"{table.label}: ICD-9 codes such as {_examples(damaged)} have lost their leading zeros, as happens when "
            f"a spreadsheet takes them for numbers; other codes may now name the wrong disease. {remedy}"
        )


def _report_trailing(cut: pl.DataFrame, table: Table) -> None:
    if len(cut):
        table.context.progress.notice(
            f"{table.label}: ICD-9 codes such as {_examples(cut)} may have lost trailing zeros in a spreadsheet. "
            "They are read as written; export the column as text to keep the full codes."
        )


def _examples(codes: pl.DataFrame) -> str:
    return ", ".join(map(repr, codes["code"].head(3)))
