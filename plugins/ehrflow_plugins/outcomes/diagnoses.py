"""The default outcomes: the commonest diseases, or those that `--targets` names."""

import polars as pl
from attrs import frozen

from ehrflow_core import ICD9, ICD10, Context, Occurrences, OptionError, Question, Records, Tally, hookimpl
from ehrflow_core.codes import group_codes, recoded_diseases, sex_of_diseases
from ehrflow_core.questions import choose_diseases, coded_rows, matching_rows


@frozen
class Diagnoses:
    """`diagnoses`: one outcome for each disease that --grouping, --top and --targets choose."""

    def find(self, argument: str, records: Records, question: Question, context: Context) -> Occurrences:
        if argument:
            raise OptionError(f"The rule diagnoses takes no list. Write dx:{argument}, or --targets {argument}.")
        groups = group_codes(records.codes, question.grouping)
        if question.passed_over is not None:
            groups = groups.with_columns(
                pl.col("predictable") & ~records.codes.select(question.passed_over).to_series()
            )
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
        return Occurrences(pl.concat(rows), diseases.with_columns(sexes), tally=(_ungrouped(records, groups),))


def _ungrouped(records: Records, groups: pl.DataFrame) -> Tally:
    lost = (records.codes["kind"] == "diagnosis") & groups["disease"].is_null()
    rows = int(lost.gather(records.events["code"]).sum()) if lost.any() else 0
    return Tally("diagnoses", "kept", "the code has no disease group, so it is a feature but never a label", rows)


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
