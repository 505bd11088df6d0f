"""One descriptor for the many ways in which a thing is recorded. Hand the results to `Records.recode`."""

from pathlib import Path

import polars as pl

from ehrflow_core import ICD9, ICD10, DataError
from ehrflow_core.assemble import LOCAL, TABLE_OF_KIND, standard_codes, standard_system
from ehrflow_core.codes import icd
from ehrflow_core.codes.drug_names import DOSE, ingredients_of
from ehrflow_core.tables import Text, open_file

_IDENTITY = ["kind", "system", "code"]
_CODED_SYSTEMS = r"(?i)^(NDC|RxNorm|ATC|CVX|GSN|SNOMED|OMOP|HCPCS)"
_KINDS = {name: kind for kind, table in TABLE_OF_KIND.items() for name in (kind, table)} | {"drug": "medication"}
_MAP_COLUMNS = {
    "local": Text("local_code", "source_code", "code"),
    "standard": Text("standard_code", "target_code", "standard"),
    "for_kind": Text("kind", optional=True),
    "for_system": Text("local_system", "source_system", "system", optional=True),
    "standard_system": Text("standard_system", "target_system", optional=True),
    "standard_name": Text("standard_name", "name", optional=True),
}


def normalise_drugs(codes: pl.DataFrame) -> pl.DataFrame:
    """The same rows, with each drug name reduced to its ingredients. Coded drugs are left alone."""
    code = pl.col("code")
    # MED_001 and A10BA02 are codes, but warfarin5mg is a name.
    coded = code.str.contains(r"^\S*\d\S*$") & ~code.str.contains(rf"(?i)[a-z]{{4}}[_-]?{DOSE}")
    typed = (pl.col("kind") == "medication") & ~pl.col("system").str.contains(_CODED_SYSTEMS) & ~coded
    names = codes.filter(typed)["code"].unique()
    normal = code.replace(names, pl.Series([ingredients_of(name) for name in names], dtype=pl.String))
    return codes.with_columns(
        code=pl.when(typed).then(normal).otherwise(code),
        name=pl.when(typed & (pl.col("name") == code)).then(normal).otherwise("name"),
    )


def apply_code_map(codes: pl.DataFrame, path: Path | str) -> pl.DataFrame:
    """The same rows, with the local codes that the user's table lists replaced by their standard codes.

    The table has local_code (or code) and standard_code. The optional kind and system narrow what a row applies to;
    standard_system and name describe the result. Apply it before `normalise_drugs`, which respells local codes.
    """
    rows = codes.with_row_index("row")
    matches = _matches(rows, _read_map(path))
    if matches.is_empty():
        raise DataError(f"No local code in {path} occurs in the data. Spell them as `ehrflow export` shows them.")
    targets = standard_codes(
        matches.select("row", "kind", "local", system=_systems(matches, codes), code="standard", name="standard_name")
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
    # A code with no standard one yet stays as it is.
    return table.with_columns(kinds.replace(_KINDS), standard_system(pl.col("for_system"))).drop_nulls("standard")


def _matches(rows: pl.DataFrame, table: pl.DataFrame) -> pl.DataFrame:
    """Each code with each row of the map that applies to it. ICD codes match with or without their dot."""
    is_icd = pl.col("system").str.starts_with("ICD")
    undotted = pl.col("local").str.to_uppercase().str.replace(".", "", literal=True)
    pairs = pl.concat(
        part.join(table.with_columns(code=spelling), on="code")
        for part, spelling in ((rows.filter(is_icd), undotted), (rows.filter(~is_icd), pl.col("local")))
    )
    return pairs.filter(
        pl.col("for_kind").is_null() | (pl.col("for_kind") == pl.col("kind")),
        pl.col("for_system").is_null()
        | (pl.col("for_system").str.to_uppercase() == pl.col("system").str.to_uppercase()),
    )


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
