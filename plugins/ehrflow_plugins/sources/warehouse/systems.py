"""Telling the code system of diagnoses whose rows name none."""

import polars as pl

from ehrflow_core import ICD9, ICD10, DataError
from ehrflow_core.assemble import LOCAL, standard_system
from ehrflow_core.codes import OTHER_VERSION, billable_titles, recognise_icd
from ehrflow_core.tables import Table

_SHAPES = {
    ICD9: r"^(\d{1,3}([.,][\dX]{0,2})?|\d{3}[\dX]{1,2}|V\d\d\.?\d{0,2}|E[089]\d\d\.?\d?)$",
    ICD10: r"^D?[A-Z]\d[0-9A-Z][.,]?[0-9A-Z]{0,4}$",
}
_MOSTLY = 0.8
_WRITTEN = pl.col("code").str.to_uppercase()
# The first code of a cell that also holds others, a title, or a mark such as the dagger.
_FIRST = _WRITTEN.str.extract(r"^[\s'\"\[(*]*([0-9A-Z]+(?:\.[0-9A-Z]*|,\d\d?\b)?)").fill_null("")
_BARE = _FIRST.str.replace("[.,]", "")


def infer_systems(counts: pl.DataFrame, chosen: str | None, table: Table) -> pl.DataFrame:
    """Add `system` to the distinct `code`s, each with its number of `rows`.

    Only codes that begin with E or V can belong to either ICD version; `chosen` settles those.
    """
    stated = pl.select(standard_system(pl.lit(chosen, pl.String))).item()
    if stated not in (None, ICD9, ICD10):
        return counts.with_columns(system=pl.lit(stated))
    codes = _with_shapes(counts)
    share = pl.col("rows").filter(pl.col(ICD9) | pl.col(ICD10)).sum() / pl.col("rows").sum()
    if stated is None and codes.select(share).item() < _MOSTLY:
        codes = codes.with_columns(system=pl.lit(LOCAL))
    else:
        codes = codes.with_columns(system=_the_only(pl.col(ICD9), pl.col(ICD10)))
        if stated:
            codes = _as_stated(codes, stated, table)
        evident = codes["system"].drop_nulls().unique()
        usual = stated or (evident[0] if len(evident) == 1 else None)
        codes = codes.with_columns(pl.col("system").fill_null(usual) if usual else _by_dictionary(codes, table))
    if stated is None:
        systems = " and ".join(codes["system"].unique().sort())
        table.context.progress.notice(
            f"Diagnoses that name no code system were read as {systems}. Set --warehouse.system if that is wrong.",
            about="data",
        )
    return codes.select("code", "system")


def _with_shapes(counts: pl.DataFrame) -> pl.DataFrame:
    """Whether each looks like ICD-9, and like ICD-10. With more in the cell, its category must be a real one."""
    real = recognise_icd(counts.select(_FIRST.str.replace("[.,].*", "")).to_series())
    # Where every code is like 100-234, they are local numbers and no ranges.
    alone = _FIRST == _WRITTEN
    not_local = ~_WRITTEN.str.contains(r"^\w+[-_/]\w+$").all()
    return counts.with_columns(
        (_FIRST.str.contains(shape) & (alone | (real[system] & not_local))).alias(system)
        for system, shape in _SHAPES.items()
    )


def _as_stated(codes: pl.DataFrame, stated: str, table: Table) -> pl.DataFrame:
    """A stated version wins over a code's shape, unless it lacks the code and the other version has it."""
    other = OTHER_VERSION[stated]
    as_written = recognise_icd(codes.select(_FIRST).to_series())[other]
    undotted = recognise_icd(codes.select(_BARE).to_series())
    foreign = (codes["system"] == other).fill_null(False)
    # A code that only the other version has shows that the table mixes them; then a dot's place decides too.
    mixed = (foreign & undotted[other] & ~undotted[stated]).any()
    foreign &= (as_written | ~undotted[stated]) & mixed
    if foreign.any():
        table.context.progress.notice(
            f"--warehouse.system is {stated}, but {codes['rows'].filter(foreign).sum():,} diagnoses have codes that "
            f"only {other} has, such as {codes['code'].filter(foreign).min()!r}. Those were read as {other}.",
            about="data",
        )
    return codes.with_columns(system=pl.when(foreign).then(pl.lit(other)).otherwise(pl.lit(stated)))


def _the_only(older: pl.Expr, newer: pl.Expr) -> pl.Expr:
    return pl.when(older & ~newer).then(pl.lit(ICD9)).when(newer & ~older).then(pl.lit(ICD10))


def _by_dictionary(codes: pl.DataFrame, table: Table) -> pl.Series:
    complete = [_BARE.is_in(billable_titles(system, "diagnosis")["code"].implode()) for system in (ICD9, ICD10)]
    real = recognise_icd(codes.select(_BARE).to_series())
    begun = [pl.lit(real[system]) for system in (ICD9, ICD10)]
    neither = pl.when(~pl.col(ICD9), ~pl.col(ICD10)).then(pl.lit(LOCAL))
    systems = codes.select(pl.coalesce("system", neither, _the_only(*complete), _the_only(*begun))).to_series()
    if systems.has_nulls():
        raise DataError(
            f"{table.label} names no code system, and {codes['code'].filter(systems.is_null()).min()!r} could be "
            f"ICD-9 or ICD-10. Add a system column, or give --warehouse.system {ICD9} or {ICD10} for such codes."
        )
    return systems
