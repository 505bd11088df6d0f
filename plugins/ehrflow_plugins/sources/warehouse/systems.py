"""Telling the code system of diagnoses whose rows name none."""

import polars as pl

from ehrflow_core import ICD9, ICD10, DataError
from ehrflow_core.assemble import LOCAL, standard_system
from ehrflow_core.codes import billable_titles
from ehrflow_core.tables import Table

_SHAPES = {
    ICD9: r"^(\d{1,3}([.,]\d{0,2})?|\d{4,5}|V\d\d\.?\d{0,2}|E[089]\d\d\.?\d?)$",
    ICD10: r"^[A-Z]\d[0-9A-Z]\.?[0-9A-Z]{0,4}$",
}
_MOSTLY = 0.8


def infer_systems(counts: pl.DataFrame, chosen: str | None, table: Table) -> pl.DataFrame:
    """Add `system` to the distinct `code`s, each with its number of `rows`.

    Only codes that begin with E or V can belong to either ICD version; `chosen` settles those.
    """
    stated = pl.select(standard_system(pl.lit(chosen, pl.String))).item()
    if stated not in (None, ICD9, ICD10):
        return counts.with_columns(system=pl.lit(stated))
    code = pl.col("code").str.to_uppercase()
    codes = counts.with_columns(code.str.contains(shape).alias(system) for system, shape in _SHAPES.items())
    share = pl.col("rows").filter(pl.col(ICD9) | pl.col(ICD10)).sum() / pl.col("rows").sum()
    if stated is None and codes.select(share).item() < _MOSTLY:
        codes = codes.with_columns(system=pl.lit(LOCAL))
    else:
        codes = codes.with_columns(system=_the_only(pl.col(ICD9), pl.col(ICD10)))
        evident = codes["system"].drop_nulls().unique()
        usual = stated or (evident[0] if len(evident) == 1 else None)
        codes = codes.with_columns(pl.col("system").fill_null(usual) if usual else _by_dictionary(codes, table))
    if stated is None:
        systems = " and ".join(codes["system"].unique().sort())
        table.context.progress.notice(
            f"Diagnoses that name no code system were read as {systems}. Set --warehouse.system if that is wrong."
        )
    return codes.select("code", "system")


def _the_only(older: pl.Expr, newer: pl.Expr) -> pl.Expr:
    return pl.when(older & ~newer).then(pl.lit(ICD9)).when(newer & ~older).then(pl.lit(ICD10))


def _by_dictionary(codes: pl.DataFrame, table: Table) -> pl.Series:
    bare = pl.col("code").str.to_uppercase().str.replace(".", "", literal=True)
    known = [billable_titles(system, "diagnosis")["code"] for system in (ICD9, ICD10)]
    complete = [bare.is_in(listed.implode()) for listed in known]
    begun = [bare.is_in(pl.concat(listed.str.head(length) for length in range(3, 8)).implode()) for listed in known]
    neither = pl.when(~pl.col(ICD9), ~pl.col(ICD10)).then(pl.lit(LOCAL))
    systems = codes.select(pl.coalesce("system", neither, _the_only(*complete), _the_only(*begun))).to_series()
    if systems.has_nulls():
        raise DataError(
            f"{table.label} names no code system, and {codes['code'].filter(systems.is_null()).min()!r} could be "
            f"ICD-9 or ICD-10. Add a system column, or give --warehouse.system {ICD9} or {ICD10} for such codes."
        )
    return systems
