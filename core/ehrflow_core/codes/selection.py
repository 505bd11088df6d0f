"""Which of a data set's codes a rule such as `dx:I50,428` or `ccs:108` means."""

import re
from collections.abc import Iterable, Sequence

import polars as pl
from attrs import frozen

from ehrflow_core import ICD9, ICD10, Grouping, OptionError
from ehrflow_core.codes import icd
from ehrflow_core.codes.grouping import group_codes, recoded_diseases, sex_of_diseases
from ehrflow_core.codes.meanings import icd_versions, read_as, twins
from ehrflow_core.codes.names import diseases_called
from ehrflow_core.codes.sexes import sex_of_codes
from ehrflow_core.codes.spans import read_span, split_system, with_lists

_IS_ICD = pl.col("system").is_in([ICD9, ICD10])


@frozen(eq=False, kw_only=True)
class Selection:
    """`matches` and `recoded` are true or false for each row of the codes, and never both true."""

    matches: pl.Series
    recoded: pl.Series  # The code only shows that the patient has the disease already.
    unmatched: tuple[str, ...]  # the parts that no code of the data falls under
    versions: frozenset[str]  # the ICD versions that the list covers
    lacking: str | None  # an ICD version that the data has and a list of ICD codes has not
    sex: str | None  # the one sex that can have the disease


def select_diagnoses(codes: pl.DataFrame, parts: Sequence[str]) -> Selection:
    """The diagnoses under these ICD codes or ranges, with these codes of another system, or listed in an `@FILE`."""
    own = codes.with_row_index("row").filter(kind="diagnosis").select("row", "system", "code")
    foreign, versions = own.filter(~_IS_ICD), icd_versions(codes)
    candidates = pl.concat([own.filter(_IS_ICD), _linked_to_icd(codes, foreign)])
    others, matched, recoded, unmatched, spans = twins(codes), [], [], [], []
    for part in dict.fromkeys(with_lists(parts)):
        span, literal = read_span(part, versions), _is_foreign_code(part)
        rows = foreign.filter(literal)["row"]
        if span is None and (foreign.is_empty() or split_system(part)[0] in (ICD9, ICD10)):
            raise OptionError(
                f"{part!r} is not an ICD code or a range of them. Write codes such as I50, 428.0, 038 or I20-I25, "
                "a prefix such as I2*, or SYSTEM:CODE."
            )
        if span and rows.is_empty():
            rows = candidates.filter(span.covers())["row"]
            spans.append(span)
        recoded.append(others.filter((span.covers() if span else False) | (literal & ~_IS_ICD))["row"])
        matched.append(rows)
        if rows.is_empty():
            unmatched.append(part)
    covered = frozenset(span.system for span in spans)
    sexes = {sex for span in spans for sex in sex_of_codes(span.listed().filter("billable"))}
    matches = _marked(len(codes), matched)
    return Selection(
        matches=matches,
        recoded=_marked(len(codes), recoded) & ~matches,
        unmatched=tuple(unmatched),
        versions=covered,
        lacking=min(versions - covered, default=None) if covered else None,
        sex=sexes.pop() if len(sexes) == 1 and len(spans) == len(matched) else None,
    )


def select_groups(codes: pl.DataFrame, parts: Sequence[str], grouping: Grouping) -> Selection:
    """The diagnoses in these groups of `ccs` or `ccsr`, each given by its identifier or its name."""
    wanted = {part: find_group(part, grouping) for part in parts}
    groups, chosen = group_codes(codes, grouping)["disease"], list(wanted.values())
    # A local code may be spelt like a group.
    matches = groups.is_in(chosen).fill_null(False) & _marked(len(codes), [read_as(codes).filter(_IS_ICD)["row"]])
    recoded = recoded_diseases(codes, grouping).filter(pl.col("disease").is_in(chosen))["row"]
    sexes, found = set(sex_of_diseases(chosen, grouping)), set(groups.filter(matches))
    return Selection(
        matches=matches,
        recoded=_marked(len(codes), [recoded]) & ~matches,
        unmatched=tuple(part for part, group in wanted.items() if group not in found),
        versions=frozenset([ICD9, ICD10]),
        lacking=None,
        sex=sexes.pop() if len(sexes) == 1 else None,
    )


def find_group(text: str, grouping: Grouping) -> str:
    """One of AHRQ's groups, whether or not any data has it."""
    groups = icd.group_table(grouping).rename({"group": "disease"})
    if (identifier := text.strip().upper()) in groups["disease"]:
        return identifier
    called = [] if re.fullmatch(r"[A-Z]*[\d.]+", identifier) else diseases_called(text, groups, grouping)
    if len(called) == 1:
        return called[0]
    listed = listing(groups.filter(pl.col("disease").is_in(called)) if called else groups.filter("predictable"))
    problem = "could be several groups" if called else "is not a group. Groups include"
    raise OptionError(f"{grouping}:{text} {problem}: {listed}. For an ICD code, write dx:CODE.")


def listing(diseases: pl.DataFrame, most: int = 6) -> str:
    """Such as "49 (Diabetes mellitus without complication); 50 (...) and 3 more"."""
    named = (f"{disease} ({name})" for disease, name in diseases.head(most).select("disease", "name").rows())
    return "; ".join(named) + (f" and {len(diseases) - most:,} more" if len(diseases) > most else "")


def _is_foreign_code(part: str) -> pl.Expr:
    """Whether a code is this one, in any case. A colon may also be part of a local code."""
    system, code = split_system(part)

    def spelt(text: str) -> pl.Expr:
        return pl.col("code").str.contains("(?i)^" + ".*".join(map(pl.escape_regex, text.split("*"))) + "$")

    return spelt(part) | (spelt(code) & (pl.col("system").str.to_uppercase() == (system or "").upper()))


def _linked_to_icd(codes: pl.DataFrame, foreign: pl.DataFrame) -> pl.DataFrame:
    """The ICD code that each concept stands for, in both versions."""
    linked = read_as(codes).filter(_IS_ICD).join(foreign, on="row", how="semi")
    parts = [linked]
    for system, other in icd.OTHER_VERSION.items():
        if len(part := linked.filter(system=system)):
            parts.append(part.with_columns(system=pl.lit(other), code=icd.translate_icd(part["code"], system)))
    return pl.concat(parts)


def _marked(length: int, rows: Iterable[pl.Series]) -> pl.Series:
    marks = pl.repeat(False, length, eager=True)
    for chosen in rows:
        marks = marks.scatter(chosen, True) if len(chosen) else marks
    return marks
