"""The clinical tables. They are read before the vocabulary, so that only its concepts in use need be kept."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import polars as pl
from attrs import frozen

from ehrflow_core import TIME, DataError
from ehrflow_core.assemble import end_of_day
from ehrflow_core.tables import Column, Integer, Measurement, Reading, Table, Tables, Text
from ehrflow_plugins.sources.calendars import resulted
from ehrflow_plugins.sources.omop.people import dated, moment
from ehrflow_plugins.sources.results import answer_in, number_in

SPELLINGS = pl.Schema(
    {
        "kind": pl.String,
        "key": pl.UInt64,
        **dict.fromkeys(["concept", "source_concept", "unit_concept", "answer_concept"], pl.Int64),
        **dict.fromkeys(["source_value", "unit", "answer"], pl.String),
    }
)
# Type concepts of claims, bills and discharge records. An ETL files such codes under any domain, at the visit's start.
_BILLED_TYPES = {32810, 32811, 32812, 32821, 32823, 32824, *range(32844, 32847), *range(32852, 32856)}
_BILLED_TYPES |= {*range(32859, 32862), *range(32871, 32874), *range(38000183, 38000245)}
_VISIT = ["patient_id", "encounter_id"]
_HIGH_LOW_OR_ABNORMAL = [4328749, 4267416, 4135493, 45876384, 45881666, 45878745]
_FLAGS = [*_HIGH_LOW_OR_ABNORMAL, 4069590, 45884153, 4124457]  # and normal
_QUALIFIERS = {"unit_concept", "unit", "answer_concept", "answer"}


@frozen
class _Domain:
    table: str
    kind: str
    prefix: str  # of its concept and source columns
    date: str
    numeric: bool = False


# An era stands in where there are no occurrences. Its end and its count look ahead, so only its start is read.
_DOMAINS = (
    (
        _Domain("condition_occurrence", "diagnosis", "condition", "condition_start"),
        _Domain("condition_era", "diagnosis", "condition", "condition_era_start"),
    ),
    (
        _Domain("drug_exposure", "medication", "drug", "drug_exposure_start"),
        _Domain("drug_era", "medication", "drug", "drug_era_start"),
    ),
    (_Domain("procedure_occurrence", "procedure", "procedure", "procedure"),),
    (_Domain("measurement", "lab", "measurement", "measurement", numeric=True),),
    (_Domain("observation", "observation", "observation", "observation", numeric=True),),
)


class _Untrimmed(Text):
    """Text that is tidied later, once for each distinct value."""

    def parse(self, cells: pl.Series, reading: Reading) -> pl.Series:
        return cells if cells.dtype == pl.String else super().parse(cells, reading)


class Events:
    """Rows whose `key` stands for one of the `spellings`: the distinct ways in which they state a code."""

    def __init__(self, tables: Tables, visits: pl.DataFrame | None, lab_delay: timedelta) -> None:
        self._ends = None if visits is None else visits.select(*_VISIT, "end")
        self._lab_delay = lab_delay
        self._batches: list[tuple[str, pl.DataFrame]] = []
        spellings = [SPELLINGS.to_frame()]
        names = [domain.table for alternatives in _DOMAINS for domain in alternatives]
        if not tables.exists(*names):
            raise DataError(f"{tables.label} has none of {', '.join(names)}. Add one, or check --data and --source.")
        for alternatives in _DOMAINS:
            for domain in alternatives:
                if (table := tables.find(domain.table)) and (found := [*self._read(table, domain)]):
                    spellings.append(pl.concat(found).unique("key"))
                    break
        self.spellings = pl.concat(spellings)

    def some_times(self) -> pl.Series:
        return pl.concat([pl.Series(dtype=TIME), *(batch["time"].gather_every(101) for _, batch in self._batches)])

    def release(self) -> Iterator[pl.DataFrame]:
        """Batches for `assemble`, whose `code` is a row of `spellings`. Each is dropped once it is handed on."""
        numbered = self.spellings.with_row_index("row")
        while self._batches:
            kind, batch = self._batches.pop()
            own = numbered.filter(kind=kind).select("key", code="row")
            yield batch.with_columns(batch.select("key").join(own, on="key", how="left", maintain_order="left")["code"])

    def _read(self, table: Table, domain: _Domain) -> Iterator[pl.DataFrame]:
        concept = pl.col("concept").fill_null(0)
        columns = {key: one for key, one in _columns(domain).items() if not one.optional or table.has(*one.names)}
        for batch in table.batches(columns):
            # A column that says nothing is dropped, and then costs nothing.
            batch = batch.drop(key for key, one in columns.items() if one.optional and not batch[key].count())
            key = concept.reinterpret(signed=False)
            # A diagnosis may have an ICD code beside its concept. Otherwise the source matters only if none was mapped.
            if domain.kind == "diagnosis" or batch.select((concept == 0).any()).item():
                by_source = pl.struct(
                    concept, _stated(batch, "source_concept", pl.Int64), _stated(batch, "source_value")
                ).hash()
                key = by_source if domain.kind == "diagnosis" else pl.when(concept == 0).then(by_source).otherwise(key)
            batch = _with_answers(batch)
            if not _QUALIFIERS.isdisjoint(batch.columns):
                key = pl.struct(
                    key.alias("key"), *(_stated(batch, name, SPELLINGS[name]) for name in sorted(_QUALIFIERS))
                ).hash()
            batch = batch.with_columns(moment("time") if "time_twin" in batch.columns else "time", key=key)
            kept = batch.select("patient_id", "^encounter_id$", "time", "key", *_results(batch, domain))
            if "type" in batch.columns:
                kept = self._hold_billed(kept, batch["type"])
            self._batches.append((domain.kind, self._delay(kept, table) if domain.kind == "lab" else kept))
            firsts = batch[batch["key"].arg_unique()].with_columns(kind=pl.lit(domain.kind))
            yield pl.concat([SPELLINGS.to_frame(), firsts], how="diagonal").select(SPELLINGS.names())

    def _delay(self, labs: pl.DataFrame, table: Table) -> pl.DataFrame:
        """The CDM dates a measurement at its draw, and has no place for the time of its result."""
        if not self._lab_delay:
            return labs
        reason = f"known {self._lab_delay.total_seconds() / 3600:g} hours after it was drawn (--omop.lab-delay)"
        table.tallies.add("labs", "adjusted", reason, len(labs))
        known = resulted(pl.col("time"), self._lab_delay)
        return labs.with_columns(known_at=pl.max_horizontal(known, "known_at") if "known_at" in labs.columns else known)

    def _hold_billed(self, batch: pl.DataFrame, types: pl.Series) -> pl.DataFrame:
        billed_types = list(_BILLED_TYPES.intersection(types.unique()))
        if self._ends is None or not billed_types:
            return batch
        batch = batch.with_columns(_stated(batch, "encounter_id", pl.Int64))
        ends = batch.join(self._ends.group_by(_VISIT).max(), on=_VISIT, how="left", maintain_order="left")["end"]
        end = pl.max_horizontal(ends, "time")
        reached = pl.when(end.dt.time() == pl.time(0)).then(end_of_day(end)).otherwise(end)
        return batch.with_columns(known_at=pl.when(types.is_in(billed_types)).then(reached))


def _columns(domain: _Domain) -> dict[str, Column]:
    columns = {
        "patient_id": Integer("person_id"),
        "encounter_id": Integer("visit_occurrence_id", optional=True),
        **dated("time", domain.date),
        "concept": Integer(f"{domain.prefix}_concept_id"),
        "source_concept": Integer(f"{domain.prefix}_source_concept_id", optional=True),
        "source_value": _Untrimmed(f"{domain.prefix}_source_value", optional=True),
    }
    if domain.kind not in ("diagnosis", "procedure"):  # `assemble` holds those back, whatever their type.
        columns["type"] = Integer(f"{domain.prefix}_type_concept_id", optional=True)
    if domain.numeric:
        columns |= {
            "value": Measurement("value_as_number", optional=True),
            "unit_concept": Integer("unit_concept_id", optional=True),
            "unit": _Untrimmed("unit_source_value", optional=True),
            "coded": Integer("value_as_concept_id", optional=True),
            "worded": _Untrimmed("value_as_string", optional=True),
            "source_worded": _Untrimmed("value_source_value", optional=True),
        }
    if domain.kind == "lab":
        columns |= {bound: Measurement(f"range_{bound}", optional=True) for bound in ("low", "high")}
    return columns


def _stated(batch: pl.DataFrame, name: str, dtype: Any = pl.String) -> pl.Expr:
    return pl.col(name) if name in batch.columns else pl.lit(None, dtype).alias(name)


def _with_answers(batch: pl.DataFrame) -> pl.DataFrame:
    """Add each row's answer, and settle its unit. "High" beside a number is only its flag."""
    coded = _stated(batch, "coded", pl.Int64).replace(0, None)
    if worded := [name for name in ("worded", "source_worded") if name in batch.columns]:
        value, text = _stated(batch, "value", pl.Float64), pl.col("worded")
        batch = batch.with_columns(worded=pl.when(value.is_null() & coded.is_null()).then(pl.coalesce(worded)))
        batch = batch.with_columns(value=pl.coalesce(value, number_in(text)), answer=answer_in(text))
    if "coded" in batch.columns:
        unnumbered = _stated(batch, "value", pl.Float64).is_null()
        batch = batch.with_columns(answer_concept=pl.when(unnumbered | ~coded.is_in(_FLAGS)).then(coded))
    if {"unit", "unit_concept"} <= set(batch.columns):
        # The concept comes first, since an ETL may have converted the number to it.
        batch = batch.with_columns(unit=pl.when(pl.col("unit_concept").fill_null(0) == 0).then("unit"))
    return batch


def _results(batch: pl.DataFrame, domain: _Domain) -> Iterator[pl.Expr]:
    value, low, high = (_stated(batch, name, pl.Float64) for name in ("value", "low", "high"))
    if "value" in batch.columns:
        yield value.cast(pl.Float32)
    if domain.kind == "lab" and not {"low", "high", "coded"}.isdisjoint(batch.columns):
        flagged = _stated(batch, "coded", pl.Int64).is_in(_HIGH_LOW_OR_ABNORMAL)
        yield ((value < low) | (value > high) | flagged).alias("abnormal")
