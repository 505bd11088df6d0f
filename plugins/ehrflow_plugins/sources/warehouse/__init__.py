"""The `warehouse` source: a hospital's own extract, as plain tables."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl
from attrs import frozen

from ehrflow_core import Context, DataError, Location, Records, hookimpl, option
from ehrflow_core.assemble import OUTSIDE_ENCOUNTERS, TABLE_OF_KIND, UNKNOWN_ENCOUNTER, assemble, is_large_share
from ehrflow_core.tables import DateOrder, DecimalMark, Tallies, open_tables
from ehrflow_plugins.sources.warehouse.events import Events, dated
from ehrflow_plugins.sources.warehouse.extract import Extract, Rows
from ehrflow_plugins.sources.warehouse.layout import ADVICE
from ehrflow_plugins.sources.warehouse.mapping import read_mapping
from ehrflow_plugins.sources.warehouse.words import inpatient

_FEW_DIAGNOSES = 0.05


@frozen(kw_only=True)
class Warehouse:
    """Plain tables of patients, encounters, diagnoses and more, as a hospital's data warehouse exports them."""

    mapping: Path | None = option(None, "A TOML file that says where your tables and columns are; see `ehrflow init`.")
    schema: str | None = option(None, "The database schema to read; or several, separated by commas.", per_run=True)
    dates: DateOrder = option("auto", "How to read dates such as 01/02/2024.", per_run=True)
    decimal: DecimalMark = option("auto", "The decimal mark of lab values such as 1,234.", per_run=True)
    system: str | None = option(
        None, "The code system of diagnoses that name none: ICD9CM, ICD10CM, SNOMED, ...", per_run=True
    )
    trust_codes: bool = option(
        False, "Read ICD-9 codes that seem to have lost zeros, padding 38.9 to 038.9.", per_run=True
    )
    subset: bool = option(False, "The tables of patients and encounters list only some, on purpose.", per_run=True)
    lab_delay: float | None = option(
        None,
        "Hours from a lab's date until it is known. By default 6 where that is evidently its draw, else 0.",
        minimum=0,
        maximum=8760,
    )
    coding_days: int = option(
        0,
        "A diagnosis that names no encounter joins one that ended at most so many days before.",
        minimum=0,
        maximum=366,
    )

    def load(self, location: Location, context: Context) -> Records:
        mapping = read_mapping(self.mapping)
        tables = open_tables(
            location, context, source="warehouse", schema=self.schema, dates=self.dates, decimal=self.decimal
        )
        extract = Extract(tables, mapping)
        if not any(extract.rows[name] for name in TABLE_OF_KIND.values()):
            tables.require("diagnoses", advice=ADVICE)
            raise DataError("The mapping leaves no table of events. Map at least one, such as [diagnoses].")
        for rows in (notes := extract.rows["notes"]):
            rows.foresee()
        patients, events = (
            extract.whole("patients"),
            Events(extract, self.system, self.trust_codes, self.lab_delay),
        )
        assert patients is not None
        birth = pl.coalesce("birth_date", pl.datetime(pl.col("birth_year").clip(1, 9999), 7, 1))
        records = assemble(
            patients=patients.with_columns(birth=birth, death="death_date"),
            encounters=_encounters(extract.whole("encounters"), tables.tallies),
            periods=_periods(patients, extract.rows["periods"]),
            events=events,
            names=events.names,
            notes=partial(_notes, notes) if notes else None,
            synthetic=tables.synthetic,
            subset=self.subset,
            coding_days=self.coding_days,
            tally=tables.tallies,
            context=context,
        )
        self._check_links(records, tables.label, context)
        return records

    def simulate(self, folder: Path, context: Context) -> None:
        from ehrflow_plugins.simulator import DEMO_PATIENTS, write_hospital

        write_hospital(folder, layout="warehouse", patients=DEMO_PATIENTS, context=context)

    def _check_links(self, records: Records, label: str, context: Context) -> None:
        if records.events.is_empty() and (lost := [row for row in records.tally if row.action == "left out"]):
            worst = max(lost, key=lambda row: row.rows)
            raise DataError(
                f"No record in {label} is usable: {worst.rows:,} rows of {worst.table} were left out "
                f"({worst.reason}). Check that column, and that identifiers are spelt alike in every table."
            )
        lost_periods = sum(row.rows for row in records.tally if (row.table, row.action) == ("periods", "left out"))
        if (
            records.periods is not None
            and not self.subset
            and is_large_share(lost_periods, lost_periods + len(records.periods))
        ):
            raise DataError(
                f"{lost_periods:,} periods name an unknown patient or end before they start. Spell identifiers alike "
                "in every table; or give --warehouse.subset, if the table of patients lists only some on purpose."
            )
        counts = {row.reason: row.rows for row in records.tally if row.table == "diagnoses"}
        unknown, outside = counts.get(UNKNOWN_ENCOUNTER, 0), counts.get(OUTSIDE_ENCOUNTERS, 0)
        if not unknown and not outside:
            return
        total = int((records.codes["kind"] == "diagnosis").gather(records.events["code"]).sum())
        if is_large_share(unknown, total) and not self.subset:
            raise DataError(
                f"{unknown:,} of the {total:,} diagnoses name an encounter that the table of encounters lacks, so "
                "they could be seen before their stay ends. Spell the identifiers alike in both, and list every "
                "encounter; or give --warehouse.subset, if it lists only some on purpose."
            )
        if is_large_share(outside, total, _FEW_DIAGNOSES):
            context.progress.notice(
                f"{outside:,} of the {total:,} diagnoses are dated outside every encounter, so they label no stay. If "
                "they were coded after discharge, give --warehouse.coding-days 7, or as many as that takes.",
                about="data",
            )


def _encounters(rows: pl.DataFrame | None, tallies: Tallies) -> pl.DataFrame | None:
    if rows is None or rows.is_empty():
        return None
    if not rows["type"].count():
        return rows
    others = pl.col("others").struct.with_fields("type") if "others" in rows.columns else pl.struct("type")
    return rows.with_columns(others=others, inpatient=inpatient(rows["type"], tallies))


def _periods(patients: pl.DataFrame, sections: list[Rows]) -> pl.DataFrame | None:
    found = [rows.read() for rows in sections]
    if patients["observed_from"].count() or patients["observed_until"].count():
        stated = patients.select("patient_id", start="observed_from", end="observed_until").unique()
        # A row without either says nothing, where another says when that patient was observed.
        silent = pl.col("start").is_null() & pl.col("end").is_null()
        found.append(stated.remove(silent & (pl.col("patient_id").is_duplicated() | bool(found))))
    return pl.concat(found) if any(map(len, found)) else None


def _notes(sections: list[Rows]) -> Iterator[pl.DataFrame]:
    return (dated(batch, rows) for rows in sections for batch in rows.batches())


@hookimpl
def ehrflow_sources() -> dict[str, type]:
    return {"warehouse": Warehouse}
