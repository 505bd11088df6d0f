"""ICD-9 codes that a spreadsheet took for numbers: 038.9 becomes 38.9, 0389 becomes 389, and 250.00 becomes 250."""

import polars as pl

from ehrflow_core import ICD9, DataError
from ehrflow_core.codes import icd

_CODE = pl.col("code")
_FEWEST_TO_TELL = 8  # About one full code in four ends in a zero.
_MOSTLY = 0.8


def refuse_lost_zeros(written: pl.Series, file: str) -> None:
    """Refuse a user's list of ICD-9 diagnoses in which one has lost leading zeros: 0389 is sepsis, 389 hearing loss."""
    numbers = written.unique().sort().to_frame("code").filter(_CODE.str.contains(r"^\d+([.,]\d+)?$"))
    damaged = numbers.filter(_CODE.str.contains(r"^\d\d?([.,]|$)"))["code"]
    # A zero in front shows that the column stayed text, and a dot that the digits before it are the whole category.
    if damaged.is_empty() and len(numbers) and not numbers["code"].str.contains(r"^0|[.,]").any():
        damaged = _without_leading_zeros(numbers["code"])
    if len(damaged):
        raise DataError(
            f"{file}: the ICD-9 code {damaged[0]!r} seems to have lost its leading zeros, as happens when a "
            "spreadsheet takes codes for numbers. Save the column as text, with zeros and dots: 038.9. To name a "
            f"whole category, end it with a dot: {damaged[0].partition('.')[0].zfill(3)}."
        )


def _without_leading_zeros(numbers: pl.Series) -> pl.Series:
    """The incomplete codes that zeros would complete, if the others are complete or that reading is more used."""
    table = icd.code_table(ICD9)
    suspect = (_billable("0" + numbers) | _billable("00" + numbers)) & ~_billable(numbers)
    others = numbers.filter(~suspect)
    if (others.str.len_bytes() > icd.SHORTEST_CODE).sum() >= _FEWEST_TO_TELL and _billable(others).all():
        return numbers.filter(suspect)

    def use(prefix: str) -> int:
        return int(table.filter(_CODE.str.starts_with(prefix))["use"].sum())

    def padded_use(code: str) -> int:
        return int(table.filter(_CODE.is_in([f"0{code}", f"00{code}"]))["use"].sum())

    return pl.Series([code for code in numbers.filter(suspect) if padded_use(code) > use(code)], dtype=pl.String)


def lack_trailing_zeros(codes: pl.Series) -> bool:
    """Whether these ICD-9 diagnoses have many decimals, and none that ends in a zero."""
    longer = codes.filter(codes.str.contains(r"^\d{4,}$")).unique()
    return len(longer) >= _FEWEST_TO_TELL and not longer.str.ends_with("0").any()


def lost_trailing_zeros(codes: pl.Series) -> bool:
    """Whether they were full codes until their trailing zeros went, rather than cut to their category on purpose."""
    if not lack_trailing_zeros(codes):
        return False
    numbers = codes.filter(codes.str.contains(r"^\d+$")).unique()
    mostly_longer = 2 * (numbers.str.len_bytes() > icd.SHORTEST_CODE).sum() > len(numbers)
    # Only categories are judged: many longer codes were complete in their day, and have been divided since.
    bare = numbers.filter((numbers.str.len_bytes() == icd.SHORTEST_CODE) & ~_billable(numbers))
    return bool(mostly_longer and _billable(with_trailing_zeros(bare)).sum() >= _MOSTLY * len(bare))


def with_trailing_zeros(codes: pl.Series) -> pl.Series:
    """Each numeric code that zeros would complete, completed."""
    numeric = codes.str.contains(r"^\d+$")
    padded = (pl.when(numeric & _billable(codes + zeros)).then(codes + zeros) for zeros in ("0", "00"))
    return pl.select(pl.coalesce(*padded, codes)).to_series()


def _billable(codes: pl.Series) -> pl.Series:
    return icd.look_up(codes, icd.code_table(ICD9), "billable").fill_null(False)
