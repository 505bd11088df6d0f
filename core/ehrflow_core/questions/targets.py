"""Which diseases a study predicts."""

from datetime import datetime

import polars as pl

from ehrflow_core import LEAST_PATIENTS, Context, DataError, Question, Records
from ehrflow_core.codes import find_disease


def choose_diseases(
    records: Records, groups: pl.DataFrame, question: Question, context: Context, until: datetime | None = None
) -> pl.DataFrame:
    """The named targets, or the diseases that most patients had by `until`: the columns disease and name.

    `groups` is `group_codes` of the records' codes.
    """
    named = groups.drop_nulls("disease").group_by("disease").agg(pl.col("name").min(), pl.col("predictable").any())
    if named.is_empty() and not question.external:
        raise DataError(
            "The data has no diagnosis that can be grouped into a disease. Check it with `ehrflow inspect`, "
            "or name another --outcome."
        )
    if question.external:
        wanted = pl.DataFrame({"disease": question.targets})
        found = wanted.join(named, on="disease", how="left", maintain_order="left")
        return found.select("disease", name=pl.coalesce("name", "disease"))
    if question.targets:
        chosen = [find_disease(text, named, records.codes, question.grouping, "--targets") for text in question.targets]
        names = dict(named.select("disease", "name").rows())
        meanings = (
            f"{text} is {names[disease]}" if text == disease else f"{text} is {disease}, {names[disease]}"
            for text, disease in zip(question.targets, chosen, strict=True)
        )
        context.progress.notice(f"Under --grouping {question.grouping}, --targets {'. '.join(meanings)}.")
        return (
            pl.DataFrame({"disease": chosen})
            .unique(maintain_order=True)
            .join(named.drop("predictable"), on="disease", maintain_order="left")
        )
    candidates = named.filter("predictable").sort("disease").with_row_index("row")
    rows = groups["disease"].replace_strict(
        candidates["disease"], candidates["row"], default=None, return_dtype=pl.UInt32
    )
    counts = (
        pl.concat(
            block.filter(pl.col("known_at") <= until if until else pl.lit(True))
            .select("patient", row=pl.lit(rows).gather(pl.col("code")))
            .drop_nulls()
            .unique()
            for block in _blocks(records.events.select("patient", "known_at", "code"))
        )
        .unique()["row"]
        .value_counts()
    )
    shared = candidates.join(counts, on="row").filter(pl.col("count") >= LEAST_PATIENTS)
    chosen_rows = shared.sort("count", "disease", descending=[True, False]).head(question.top)
    if len(counts) and chosen_rows.is_empty():
        raise DataError(f"--top found no disease that {LEAST_PATIENTS} patients have. Name some with --targets.")
    if chosen_rows.is_empty():
        raise DataError("--top found only symptom, external-cause or administrative codes. Name some with --targets.")
    if len(chosen_rows) < question.top:
        context.progress.notice(
            f"--top is {question.top}, but the data has only {len(chosen_rows)} such diseases "
            f"that {LEAST_PATIENTS} or more patients have."
        )
    return chosen_rows.select("disease", "name")


def _blocks(events: pl.DataFrame) -> list[pl.DataFrame]:
    return list(events.iter_slices(4_000_000)) or [events]
