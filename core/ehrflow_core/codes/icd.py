"""Looking ICD codes up in the tables of data/. Each table is read on first use and kept."""

from functools import cache
from importlib.resources import files

import polars as pl

from ehrflow_core import ICD9, ICD10

EDITION = 2  # Of the tables and the rules for spellings. A saved model keeps the one that it was fitted with.
OTHER_VERSION = {ICD9: ICD10, ICD10: ICD9}
ICD_SHAPES = {ICD9: r"^((\d{3}|V\d\d)\.?\d{0,2}|E\d{3}\.?\d?)$", ICD10: r"^[A-Z]\d[\dA-Z]\.?[\dA-Z]{0,4}$"}
IS_ICD_DIAGNOSIS = (pl.col("kind") == "diagnosis") & pl.col("system").is_in([ICD9, ICD10])
SHORTEST_CODE, LONGEST_CODE = 3, 7


@cache
def _read(name: str) -> pl.DataFrame:
    return pl.read_parquet(files(__package__).joinpath("data", f"{name.lower()}.parquet").read_bytes())


def code_table(system: str, edition: int = EDITION) -> pl.DataFrame:
    """A version's diagnoses at every depth, sorted by code. data/README.md describes the columns."""
    return _read(system if edition == EDITION else f"{system}-edition-{edition}")


def group_table(grouping: str) -> pl.DataFrame:
    """group, name, the one sex that can have it, and whether it is a disease rather than symptoms or a catch-all."""
    return _read("groups").filter(grouping=grouping).drop("grouping")


@cache
def billable_titles(system: str, kind: str, edition: int = EDITION) -> pl.DataFrame:
    """Every complete diagnosis or procedure code of an ICD version: code and title."""
    if kind == "procedure":
        return _read(f"{system}-procedures")
    billable = code_table(system, edition).filter("billable").select("code", "title")
    return billable.with_columns(pl.col("title").fill_null(look_up(billable["code"], code_table(system), "title")))


def category_of(code: pl.Expr, system: str | pl.Expr) -> pl.Expr:
    """The first three characters, or four of an ICD-9 external cause."""
    is_icd9 = pl.lit(system == ICD9) if isinstance(system, str) else system == ICD9
    return code.str.head(SHORTEST_CODE + (code.str.starts_with("E") & is_icd9).cast(pl.Int8))


def dotted(code: pl.Expr, system: str | pl.Expr) -> pl.Expr:
    category = category_of(code, system)
    return (category + "." + code.str.strip_prefix(category)).str.strip_chars_end(".")


def is_disease(code: pl.Expr, system: str) -> pl.Expr:
    """False for symptoms, external causes and administrative codes."""
    return ~code.str.contains("^(7[89]|[EV])" if system == ICD9 else "^[RV-Z]")


def look_up(codes: pl.Series, table: pl.DataFrame, column: str) -> pl.Series:
    """A column of `table` at each code, and null for a code that it lacks."""
    wanted = table.select("code", found=column)
    return codes.to_frame("code").join(wanted, on="code", how="left", maintain_order="left")["found"]


def nearest(codes: pl.Series, system: str, column: str, edition: int = EDITION) -> pl.Series:
    """A column of the version's table at each code, or else at its nearest parent.

    ICD-10 grows every year and from country to country. ICD-9 is closed, so a code that it lacks is a mistake.
    """
    table = code_table(system, edition).drop_nulls(column)
    found = look_up(codes, table, column)
    if system == ICD10 or edition == 1:
        for length in range(LONGEST_CODE - 1, SHORTEST_CODE - 1, -1):
            if found.has_nulls():
                found = found.fill_null(look_up(codes.str.head(length), table, column))
    return found


def exist(codes: pl.Series, system: str) -> pl.Series:
    """Whether each is a diagnosis of this version, past or present, whole or cut short."""
    return look_up(codes, code_table(system), "billable").is_not_null()


def translate_icd(codes: pl.Series, system: str, edition: int = EDITION) -> pl.Series:
    """For diagnoses of `system`, the closest code of the other ICD version. A bare category gives a category."""
    return as_deep_as(codes, system, nearest(codes, system, "translation", edition), edition)


def as_deep_as(codes: pl.Series, system: str, translations: pl.Series, edition: int = EDITION) -> pl.Series:
    """The translations, cut to their category where the code was cut to its own."""
    billable = look_up(codes, code_table(system, edition), "billable").fill_null(False)
    bare, whole = (category_of(pl.lit(codes), system) == pl.lit(codes)) & ~billable, pl.lit(translations)
    return pl.select(pl.when(bare).then(category_of(whole, OTHER_VERSION[system])).otherwise(whole)).to_series()


def recognise_icd(written: pl.Series) -> pl.DataFrame:
    """For codes of no stated system: `code` without its dot, and whether it can be ICD9CM and can be ICD10CM."""
    text = written.str.strip_chars().str.to_uppercase()
    codes = text.str.replace(".", "", literal=True)
    found = {"code": codes}
    for system, shape in ICD_SHAPES.items():
        shaped = text.str.contains(shape).fill_null(False)
        found[system] = shaped & exist(codes, system) if shaped.any() else shaped
    return pl.DataFrame(found)


def icd_titles(codes: pl.Series, system: str, kind: str = "diagnosis") -> pl.Series:
    """Each code's title. An ICD-10 diagnosis with none takes its nearest parent's."""
    if kind == "diagnosis":
        return nearest(codes, system, "title")
    return look_up(codes, billable_titles(system, kind), "title")
