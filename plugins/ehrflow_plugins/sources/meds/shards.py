"""The rows of a MEDS data set, read once and handed on shard by shard."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path

import polars as pl

from ehrflow_core import TIME, Context
from ehrflow_core.tables import Tallies
from ehrflow_plugins.sources.calendars import resulted
from ehrflow_plugins.sources.meds import folder
from ehrflow_plugins.sources.meds.codes import LEFT_OUT, is_note
from ehrflow_plugins.sources.results import LONGEST_ANSWER

_REQUIRED = {"subject_id": pl.Int64, "time": TIME, "code": None}
_OPTIONAL = {"numeric_value": pl.Float32, "encounter_id": None, "occurred_at": TIME, "abnormal": pl.Boolean}
_OF_SPELLINGS = dict.fromkeys(["table", "unit", "text_value"], pl.String)
_OF_FACTS = {"end": TIME, "race": pl.String}
_SEPARATOR = "\x1f"
_ROWS_AT_ONCE, _NOTES_AT_ONCE = 250_000, 20_000


class Shards:
    """Each shard's `code` is a row of `spellings`: a code's `text`, with a table, a unit and a text_value."""

    def __init__(self, paths: Sequence[Path], context: Context, *, exported: bool) -> None:
        self._paths, self.shards = paths, []
        categories = pl.Categories.random()
        with context.progress.task("Reading MEDS", len(paths)) as advance:
            for path in paths:
                with folder.reading(path):
                    rows = folder.scan(path, _REQUIRED, _OPTIONAL if exported else _OPTIONAL | _OF_SPELLINGS)
                    code = _spelling(rows.collect_schema()).cast(pl.Categorical(categories))
                    self.shards.append(rows.with_columns(code=code).drop(_OF_SPELLINGS, strict=False).collect())
                advance(1)
        # The empty code last, for rows that have none.
        spelt = pl.concat([categories.to_series().fill_null(""), pl.Series([""])])
        parts = spelt.str.splitn(_SEPARATOR, 4).struct.rename_fields(["text", *_OF_SPELLINGS]).struct.unnest()
        self.spellings = parts.with_columns(pl.col(*_OF_SPELLINGS).replace("", None))
        self.shards = [
            shard.with_columns(pl.col("code").to_physical().fill_null(len(spelt) - 1)) for shard in self.shards
        ]

    def subjects(self) -> pl.DataFrame:
        runs = [shard["subject_id"].rle().struct.field("value") for shard in self.shards]
        return pl.concat(runs).drop_nulls().unique().to_frame("subject_id")

    def facts(self, meanings: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
        """The rows about patients and stays, with their meaning and their extra columns; and those columns' names."""
        roles = meanings["role"]
        has_role = (~roles.is_in(["note", *LEFT_OUT])).fill_null(False)
        found, extras = [], dict[str, None]()
        for path, shard in zip(self._paths, self.shards, strict=True):
            chosen = has_role.gather(shard["code"]).arg_true()
            rows = shard[chosen]
            with folder.reading(path):
                others = folder.other_columns(path, [*_REQUIRED, *_OPTIONAL, *_OF_SPELLINGS, *_OF_FACTS])
                extras |= dict.fromkeys(others)
                rest = _OF_FACTS | {name: pl.String for name, flat in others.items() if flat}
                if folder.scan(path, {}, rest).collect_schema():
                    rows = rows.hstack(folder.scan(path, {}, rest, rows=chosen).collect())
            found.append(rows)
        rows = pl.concat(found, how="diagonal_relaxed")
        meant = meanings.select(pl.col("text", "role", "type").name.prefix("code_"))[rows["code"]]
        return rows.with_columns(meant), list(extras)

    def static_facts(self, meanings: pl.DataFrame) -> pl.DataFrame:
        """subject_id, text and value of the rows that have no time and no role."""
        rows = pl.concat((shard.filter(pl.col("time").is_null()) for shard in self.shards), how="diagonal_relaxed")
        number = pl.col("numeric_value") if "numeric_value" in rows.columns else pl.lit(None)
        rows = rows.with_columns(meanings.select("text", "role", "text_value")[rows["code"]])
        rows = rows.filter(pl.col("role").is_null())
        return rows.select("subject_id", "text", value=pl.coalesce("text_value", number.cast(pl.String)))

    def undate(self, static: pl.Series) -> None:
        """Some ETLs date what is always true of a patient at their birth, which is no visit."""
        if static.any():
            time = pl.when(~pl.lit(static).gather("code")).then("time")
            self.shards = [shard.with_columns(time) for shard in self.shards]

    def release_events(
        self, meanings: pl.DataFrame, lab_delay: timedelta, tallies: Tallies, *, exact: bool, dated_observations: bool
    ) -> Iterator[pl.DataFrame]:
        """Batches for `assemble`. Each shard is dropped once it is handed on.

        Unless times are `exact`, midnight is a bare date. With `dated_observations` it is one for observations.
        """
        kinds = meanings["kind"].set(meanings["role"].is_not_null(), None).fill_null("")
        delayed = (kinds == "lab") & bool(lab_delay)
        dated = (kinds == "observation") & dated_observations
        time, code = pl.col("time"), pl.col("code")
        delay = f"known {lab_delay.total_seconds() / 3600:g} hours after it was drawn (--meds.lab-delay)"
        for events in self._release(meanings, tallies):
            batch = _with_values(_renamed(events), meanings)
            if delayed.any() or dated.any():
                late, bare = (pl.lit(flags).gather(code) for flags in (delayed, dated))
                result = time + lab_delay if exact else resulted(time, lab_delay)
                held = pl.when(late).then(result).when(bare).then(resulted(time, timedelta(0)))
                batch = batch.with_columns(
                    known_at=pl.max_horizontal(held, "known_at") if "known_at" in batch else held
                )
                tallies.count(batch, late, "labs", "adjusted", delay)
            yield batch

    def _release(self, meanings: pl.DataFrame, tallies: Tallies) -> Iterator[pl.DataFrame]:
        reasons = meanings["role"].replace_strict(LEFT_OUT, default=None, return_dtype=pl.String)
        time, meant = pl.col("time"), is_event(meanings)
        while self.shards:
            shard = self.shards.pop()
            if reasons.count():
                for reason, count in reasons.gather(shard["code"]).drop_nulls().value_counts().iter_rows():
                    tallies.add("data", "left out", reason, count)
            if static := meant.gather(shard["code"].filter(shard["time"].is_null())).sum():
                tallies.add("data", "adjusted", "static fact: dated at the patient's first event", int(static))
                shard = shard.filter(meant.gather(shard["code"])).with_columns(
                    time.fill_null(time.min().over("subject_id"))
                )
            for rows in shard.iter_slices(_ROWS_AT_ONCE):
                yield rows.filter(meant.gather(rows["code"]))


def is_event(meanings: pl.DataFrame) -> pl.Series:
    return meanings["role"].is_null() | meanings["kind"].is_not_null()


def read_notes(paths: Sequence[Path]) -> Iterator[pl.DataFrame]:
    optional = {"text_value": pl.String, "table": pl.String, "encounter_id": None, "occurred_at": TIME}
    for path in paths:
        with folder.reading(path):
            rows = folder.scan(path, {**_REQUIRED, "code": pl.String}, optional)
            if "text_value" in (columns := rows.collect_schema()):
                table = pl.col("table") if "table" in columns else pl.lit(None, pl.String)
                for batch in rows.filter(is_note(pl.col("code"), table)).collect_batches(chunk_size=_NOTES_AT_ONCE):
                    # LOINC 18842-5 is a discharge summary.
                    yield _renamed(batch).with_columns(summary=pl.col("code").str.contains("(?i)discharge|18842-5"))


def _spelling(columns: pl.Schema) -> pl.Expr:
    """All that a row says but its number, as one text, so that each distinct one is interpreted once."""
    code = pl.col("code").cast(pl.String)
    if columns.keys().isdisjoint(_OF_SPELLINGS):
        return code
    table, unit, text = (pl.col(name) if name in columns else pl.lit(None, pl.String) for name in _OF_SPELLINGS)
    unnumbered = pl.col("numeric_value").is_null() if "numeric_value" in columns else True
    text = pl.when(unnumbered, text.str.len_chars() <= LONGEST_ANSWER).then(text)
    return pl.concat_str(*(part.fill_null("") for part in (code, table, unit, text)), separator=_SEPARATOR)


def _with_values(batch: pl.DataFrame, meanings: pl.DataFrame) -> pl.DataFrame:
    value = pl.col("value") if "value" in batch.columns else pl.lit(None, pl.Float32)
    if meanings["number"].count():
        value = pl.coalesce(value, pl.lit(meanings["number"].cast(pl.Float32)).gather("code"))
    if meanings["is_era"].any():  # Its number is a count of the records still to come.
        value = pl.when(~pl.lit(meanings["is_era"]).gather("code")).then(value)
    return batch.with_columns(value=value)


def _renamed(rows: pl.DataFrame) -> pl.DataFrame:
    names = {"subject_id": "patient_id", "numeric_value": "value", "text_value": "text"}
    if "occurred_at" in rows.columns:
        names |= {"time": "known_at", "occurred_at": "time"}
    return rows.rename(names, strict=False)
