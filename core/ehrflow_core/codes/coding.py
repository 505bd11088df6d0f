"""The choices about codes that a study makes from its data, and that a saved model keeps."""

from collections.abc import Iterable, Sequence
from typing import Self

import polars as pl
from attrs import Factory, evolve, frozen

from ehrflow_core import ICD9, ICD10, TIME, Grouping, ModelError, Records, Study, code_key, split_keys
from ehrflow_core.assemble import LOCAL, standard_codes
from ehrflow_core.codes import icd
from ehrflow_core.codes.drugs import normalise_drugs
from ehrflow_core.codes.grouping import BY_AHRQ
from ehrflow_core.codes.icd import EDITION, IS_ICD_DIAGNOSIS
from ehrflow_core.codes.meanings import NAMED, edition_of, icd_versions, optional, versions_in_use
from ehrflow_core.codes.spreadsheets import lack_trailing_zeros, with_trailing_zeros
from ehrflow_core.codes.tidying import ZEROS_RESTORED

_FEWEST_PATIENTS = 5  # Fewer would be chance, and a saved model could point to one of them.
_CODE = pl.col("code")
_CODES = pl.List(pl.String)


@frozen(kw_only=True)
class Coding:
    """With these, each code of later data means what it meant in the study, whoever else is in that data."""

    edition: int = EDITION
    versions: tuple[str, ...] = ()  # of ICD, in which the study's diagnoses were recorded
    zeros_lost: bool = False  # whether a spreadsheet had taken the trailing zeros of its ICD-9 codes
    stands_for: dict[str, str] = Factory(dict)  # such as "ICD9CM:599" to "ICD9CM:59970"
    same_as: dict[str, list[str]] = Factory(dict)  # codes that share a standard concept

    def __attrs_post_init__(self) -> None:
        if self.edition > EDITION:
            raise ModelError(f"The model needs edition {self.edition} of the tables of codes. Upgrade ehrflow.")

    @classmethod
    def of(cls, codes: pl.DataFrame, shared_keys: Sequence[str], tallied: Iterable[str] = ()) -> Self:
        """What a study's codes were read by, given the reasons in its tally. It names only concepts that are shared."""
        rows = codes.filter(kind="diagnosis").select(
            optional(codes, "stands_for"),
            optional(codes, "same_as", _CODES),
            named=NAMED,
            shared=code_key().is_in(pl.Series(shared_keys, dtype=pl.String).implode()),
            is_icd=IS_ICD_DIAGNOSIS,
        )
        shared = rows.filter("shared")
        names = set(shared["named"])
        same_as = {
            code: sorted(names.intersection(same or ())) for code, same in shared.select("named", "same_as").rows()
        }
        # A short code's choice rests on several patients' full codes, however few have the short one.
        chosen = rows.filter(pl.col("shared") | pl.col("is_icd")).select("named", "stands_for").drop_nulls()
        return cls(
            versions=tuple(sorted(versions_in_use(codes))),
            zeros_lost=ZEROS_RESTORED in tallied,
            stands_for=dict(chosen.rows()),
            same_as={code: others for code, others in same_as.items() if others},
        )

    def apply(self, codes: pl.DataFrame, *, as_a_whole: bool = False) -> pl.DataFrame:
        """The codes, read by these choices. `as_a_whole` is for a study, which also heeds its own ICD versions."""
        codes = codes.drop("versions", strict=False).with_columns(edition=pl.lit(self.edition, pl.Int16))
        if self.edition == 1:
            return codes.select("kind", "system", "code", "name", "edition")
        versions = {*self.versions, *(versions_in_use(codes) if as_a_whole else ())}
        named = pl.when(pl.col("kind") == "diagnosis").then(NAMED)
        full = named.replace_strict(self.stands_for, default=None, return_dtype=pl.String)
        stored = pl.DataFrame(list(self.same_as.items()), {"named": pl.String, "same": _CODES}, orient="row")
        same = codes.select(named=named).join(stored, on="named", how="left", maintain_order="left")["same"]
        return codes.with_columns(
            stands_for=full.fill_null(pl.when(~IS_ICD_DIAGNOSIS).then(optional(codes, "stands_for"))),
            same_as=pl.concat_list(optional(codes, "same_as", _CODES).fill_null([]), same.fill_null([])),
            versions=pl.lit(" ".join(sorted(versions))),
        )

    def respell(self, records: Records, known_keys: Sequence[str]) -> Records:
        """The records, with each code that the first edition spelt otherwise put back as the model knows it."""
        if self.edition > 1:
            return records
        known = split_keys(pl.Series(known_keys, dtype=pl.String))
        read = standard_codes(known)
        if edition_of(records.codes) > 1:  # They were loaded before it was known which model they are for.
            read = normalise_drugs(read.with_columns(name="code")).drop("name")
        moved = read.with_columns(old_system=known["system"], old_code=known["code"])
        # A system called "NA" is none today, so its diagnoses get the ICD version that they look like.
        unstated = moved.filter(pl.col("old_system") != LOCAL, system=LOCAL, kind="diagnosis")
        moved = pl.concat([moved, *(standard_codes(unstated.with_columns(system=pl.lit(v))) for v in (ICD9, ICD10))])
        moved = moved.join(known, on=known.columns, how="anti").sort(pl.all()).unique(known.columns, keep="first")
        if moved.is_empty():
            return records
        codes = records.plain_codes().join(moved, on=known.columns, how="left", maintain_order="left")
        codes = codes.with_columns(system=pl.coalesce("old_system", "system"), code=pl.coalesce("old_code", "code"))
        return records.recode(codes.drop("old_system", "old_code"))


def has_open_short_codes(codes: pl.DataFrame, grouping: Grouping) -> bool:
    """Whether `with_short_codes_settled` could have anything to decide."""
    return _completions(codes, grouping).filter(pl.col("group") != pl.col("usual_group")).height > 0


def with_short_codes_settled(records: Records, study: Study) -> Records:
    """The records, with each code that is cut short standing for the group that most patients' full codes are in.

    It counts only what was known at a patient's first cutoff in the study, so no outcome has a say.
    """
    completions = _completions(records.codes, study.grouping)
    firsts = study.cases.remove("extra").group_by("patient").agg(pl.col("cutoff").min())
    events = records.events.lazy().filter(_CODE.is_in(completions["row"].implode()))
    events = events.join(firsts.lazy(), on="patient", how="left")
    limit = pl.min_horizontal("cutoff", pl.lit(study.learn_until, TIME))
    seen = events.filter(limit.is_null() | (pl.col("known_at") <= limit)).select("patient", row="code").unique()
    patients = pl.col("patient").n_unique()
    votes = seen.collect().join(completions, on="row").with_columns(in_group=patients.over("short", "group"))
    votes = votes.group_by("short", "full", "group", "usual_group", "in_group").agg(patients)
    ranked = votes.sort("in_group", pl.col("group") == pl.col("usual_group"), "patient", "full", descending=True)
    winners = ranked.unique("short", keep="first").filter(
        pl.col("in_group") >= _FEWEST_PATIENTS, pl.col("group") != pl.col("usual_group")
    )
    if winners.is_empty():
        return records
    named = pl.when(IS_ICD_DIAGNOSIS).then(NAMED)
    chosen = named.replace_strict(winners["short"], winners["full"], default=optional(records.codes, "stands_for"))
    return evolve(records, codes=records.codes.with_columns(stands_for=chosen))


def _completions(codes: pl.DataFrame, grouping: Grouping) -> pl.DataFrame:
    """For each `short` code of the data, its `usual_group`, and the row, key and group of each `full` code under it."""
    column = grouping if grouping in BY_AHRQ else "ccs"
    texts = dict.fromkeys(["short", "usual_group", "full", "group"], pl.String)
    parts = [pl.DataFrame(schema={"row": pl.Int32, **texts})]
    for system in sorted(icd_versions(codes)):
        rows = codes.with_row_index("row").filter(IS_ICD_DIAGNOSIS, system=system).select("row", "system", "code")
        rows = rows.join(icd.code_table(system).select("code", "usual", group=column), on="code")
        short = rows.filter(pl.col("usual").str.starts_with(_CODE))
        if system == ICD9 and lack_trailing_zeros(rows["code"]):
            # 250.01 and 250.02 say nothing of a 250 that was 250.00.
            short = short.filter(with_trailing_zeros(short["code"]) == short["code"])
        short = short.select(prefix="code", short=NAMED, usual_group="group")
        full = rows.filter(pl.col("usual").is_null()).with_columns(pl.col("row").cast(pl.Int32), full=NAMED)
        for length in range(icd.SHORTEST_CODE, icd.LONGEST_CODE):
            under = full.filter(_CODE.str.len_bytes() > length).with_columns(prefix=_CODE.str.head(length))
            parts.append(under.join(short, on="prefix").select(parts[0].columns))
    return pl.concat(parts)
