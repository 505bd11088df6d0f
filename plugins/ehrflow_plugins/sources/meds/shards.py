"""The rows of a MEDS data set, read once and handed on shard by shard."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path

import polars as pl

from ehrflow_core import TIME, Bools, Context
from ehrflow_core.assemble import end_of_day
from ehrflow_core.tables import Tallies
from ehrflow_plugins.sources.meds import folder
from ehrflow_plugins.sources.meds.codes import NOTE_CODES, interpret

_REQUIRED = {"subject_id": pl.Int64, "time": TIME}
_OPTIONAL = {"numeric_value": pl.Float32, "encounter_id": None, "occurred_at": TIME, "abnormal": pl.Boolean}
_OF_FACTS = {"end": TIME, "race": pl.String}
_NOTES_AT_ONCE = 20_000


class Shards:
    """`meanings` has a row for each distinct code, and each shard's `code` is a row of it."""

    def __init__(
        self,
        paths: Sequence[Path],
        descriptions: pl.DataFrame,
        context: Context,
        *,
        exported: bool,
        diagnosis_prefixes: tuple[str, ...],
    ) -> None:
        categories = pl.Categories.random()
        required = {**_REQUIRED, "code": pl.Categorical(categories)}
        self.shards: list[pl.DataFrame] = []
        tables = [pl.DataFrame(schema={"text": pl.String, "table": pl.String})]
        with context.progress.task("Reading MEDS", len(paths)) as advance:
            for path in paths:
                shard = folder.read(path, required, {**_OPTIONAL, **_OF_FACTS, "table": pl.Categorical})
                if "table" in shard.columns:
                    tables.append(shard.select(text="code", table="table").unique().cast(pl.String))
                self.shards.append(shard.drop("table", strict=False))
                advance(1)
        # The empty code last, for rows that have none.
        known = pl.concat([categories.to_series().fill_null(""), pl.Series([""])]).to_frame("text")
        for table in (descriptions, pl.concat(tables).group_by("text").min()):
            known = known.join(table, on="text", how="left", maintain_order="left")
        self.meanings = interpret(known, exported=exported, diagnosis_prefixes=diagnosis_prefixes)
        self.shards = [
            shard.with_columns(pl.col("code").to_physical().fill_null(len(known) - 1)) for shard in self.shards
        ]

    def subjects(self) -> pl.DataFrame:
        runs = [shard["subject_id"].rle().struct.field("value") for shard in self.shards]
        return pl.concat(runs).drop_nulls().unique().to_frame("subject_id")

    def facts(self) -> pl.DataFrame:
        """The rows about patients and stays, with their code's text and role."""
        has_role = (self.meanings["role"].fill_null("note") != "note").to_numpy()
        rows = pl.concat(
            (shard.filter(has_role[shard["code"].to_numpy()]) for shard in self.shards), how="diagonal_relaxed"
        )
        return rows.with_columns(self.meanings.select("text", "role")[rows["code"]])

    def is_event(self, shard: pl.DataFrame) -> Bools:
        meant = self.meanings["role"].is_null() | self.meanings["kind"].is_not_null()
        return meant.to_numpy().take(shard["code"].to_numpy())

    def release_events(
        self, lab_delay: timedelta, tallies: Tallies, *, dated_observations: bool
    ) -> Iterator[pl.DataFrame]:
        """Batches for `assemble`. Each shard is dropped once it is handed on.

        With `dated_observations`, an observation at midnight has only a date, though other times are exact.
        """
        kinds = self.meanings["kind"].set(self.meanings["role"].is_not_null(), None).fill_null("")
        delayed = (kinds == "lab").to_numpy() & bool(lab_delay)
        dated = (kinds == "observation").to_numpy() & dated_observations
        time = pl.col("time")
        reason = f"known {lab_delay.total_seconds() / 3600:g} hours after it was drawn (--meds.lab-delay)"
        while self.shards:
            shard = self.shards.pop()
            shard = shard.drop(_OF_FACTS, strict=False).filter(self.is_event(shard))
            if static := shard["time"].null_count():
                tallies.add("data", "adjusted", "static fact: dated at the patient's first event", static)
                shard = shard.with_columns(time.fill_null(time.min().over("subject_id")))
            batch = _renamed(shard)
            if delayed.any() or dated.any():
                late, bare = (pl.Series(flags[batch["code"].to_numpy()]) for flags in (delayed, dated))
                held = pl.when(late).then(time + lab_delay).when(bare, time.dt.time() == pl.time(0))
                stated = batch.get_column("known_at", default=None)
                batch = batch.with_columns(known_at=pl.max_horizontal(held.then(end_of_day(time)), stated))
                tallies.add("labs", "adjusted", reason, int(late.sum()))
            yield batch


def read_notes(paths: Sequence[Path]) -> Iterator[pl.DataFrame]:
    optional = {"text_value": pl.String, "encounter_id": None, "occurred_at": TIME}
    for path in paths:
        with folder.reading(path):
            rows = folder.scan(path, {**_REQUIRED, "code": pl.String}, optional)
            if "text_value" in rows.collect_schema():
                for batch in rows.filter(pl.col("code").str.contains(NOTE_CODES)).collect_batches(
                    chunk_size=_NOTES_AT_ONCE
                ):
                    yield _renamed(batch).with_columns(summary=pl.col("code").str.contains("(?i)discharge"))


def _renamed(rows: pl.DataFrame) -> pl.DataFrame:
    names = {"subject_id": "patient_id", "numeric_value": "value", "text_value": "text"}
    if "occurred_at" in rows.columns:
        names |= {"time": "known_at", "occurred_at": "time"}
    return rows.rename(names, strict=False)
