"""A user's table of local codes and the standard codes that replace them."""

from pathlib import Path

import polars as pl

from ehrflow_core import ICD9, ICD10, DataError
from ehrflow_core.assemble import LOCAL, TABLE_OF_KIND, standard_codes, standard_system
from ehrflow_core.codes import icd
from ehrflow_core.codes.spreadsheets import refuse_lost_zeros
from ehrflow_core.tables import Text, open_file

_IDENTITY = ["kind", "system", "code"]
_KINDS = {name: kind for kind, table in TABLE_OF_KIND.items() for name in (kind, table)} | {"drug": "medication"}
_SYSTEM_COLUMNS = ("for_system", "standard_system")
_MAP_COLUMNS = {
    "local": Text("local_code", "source_code", "code"),
    "standard": Text("standard_code", "target_code", "standard"),
    "for_kind": Text("kind", optional=True),
    "for_system": Text("local_system", "source_system", "system", optional=True),
    "standard_system": Text("standard_system", "target_system", optional=True),
    "standard_name": Text("standard_name", "name", optional=True),
}


def apply_code_map(
    codes: pl.DataFrame, path: Path | str, edition: int = icd.EDITION, *, must_apply: bool = True
) -> pl.DataFrame:
    """The same rows, with the local codes that the user's table lists replaced by their standard codes.

    The table has local_code (or code) and standard_code. The optional kind and system narrow what a row applies to;
    standard_system and name describe the result. A row for an ICD code also applies to the codes under it.
    Apply it before `normalise_drugs`, which respells local codes.
    """
    rows = codes.with_row_index("row")
    table = _read_map(path)
    _refuse_numbers(table, codes, path)
    # A code with no standard one yet stays as it is.
    matches = _matches(rows, table, children=edition > 1).drop_nulls("standard")
    if matches.is_empty() and not must_apply:
        return codes
    if matches.is_empty():
        raise DataError(f"No local code in {path} occurs in the data. Spell them as `ehrflow export` shows them.")
    systems = _systems(matches, codes)
    refuse_lost_zeros(
        matches.filter(
            (systems == ICD9) | matches["standard"].str.contains(r"^\d\d?\.\d") & (systems == LOCAL), kind="diagnosis"
        )["standard"],
        str(path),
    )
    targets = standard_codes(
        matches.select("row", "kind", "local", system=systems, code="standard", name="standard_name")
    )
    if len(invalid := targets.filter(pl.col("code").is_null())):
        raise DataError(f"{path} maps {invalid['local'][0]!r} to something that is no ICD code. Correct the row.")
    targets = targets.group_by("row", *_IDENTITY).agg(pl.col("local", "name").min()).sort("row", "code")
    if len(clash := targets.filter(pl.col("row").is_duplicated())):
        first, second = (f"{system} {code}" for system, code in clash.head(2).select("system", "code").rows())
        raise DataError(f"{path} maps {clash['local'][0]!r} to both {first} and {second}. Keep one of these rows.")

    # The map's name for a standard code beats the data's, and both beat the bare code.
    named = pl.concat([targets.select(*_IDENTITY, "name").sort("name"), codes.select(*_IDENTITY, "name")])
    named = named.filter(pl.col("name") != pl.col("code")).unique(_IDENTITY, keep="first")
    mapped = rows.update(targets.select("row", *_IDENTITY), on="row").drop("name")
    # The user's word replaces the vocabulary's.
    unmapped = ~pl.col("row").is_in(targets["row"].implode())
    mapped = mapped.with_columns(pl.when(unmapped).then(pl.col("^(stands_for|disorder)$")))
    mapped = mapped.join(named, on=_IDENTITY, how="left").sort("row")
    return mapped.with_columns(pl.col("name").fill_null(pl.col("code"))).select(codes.columns)


def _read_map(path: Path | str) -> pl.DataFrame:
    table = open_file(path).read(_MAP_COLUMNS)
    if table["local"].has_nulls():
        orphan = table.filter(pl.col("local").is_null())["standard"][0]
        raise DataError(f"{path} has a row for {orphan!r} with no local code. Complete or remove it.")
    kinds = table["for_kind"].str.to_lowercase()
    if strange := set(kinds.drop_nulls()) - set(_KINDS):
        raise DataError(f"{path} has the kind {min(strange)!r}. Use one of: {', '.join(TABLE_OF_KIND)}.")
    return table.with_columns(kinds.replace(_KINDS), *(standard_system(pl.col(name)) for name in _SYSTEM_COLUMNS))


def _refuse_numbers(table: pl.DataFrame, codes: pl.DataFrame, path: Path | str) -> None:
    """Refuse a map whose codes a spreadsheet has rounded, or stripped of zeros that the data's codes have."""
    remedy = "as happens when a spreadsheet takes codes for numbers. Save the column as text."
    written = pl.concat([table["local"], table["standard"]]).drop_nulls()
    if len(rounded := written.filter(written.str.contains(r"(?i)^\d([.,]\d+)?e\+\d+$"))):
        raise DataError(f"{path}: the code {rounded[0]!r} has lost its last digits, {remedy}")
    local = table["local"].filter(table["local"].str.contains(r"^\d+(\.\d+)?$"))
    bare, recorded = local.str.replace(".", "", literal=True), codes["code"]
    padded = recorded.filter(recorded.str.starts_with("0")).str.strip_chars_start("0")
    dot_in_place = local.str.contains(r"^\d{3}\.")
    lost = bare.is_in(padded.implode()) & ~bare.is_in(recorded.implode()) & ~dot_in_place
    # 414 is a category of its own, and 0414 an infection: only the data can tell which is meant.
    below = pl.Series([recorded.str.starts_with(code).any() for code in bare.filter(lost)], dtype=pl.Boolean)
    if not local.str.starts_with("0").any():
        refuse_lost_zeros(local.filter(lost).filter(below), str(path))
        if len(unmatched := local.filter(lost).filter(~below)):
            raise DataError(f"{path}: the code {unmatched[0]!r} has lost leading zeros that the data's has, {remedy}")


def _matches(rows: pl.DataFrame, table: pl.DataFrame, *, children: bool) -> pl.DataFrame:
    """Each code with each row of the map that applies to it.

    ICD codes match with or without their dot, and one that has no row of its own takes its nearest parent's.
    """
    is_icd, code, local = pl.col("system").str.starts_with("ICD"), pl.col("code"), pl.col("local")
    undotted, standard = (pl.col(name).str.to_uppercase().str.replace(r"\.", "") for name in ("local", "standard"))
    found = [
        part.join(table.with_columns(code=spelling), on="code").with_columns(depth=pl.lit(icd.LONGEST_CODE))
        for part, spelling in ((rows.filter(is_icd), undotted), (rows.filter(~is_icd), local))
    ]
    # A row that completes a short code, as 250 to 250.00, is for the short code alone.
    parents = table.filter(~standard.str.starts_with(undotted).fill_null(False)).with_columns(parent=undotted)
    for depth in range(icd.SHORTEST_CODE, icd.LONGEST_CODE) if children else ():
        longer = rows.filter(is_icd, code.str.len_bytes() > depth).with_columns(parent=code.str.head(depth))
        longer = longer.filter(icd.category_of(code, pl.col("system")).str.len_bytes() <= depth)
        found.append(longer.join(parents, on="parent").drop("parent").with_columns(depth=pl.lit(depth)))
    pairs = pl.concat(found).filter(
        pl.col("for_kind").is_null() | (pl.col("for_kind") == pl.col("kind")),
        pl.col("for_system").is_null()
        | (pl.col("for_system").str.to_uppercase() == pl.col("system").str.to_uppercase()),
        # Procedure 42.81 is not under diagnosis 428.
        (pl.col("kind") == "diagnosis") | pl.col("for_kind").is_not_null() | (pl.col("depth") == icd.LONGEST_CODE),
    )
    return pairs.filter(pl.col("depth") == pl.col("depth").max().over("row"))


def _systems(matches: pl.DataFrame, codes: pl.DataFrame) -> pl.Series:
    """As stated; else the ICD version that has the diagnosis; else that of the same code in the data."""
    readings = icd.recognise_icd(matches["standard"].set(matches["kind"] != "diagnosis", None))
    unstated = matches["standard_system"].is_null()
    versions = [system for system in (ICD9, ICD10) if (readings[system] & ~readings[icd.OTHER_VERSION[system]]).any()]
    if len(versions) != 1 and len(both := matches.filter(unstated & readings[ICD9] & readings[ICD10])):
        raise DataError(
            f"The code map's {both['standard'][0]!r} is a code in both ICD-9 and ICD-10. Add a standard_system column."
        )
    as_icd = (pl.when(readings[system]).then(pl.lit(system)) for system in (*versions, ICD9, ICD10))
    in_data = codes.group_by("kind", standard="code").agg(in_data=pl.col("system").min())
    found = matches.join(in_data, on=["kind", "standard"], how="left", maintain_order="left")
    return found.select(pl.coalesce("standard_system", *as_icd, "in_data", pl.lit(LOCAL))).to_series()
