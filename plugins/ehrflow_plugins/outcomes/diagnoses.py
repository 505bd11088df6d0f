"""The default outcomes: the commonest diseases, or those that `--targets` names."""

import polars as pl
from attrs import frozen

from ehrflow_core import ICD9, ICD10, Context, Occurrences, OptionError, Question, Records, Tally, hookimpl
from ehrflow_core.codes import group_codes, is_foreign_diagnosis, recoded_diseases, sex_of_diseases
from ehrflow_core.questions import choose_diseases, coded_rows, matching_rows


@frozen
class Diagnoses:
    """`diagnoses`: one outcome for each disease that --grouping, --top and --targets choose."""

    def find(self, argument: str, records: Records, question: Question, context: Context) -> Occurrences:
        if argument:
            raise OptionError(f"The rule diagnoses takes no list. Write dx:{argument}, or --targets {argument}.")
        groups = group_codes(records.codes, question.grouping)
        foreign = is_foreign_diagnosis(records.codes)
        unexplained = _unexplained(records, foreign)
        skipped = (
            unexplained
            if question.passed_over is None
            else unexplained | records.codes.select(question.passed_over).to_series()
        )
        groups = groups.with_columns(pl.col("predictable") & ~skipped)
        diseases = choose_diseases(records, groups, question, context, question.until)
        numbers = pl.int_range(len(diseases), dtype=pl.Int32, eager=True)

        def numbered(names: pl.Series) -> pl.Series:
            return names.replace_strict(diseases["disease"], numbers, default=None, return_dtype=pl.Int32)

        rows = [coded_rows(records, numbered(groups["disease"])).with_columns(recoded=False)]
        others = recoded_diseases(records.codes, question.grouping)
        others = others.select(code=pl.col("row").cast(pl.Int32), outcome=numbered(others["disease"])).drop_nulls()
        if len(others):
            chosen = pl.repeat(False, len(records.codes), eager=True).scatter(others["code"], True)
            rows.append(
                matching_rows(records, chosen).drop("outcome").join(others, on="code").with_columns(recoded=True)
            )
        sexes = pl.Series("sex", sex_of_diseases(diseases["disease"].to_list(), question.grouping), pl.String)
        _mention_both_versions(records, question, context)
        lost = (records.codes["kind"] == "diagnosis") & groups["disease"].is_null()
        tally = (
            _tally(records, lost, "the code has no disease group, so it is a feature but never a label"),
            *_foreign(records, foreign, unexplained, question, context),
        )
        return Occurrences(pl.concat(rows), diseases.with_columns(sexes), tally=tally)


def _tally(records: Records, codes: pl.Series, reason: str) -> Tally:
    return Tally("diagnoses", "kept", reason, int(codes.gather(records.events["code"]).sum()) if codes.any() else 0)


def _unexplained(records: Records, foreign: pl.Series) -> pl.Series:
    """Beside ICD diagnoses, an OMOP concept that no vocabulary explains is likelier a heart rhythm than a disease."""
    has_icd = ((records.codes["kind"] == "diagnosis") & ~foreign).any()
    return foreign & (records.codes["system"] == "OMOP") & has_icd


def _foreign(
    records: Records, foreign: pl.Series, unexplained: pl.Series, question: Question, context: Context
) -> tuple[Tally, ...]:
    if question.grouping == "exact" or not foreign.any():
        return ()
    tally = _tally(records, foreign, "the code is not ICD and is linked to none, so it is a disease of its own")
    passed = " --top passes over the OMOP concepts." if unexplained.any() else ""
    context.progress.notice(
        f"Some diagnoses are in another system and linked to no ICD code, so --grouping {question.grouping} cannot "
        f"group them or tell diseases from findings: each code stands alone.{passed} A --code-map, or OMOP's "
        "vocabulary tables, would link them."
    )
    return (tally,)


def _mention_both_versions(records: Records, question: Question, context: Context) -> None:
    if question.grouping in ("category", "exact") and {ICD9, ICD10} <= set(
        records.codes.filter(kind="diagnosis")["system"]
    ):
        context.progress.notice(
            f"The data mixes ICD-9 and ICD-10, and --grouping {question.grouping} predicts each version's codes apart. "
            "--grouping ccs joins them."
        )


@hookimpl
def ehrflow_outcomes() -> dict[str, type]:
    return {"diagnoses": Diagnoses}
