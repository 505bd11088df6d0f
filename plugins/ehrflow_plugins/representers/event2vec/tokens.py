"""From histories to sequences of tokens: one for each code, abnormal lab result, sex, race and decade of age."""

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import EventSequences, Histories, Ints, offsets_of

_MICROSECONDS_A_DAY = 86_400_000_000
_IS_LAB = pl.col("kind") == "lab"
_DECADE = (pl.col("age") // 10 * 10).cast(pl.Int32)
_DEMOGRAPHICS = {
    "age": pl.format("{}-{}", _DECADE, _DECADE + 9).replace("90-99", "90+"),
    "race": pl.col("race"),
    "sex": pl.col("sex"),
}


@frozen
class Tokenizer:
    """A code's token has the code's key. Beside normal results, an abnormal one is of the kind "abnormal lab"."""

    abnormal_only: bool
    demographics: bool
    repeats: bool

    def candidates(self, histories: Histories) -> pl.DataFrame:
        """The key and name of every token that these histories could hold, in order of key."""
        codes = histories.codes
        tables = [codes.select("key", "name")]
        if not self.abnormal_only:
            tables.append(codes.filter(_IS_LAB).select(key=self._abnormal_key(), name="abnormal " + pl.col("name")))
        for keys in self._demographic_keys(histories):
            names = keys.str.strip_prefix("demographic:").str.replace(":", ": ")
            tables.append(pl.DataFrame({"key": keys, "name": names}).drop_nulls().unique())
        return pl.concat(tables).sort("key")

    def sequences(self, histories: Histories, keys: pl.Series) -> EventSequences:
        """The tokens that are among `keys`, as positions there. Give it one batch at a time."""

        def find(wanted: pl.Series) -> Ints:
            places = pl.Series(np.arange(len(keys), dtype=np.int32))
            return wanted.replace_strict(keys, places, default=-1, return_dtype=pl.Int32).fill_null(-1).to_numpy()

        normal = pl.when(~_IS_LAB).then("key") if self.abnormal_only else pl.col("key")
        by_flag = histories.codes.select(normal=normal, abnormal=self._abnormal_key())
        cases, tokens, before = self._events(histories, np.stack([find(column) for column in by_flag]))
        if people := [find(column) for column in self._demographic_keys(histories)]:
            # They hold throughout, so they stand with the case's latest event and never fade.
            table = np.column_stack(people)
            owners, ends = np.nonzero(table >= 0)[0], offsets_of(np.bincount(cases, minlength=len(histories)))
            latest = np.where(np.diff(ends) > 0, np.r_[before, 0][ends[1:] - 1], 0)
            added = (cases, owners), (tokens, table[table >= 0]), (before, latest[owners])
            cases, tokens, before = (np.insert(column, ends[1:][owners], values) for column, values in added)
        offsets = offsets_of(np.bincount(cases, minlength=len(histories)))
        tie_ends = np.flatnonzero(np.diff(cases, append=-1) | np.diff(before, append=0)) + 1
        later = offsets[1:][cases] - np.repeat(tie_ends, np.diff(tie_ends, prepend=0))
        position = (later / np.diff(offsets)[cases]).astype(np.float32)
        return EventSequences(offsets, tokens, position, (before / _MICROSECONDS_A_DAY).astype(np.float32))

    def _events(self, histories: Histories, tokens: Ints) -> tuple[Ints, Ints, Ints]:
        """Case, token and microseconds before the cutoff. `tokens` is by abnormal flag and code."""
        events = histories.events("case", "known_at", "code", "abnormal", *([] if self.repeats else ["encounter"]))
        found = tokens[events["abnormal"].to_numpy().astype(np.uint8), events["code"].to_numpy()]
        events = events.with_columns(token=found).filter(pl.col("token") >= 0)
        if not self.repeats:
            # An event outside any stay is counted once a day.
            day = pl.when(pl.col("encounter").is_null()).then(pl.col("known_at").dt.date())
            events = events.filter(pl.struct("case", "token", "encounter", day).is_last_distinct())
        before = histories.cases["cutoff"].gather(events["case"]) - events["known_at"]
        return events["case"].to_numpy(), events["token"].to_numpy(), before.dt.total_microseconds().to_numpy()

    def _abnormal_key(self) -> pl.Expr:
        if self.abnormal_only:
            return pl.col("key")
        return pl.when(_IS_LAB).then("abnormal " + pl.col("key")).otherwise("key")

    def _demographic_keys(self, histories: Histories) -> list[pl.Series]:
        keys = {name: f"demographic:{name}:" + value for name, value in _DEMOGRAPHICS.items()}
        return histories.cases.select(**keys).get_columns() if self.demographics else []
