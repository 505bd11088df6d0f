"""From facts to events: following their references, and settling when each became known."""

from collections.abc import Iterator
from datetime import timedelta

import polars as pl

from ehrflow_core.assemble import TABLE_OF_KIND
from ehrflow_core.tables import Tallies
from ehrflow_plugins.sources.fhir.facts import FACTS
from ehrflow_plugins.sources.fhir.links import Links, without_void
from ehrflow_plugins.sources.fhir.times import on_clock, reached

_CODE = ["kind", "system", "code"]
_SPELLING = [*_CODE, "name", "concept"]
_CONTENT = ["key", "patient_id", "system", "code", "answer", "value", "happened", "recorded"]
_ROWS_AT_ONCE = 2_000_000


class Events:
    def __init__(
        self, facts: pl.DataFrame, links: Links, drugs: pl.DataFrame, lab_delay: timedelta, tallies: Tallies
    ) -> None:
        self._facts, self._links, self._lab_delay, self._tallies = facts, links, lab_delay, tallies
        self._drugs = drugs.cast({name: FACTS[name] for name in ("system", "code", "name")})
        self._spellings = [facts.clear().group_by(_SPELLING).len()]

    def release(self) -> Iterator[pl.DataFrame]:
        """Batches for `assemble`. The copies of one resource share a batch."""
        facts, self._facts = self._facts, pl.DataFrame(schema=FACTS)
        for kind, count in sorted(facts["kind"].value_counts().rows()):
            batches = -(-count // _ROWS_AT_ONCE)
            for batch in range(batches):
                given = facts.filter(pl.col("kind") == kind, pl.col("key").fill_null(0) % batches == batch)
                rows = _dated(self._linked(given, kind), kind, self._links, self._lab_delay, self._tallies)
                self._spellings.append(rows.group_by(_SPELLING).len())
                yield rows if len(self._links.encounters) else rows.drop("encounter_id")

    def names(self) -> Iterator[pl.DataFrame]:
        """Each code's commonest name, once the events are read. A rare one may be somebody's own words."""
        uses = self._spelt().group_by(*_CODE, "name").agg(pl.sum("len"))
        commonest = uses.sort(pl.col("name").is_not_null(), "len", "name").unique(_CODE, keep="last")
        yield commonest.select(*_CODE, name=pl.coalesce("name", "code"))

    def concepts(self) -> pl.DataFrame:
        """Each diagnosis that had a SNOMED code, its `concept`. SNOMED's full names say which are diseases."""
        tag = pl.when(system="SNOMED").then(pl.col("name").str.extract(r"\((disorder|finding|situation|person)\)$"))
        spelt = self._spelt().drop_nulls("concept")
        return spelt.group_by("system", "code", "concept").agg(disease=(tag == "disorder").max())

    def _spelt(self) -> pl.DataFrame:
        return pl.concat(self._spellings).with_columns(pl.col(_SPELLING).cast(pl.String))

    def _linked(self, given: pl.DataFrame, kind: str) -> pl.DataFrame:
        links, tallies, table = self._links, self._tallies, TABLE_OF_KIND[kind]
        rows = links.with_patients(given, table, tallies)
        rows = _once_each(links.current(rows, table, tallies, "patient_id"), table, tallies)
        rows = without_void(rows, table, tallies)
        rows = links.with_encounters(_as_listed(rows, links) if kind == "diagnosis" else rows, table, tallies)
        return _with_drugs(rows, self._drugs, links, tallies) if kind == "medication" else rows


def _once_each(rows: pl.DataFrame, table: str, tallies: Tallies) -> pl.DataFrame:
    """Overlapping exports and pages repeat resources. If any copy is void, it was the correction."""
    keys = rows.filter("first")["key"].drop_nulls()
    if keys.n_unique() == len(keys):
        return rows
    void = pl.col("void").drop_nulls().first().over("key", "patient_id")
    rows = rows.with_columns(void=pl.when(pl.col("key").is_null()).then("void").otherwise(void))
    repeated = pl.col("key").is_not_null() & ~pl.struct(_CONTENT).is_first_distinct()
    return tallies.leave_out(rows, repeated, table, "repeats another row")


def _as_listed(conditions: pl.DataFrame, links: Links) -> pl.DataFrame:
    """A Condition that names no encounter belongs to each Encounter that lists it."""
    loose = pl.col("encounter").is_null()
    listed = (
        conditions.filter(loose).drop("encounter").join(links.diagnosed.unique(), on=["patient_id", "key"], how="left")
    )
    return pl.concat([conditions.remove(loose), listed.select(conditions.columns)])


def _with_drugs(rows: pl.DataFrame, drugs: pl.DataFrame, links: Links, tallies: Tallies) -> pl.DataFrame:
    local = pl.col("drug").is_in(drugs.drop_nulls("only_in")["drug"].unique().implode())
    rows = rows.with_columns(only_in=pl.when(local).then("file"))
    rows = rows.join(drugs, on=["drug", "only_in"], how="left", suffix="_there", nulls_equal=True)
    lost = pl.col("drug").is_not_null() & pl.col("code_there").is_null()
    reason, unnamed = "refers to no coded Medication in the export", pl.col("code").is_null()
    links.count(rows.filter(lost, unnamed), "medications", "left out", reason, tallies)
    links.count(rows.filter(lost, ~unnamed), "medications", "adjusted", f"{reason}: read by its name", tallies)
    found = pl.col("code_there").is_not_null()
    return rows.remove(lost & unnamed).with_columns(
        pl.when(found).then(f"{name}_there").otherwise(name).alias(name) for name in ("system", "code", "name")
    )


def _dated(rows: pl.DataFrame, kind: str, links: Links, lab_delay: timedelta, tallies: Tallies) -> pl.DataFrame:
    table, offset = TABLE_OF_KIND[kind], links.offset
    happened, recorded, end = on_clock("happened", offset), on_clock("recorded", offset), pl.col("stay_end")
    unrecorded = pl.col("recorded").struct["clock"].is_null()
    time, known = (
        pl.coalesce(happened, recorded),
        pl.max_horizontal(reached("happened", offset), reached("recorded", offset)),
    )
    if kind == "diagnosis":
        # An onset is often years before anybody knew, so it only ever makes a condition known later.
        onset_only = unrecorded & pl.col("stay_id").is_null() & happened.is_not_null()
        reason = "has only an onset: no recordedDate and no encounter say when it was known"
        links.count(rows.filter(onset_only), table, "left out", reason, tallies)
        rows = rows.remove(onset_only)
        dated = ~unrecorded | (happened > end).fill_null(False)
        time, known = pl.when(dated).then(pl.max_horizontal(happened, recorded)), pl.when(dated).then(known)
    elif kind != "procedure":
        undated = time.is_null() & end.is_not_null()
        tallies.count(rows, undated, table, "adjusted", "no date: dated at the end of its encounter")
        # A statement tells of the past, and is made at its encounter.
        told = pl.when(undated | (pl.col("type") == "MedicationStatement") & unrecorded).then(end)
        drawn = unrecorded & happened.is_not_null() & (kind == "lab" and bool(lab_delay))
        hours = f"{lab_delay.total_seconds() / 3600:g}"
        tallies.count(rows, drawn, table, "adjusted", f"no `issued`: known {hours} hours later (--fhir.lab-delay)")
        time, known = time.fill_null(end), pl.max_horizontal(known, told, pl.when(drawn).then(happened + lab_delay))
    return rows.select(
        *("patient_id", "kind", "system", "code", "name", "concept", "unit", "answer", "answer_name"),
        *("value", "abnormal"),
        encounter_id="stay_id" if kind in ("diagnosis", "procedure") else "encounter_id",
        time=time,
        known_at=known,
    )
