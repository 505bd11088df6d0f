"""From the codes that a source read to the descriptors that a study uses."""

from pathlib import Path

import numpy as np
import polars as pl
from attrs import evolve

from ehrflow_core import ICD9, ICD10, Records, Tally
from ehrflow_core.assemble import TABLE_OF_KIND
from ehrflow_core.assemble.spellings import BETWEEN_CODES, UNCONFIRMED
from ehrflow_core.codes import icd
from ehrflow_core.codes.code_maps import apply_code_map
from ehrflow_core.codes.drugs import normalise_drugs
from ehrflow_core.codes.grouping import name_codes
from ehrflow_core.codes.icd import EDITION, IS_ICD_DIAGNOSIS
from ehrflow_core.codes.local_spellings import has_variants, with_usual_spellings
from ehrflow_core.codes.spreadsheets import lost_trailing_zeros, with_trailing_zeros

ZEROS_RESTORED = "ICD-9 code has lost trailing zeros in a spreadsheet: restored"
_IDENTITY = ["kind", "system", "code"]
_CODE = pl.col("code")
_IS_ICD = pl.col("system").str.starts_with("ICD") & pl.col("kind").is_in(["diagnosis", "procedure"])


def tidy_codes(
    records: Records,
    *,
    code_map: Path | str | None = None,
    map_must_apply: bool = True,
    keep_drug_spellings: bool = False,
    edition: int = EDITION,
    zeros_lost: bool = False,
) -> Records:
    """The records with one code an event, each in one spelling and named. The tally counts what that took.

    `zeros_lost` says that ICD-9 codes lack their trailing zeros, even if these records are too few to show it.
    """
    if edition > 1:
        records = _one_code_each(records)
    codes, tallies = records.plain_codes(), list[Tally]()

    def count(chosen: pl.Series, action: str, reason: str) -> None:
        if chosen.any() and all(tally.reason != reason for tally in records.tally):
            for kind in codes["kind"].filter(chosen).unique().sort():
                events = _events_of(records, chosen & (codes["kind"] == kind))
                tallies.append(Tally(TABLE_OF_KIND[kind], action, reason, events))  # type: ignore[arg-type]

    if edition == 1:
        codes = codes.with_columns(pl.when(_IS_ICD).then(_CODE.str.replace_all("[,?]", "")).otherwise(_CODE))
        codes = codes.with_columns(edition=pl.lit(edition, pl.Int16))
    else:
        tidied = _without_padding(codes)
        count(tidied["code"] != codes["code"], "adjusted", "ICD code is padded: padding removed")
        codes, tidied = tidied, _with_zeros(tidied, zeros_lost)
        count(tidied["code"] != codes["code"], "adjusted", ZEROS_RESTORED)
        codes = tidied
    if code_map:
        codes = apply_code_map(codes, code_map, edition, must_apply=map_must_apply)
    # After the map, whose rows name exact spellings.
    if edition > 1 and (variants := has_variants(codes)).any():
        tidied = with_usual_spellings(codes, records.events_by_code())
        count(tidied["code"] != codes["code"], "adjusted", "code differs from another in case alone: merged")
        count(variants & has_variants(tidied), "kept", "code differs from another in case, which may matter")
        codes = tidied
    if not keep_drug_spellings:
        codes = normalise_drugs(codes, edition)
    for system in (ICD9, ICD10):
        if (chosen := codes.select(IS_ICD_DIAGNOSIS & (pl.col("system") == system)).to_series()).any():
            unknown = chosen & ~icd.exist(codes["code"], system)
            orphan = unknown & icd.nearest(codes["code"].set(~unknown, None), system, "code").is_null()
            count(unknown & ~orphan, "kept", f"code does not exist in {system}: grouped with its nearest parent")
            count(orphan, "kept", f"code does not exist in {system}")

    records, codes = evolve(records, tally=(*records.tally, *tallies)), name_codes(codes)
    if records.qualifiers is None and codes.select(_IDENTITY).equals(records.codes.select(_IDENTITY)):
        return evolve(records, codes=codes)
    return records.recode(codes)


def _events_of(records: Records, chosen: pl.Series) -> int:
    return int(records.events_by_code().filter(chosen).sum())


def _one_code_each(records: Records) -> Records:
    """An event for each code of a cell that lists several, and none for a diagnosis that is not confirmed."""
    codes = records.plain_codes()
    listed = codes.select(_IS_ICD & _CODE.str.contains(BETWEEN_CODES, literal=True)).to_series()
    doubted = codes.select(_IS_ICD & _CODE.str.contains(UNCONFIRMED, literal=True)).to_series()
    if not (listed | doubted).any():
        return records
    cells = pl.when(listed).then(_CODE.str.split(BETWEEN_CODES)).otherwise(pl.concat_list("code"))
    parts = codes.with_row_index("cell").with_columns(code=cells, changed=listed | doubted).explode("code")
    parts = parts.remove(pl.col("changed") & _CODE.str.ends_with(UNCONFIRMED))
    parts = parts.with_columns(name=pl.when("changed").then("code").otherwise("name"))

    sizes = np.bincount(parts["cell"].to_numpy(), minlength=len(codes))
    old = records.events["code"].to_numpy()
    rows = np.repeat(np.arange(len(old)), sizes[old])
    new = (np.cumsum(sizes) - sizes)[old[rows]] + np.arange(len(rows)) - np.searchsorted(rows, rows)
    tallies = [
        Tally(TABLE_OF_KIND[kind], action, reason, events)  # type: ignore[arg-type]
        for chosen, action, reason in (
            (listed, "adjusted", "cell lists several codes: read as each of them"),
            (doubted, "left out", "code is marked as suspected or ruled out"),
        )
        for kind in ("diagnosis", "procedure")
        if (events := _events_of(records, chosen & (codes["kind"] == kind)))
    ]
    split = evolve(
        records,
        events=records.events[rows].with_columns(code=pl.Series(new, dtype=pl.Int32)),
        qualifiers=None if records.qualifiers is None else records.qualifiers[parts["cell"]],
        tally=(*records.tally, *tallies),
    )
    return split.recode(parts.drop("cell", "changed"))


def _without_padding(codes: pl.DataFrame) -> pl.DataFrame:
    """I10 for Britain's I10X and Denmark's DI10, and 4280 for 42800 and 4280X."""
    for system in (ICD9, ICD10):
        rows = codes.with_row_index("row").filter(IS_ICD_DIAGNOSIS, system=system)
        if len(rows) and len(rows := rows.filter(~icd.exist(rows["code"], system))):
            if system == ICD10:
                bare = rows["code"].str.replace(r"^D([A-Z]\d)", "$1").str.replace(r"^(\w{3}\d*)X+[AD]?$", "$1")
                bare = bare.zip_with(bare.str.len_bytes() <= 5, rows["code"].str.replace(r"^D([A-Z]\d)", "$1"))
            else:
                bare = rows["code"].str.strip_chars_end("X")
                for _ in range(2):
                    shorter = bare.str.strip_suffix("0")
                    bare = bare.zip_with(icd.exist(bare, ICD9) | (shorter.str.len_bytes() < 3), shorter)
                bare = bare.zip_with(icd.exist(bare, ICD9), rows["code"])
            codes = _respelt(codes, rows["row"], bare)
    return codes


def _with_zeros(codes: pl.DataFrame, zeros_lost: bool) -> pl.DataFrame:
    rows = codes.with_row_index("row").filter(IS_ICD_DIAGNOSIS, system=ICD9)
    if len(rows) and (zeros_lost or lost_trailing_zeros(rows["code"])):
        return _respelt(codes, rows["row"], with_trailing_zeros(rows["code"]))
    return codes


def _respelt(codes: pl.DataFrame, rows: pl.Series, spellings: pl.Series) -> pl.DataFrame:
    new = codes["code"].clone().scatter(rows, spellings)
    return codes.with_columns(code=new, name=pl.when(pl.col("name") == _CODE).then(new).otherwise("name"))
