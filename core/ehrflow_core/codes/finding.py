"""The disease that a user means by `--targets` or `--disease`."""

import polars as pl

from ehrflow_core import ICD9, Grouping, OptionError
from ehrflow_core.codes import icd
from ehrflow_core.codes.grouping import BY_AHRQ, group_codes, translate_codes
from ehrflow_core.codes.meanings import edition_of, icd_versions
from ehrflow_core.codes.names import diseases_called
from ehrflow_core.codes.selection import find_group, listing, select_diagnoses
from ehrflow_core.codes.spans import Span, by_name, read_span

_ANY_CODES = "For a disease of your own making, give --outcome NAME=dx:CODE,CODE."


def find_disease(text: str, diseases: pl.DataFrame, codes: pl.DataFrame, grouping: Grouping, flag: str) -> str:
    """The one of `diseases` (disease, name) that is meant by its identifier, a name, or an ICD code within it.

    `codes` are those of the data, or those that a model knows. `ccs:162` and `dx:162` say which kind of number it is.
    """
    text, known = text.strip(), set(diseases["disease"])
    prefix, _, rest = (part.strip() for part in text.partition(":"))
    found: list[str]
    if text in known and not (grouping == "ccs" and text.isdigit()):
        found = [text]
    elif prefix.lower() in BY_AHRQ:
        if prefix.lower() != grouping:
            raise OptionError(
                f"{flag} {text} needs --grouping {prefix.lower()}, and this study's is {grouping}. "
                "Change the one or the other."
            )
        found = [find_group(rest, grouping)]
    elif prefix.lower() == "dx":
        found = _holding(rest, codes, grouping, known)
    elif grouping == "ccs" and text in icd.group_table(grouping)["group"]:
        found = _group_or_code(text, diseases, codes, flag)
    else:
        spelt = text.upper().replace(".", "")
        # Under ccs, 42.8 is no group; and a dot says whether E88.8 or E888 is meant.
        by_dot = "." in text and read_span(text, [ICD9]) is not None
        alike = [] if by_dot else [disease for disease in known if disease.upper() == spelt]
        found = alike or _holding(text, codes, grouping, known) or diseases_called(text, diseases, grouping)

    chosen = diseases.filter(pl.col("disease").is_in(found)).sort("disease")
    if len(chosen) == 1:
        return str(chosen["disease"][0])
    if len(chosen):
        raise OptionError(f"{flag} {text} could be several diseases. Name one or more: {listing(chosen)}. {_ANY_CODES}")
    raise OptionError(
        f"{flag} {text} is not among the diseases under --grouping {grouping}. "
        f"Those include: {listing(diseases.sort('disease'), 4)}."
    )


def _group_or_code(number: str, diseases: pl.DataFrame, codes: pl.DataFrame, flag: str) -> list[str]:
    """162 is a CCS group of the bladder, and lung cancer in ICD-9. A meaning counts if the data has it."""
    known = set(diseases["disease"])
    if len(number) < icd.SHORTEST_CODE:
        return [number]
    under = select_diagnoses(codes, [f"{ICD9}:{number}"])
    occurs = under.matches.any()
    if number not in known and not occurs and len(icd_versions(codes)):
        occurs = select_diagnoses(codes.with_columns(versions=pl.lit(ICD9)), [f"{ICD9}:{number}"]).recoded.any()
    as_code = [disease for disease in _holding(number, codes, "ccs", known) if disease != number] if occurs else []
    if number in known and as_code:
        names = dict(diseases.select("disease", "name").rows())
        raise OptionError(
            f"{flag} {number} has two meanings. Write ccs:{number} for the group {names[number]!r}, or dx:{number} "
            f"for the ICD-9 code, which is in {names[as_code[0]]!r}."
        )
    return as_code or [number]


def _holding(text: str, codes: pl.DataFrame, grouping: Grouping, known: set[str]) -> list[str]:
    """The known disease that a code is in; or else those of the data's codes under it; or else of its translation."""
    span = read_span(text, icd_versions(codes))
    groups = group_codes(codes, grouping)["disease"]
    if span is None:
        return sorted(known & set(groups.filter(codes["code"].str.to_uppercase() == text.upper())))
    below = set(span.among(by_name(codes.with_columns(groups)))["disease"])
    if span.first != span.last:
        return sorted(known & below)
    own = _as_code(span, codes)
    meanings = ({_disease_of(own, codes, grouping)}, below)
    if found := next((known & meaning for meaning in meanings if known & meaning), None):
        return sorted(found)
    return sorted(known & {_disease_of(translate_codes(own, icd.OTHER_VERSION[span.system]), codes, grouping)})


def _as_code(span: Span, codes: pl.DataFrame) -> pl.DataFrame:
    """The data's own row for it, if it has one: that says what a short code stands for there."""
    row = pl.DataFrame({"kind": "diagnosis", "system": span.system, "code": span.first})
    return row.join(codes, on=row.columns, how="left").with_columns(edition=edition_of(codes))


def _disease_of(row: pl.DataFrame, codes: pl.DataFrame, grouping: Grouping) -> str:
    # Grouped along with the data's codes, so that identifiers that clash are told apart in the same way.
    both = pl.concat([row, codes], how="diagonal_relaxed")
    return str(group_codes(both, grouping)["disease"][0] or "")
