"""Which of a data set's codes a rule such as `dx:I50,428` or `ccs:108` means."""

import re
from collections.abc import Sequence

import polars as pl
from attrs import frozen

from ehrflow_core import ICD9, ICD10, Grouping, OptionError
from ehrflow_core.codes import icd
from ehrflow_core.codes.grouping import group_codes, recoded_diseases, sex_of_diseases
from ehrflow_core.codes.meanings import icd_versions, read_as, twins, versions_in_use
from ehrflow_core.codes.names import diseases_called
from ehrflow_core.codes.sexes import sex_of_codes
from ehrflow_core.codes.spans import Span, by_name, read_span, split_system, with_lists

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
    foreign, versions, in_use = own.filter(~_IS_ICD), icd_versions(codes), versions_in_use(codes)
    candidates = by_name(pl.concat([own.filter(_IS_ICD), _linked_to_icd(codes, foreign)]))
    others, matched, recoded, unmatched, spans = by_name(twins(codes)), [], [], [], []
    foreign_others = others.filter(~_IS_ICD)
    for part in dict.fromkeys(with_lists(parts)):
        span, rows = read_span(part, in_use), _spelt(part, foreign)
        if span is None and (foreign.is_empty() or split_system(part)[0] in (ICD9, ICD10)):
            raise OptionError(
                f"{part!r} is not an ICD code or a range of them. Write codes such as I50, 428.0, 038 or I20-I25, "
                "a prefix such as I2*, or SYSTEM:CODE."
            )
        if span and rows.is_empty():
            rows = span.among(candidates)["row"]
            recoded.append(span.among(others)["row"])
            spans.append(span)
        recoded.append(_spelt(part, foreign_others))
        matched.append(rows)
        if rows.is_empty():
            unmatched.append(part)
    covered = frozenset(span.system for span in spans)
    matches = _marked(len(codes), matched)
    return Selection(
        matches=matches,
        recoded=_marked(len(codes), recoded) & ~matches,
        unmatched=tuple(unmatched),
        versions=covered,
        lacking=min(versions - covered, default=None) if covered else None,
        sex=_only_sex(spans) if len(spans) == len(matched) else None,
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


def _only_sex(spans: Sequence[Span]) -> str | None:
    sexes: set[str | None] = set()
    for system in {span.system for span in spans}:
        listed = pl.concat(span.listed() for span in spans if span.system == system).filter("billable")
        sexes.update(sex_of_codes(listed.with_columns(system=pl.lit(system))).unique())
    return sexes.pop() if len(sexes) == 1 else None


def _spelt(part: str, codes: pl.DataFrame) -> pl.Series:
    """The `row` of each code that is this one, in any case. A colon may also be part of a local code."""
    if codes.is_empty():
        return codes["row"]
    system, code = split_system(part)

    def spelt(text: str) -> pl.Expr:
        return pl.col("code").str.contains("(?i)^" + ".*".join(map(pl.escape_regex, text.split("*"))) + "$")

    in_system = pl.col("system").str.to_uppercase() == (system or "").upper()
    return codes.filter(spelt(part) | (spelt(code) & in_system))["row"]


def _linked_to_icd(codes: pl.DataFrame, foreign: pl.DataFrame) -> pl.DataFrame:
    """The ICD code that each concept stands for, in both versions."""
    linked = read_as(codes).filter(_IS_ICD).join(foreign, on="row", how="semi")
    parts = [linked]
    for system, other in icd.OTHER_VERSION.items():
        if len(part := linked.filter(system=system)):
            parts.append(part.with_columns(system=pl.lit(other), code=icd.translate_icd(part["code"], system)))
    return pl.concat(parts)


def _marked(length: int, rows: Sequence[pl.Series]) -> pl.Series:
    marks = pl.repeat(False, length, eager=True)
    return marks.scatter(pl.concat(rows).unique(), True) if any(map(len, rows)) else marks
