"""The `warehouse` source: a hospital's own extract, as plain tables."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl
from attrs import frozen

from ehrflow_core import ICD9, Context, DataError, Location, Records, hookimpl, option
from ehrflow_core.assemble import TABLE_OF_KIND, assemble, standard_system
from ehrflow_core.tables import Column, DateOrder, DecimalMark, Table, open_tables
from ehrflow_plugins.sources.lost_zeros import check_zeros
from ehrflow_plugins.sources.warehouse.layout import ADVICE, Layout, read_mapping
from ehrflow_plugins.sources.warehouse.systems import infer_systems
from ehrflow_plugins.sources.warehouse.words import abnormal, inpatient, telling_answer


@frozen(kw_only=True)
class Warehouse:
    """Plain tables of patients, encounters, diagnoses and more, as a hospital's data warehouse exports them."""

    mapping: Path | None = option(None, "A TOML file with your own names for the tables and columns.")
    schema: str | None = option(None, "The database schema to read; or several, separated by commas.")
    dates: DateOrder = option("auto", "How to read dates such as 01/02/2024.")
    decimal: DecimalMark = option("auto", "The decimal mark of lab values such as 1,234.")
    system: str | None = option(None, "The code system of diagnoses that name none: ICD9CM, ICD10CM, SNOMED, ...")
    trust_codes: bool = option(False, "Read ICD-9 codes that seem to have lost zeros, padding 38.9 to 038.9.")

    def load(self, location: Location, context: Context) -> Records:
        renames = read_mapping(self.mapping)
        tables = open_tables(
            location, context, source="warehouse", schema=self.schema, dates=self.dates, decimal=self.decimal
        )
        layout = Layout(tables, renames)
        found = {
            name: table
            for name in ("patients", "encounters", *TABLE_OF_KIND.values(), "notes")
            if (table := layout.table(name))
        }
        if found.keys().isdisjoint(TABLE_OF_KIND.values()):
            tables.require("diagnoses", advice=ADVICE)
        patients = found["patients"].read(layout.columns("patients"), others=True)
        periods = patients.select("patient_id", "start", "end").unique()
        encounters = _encounters(found["encounters"], layout) if "encounters" in found else None
        records = assemble(
            patients=patients,
            encounters=None if encounters is None or encounters.is_empty() else encounters,
            events=self._events(found, layout),
            notes=partial(found["notes"].batches, layout.columns("notes")) if "notes" in found else None,
            periods=periods if periods["start"].count() or periods["end"].count() else None,
            synthetic=tables.synthetic,
            tally=tables.tallies,
            context=context,
        )
        if records.events.is_empty() and (lost := [row for row in records.tally if row.action == "left out"]):
            worst = max(lost, key=lambda row: row.rows)
            raise DataError(
                f"No record in {tables.label} is usable: {worst.rows:,} rows of {worst.table} were left out "
                f"({worst.reason}). Check that column, and that identifiers are spelt alike in every table."
            )
        return records

    def simulate(self, folder: Path, context: Context) -> None:
        from ehrflow_plugins.simulator import DEMO_PATIENTS, write_hospital

        write_hospital(folder, layout="warehouse", patients=DEMO_PATIENTS, context=context)

    def _events(self, found: dict[str, Table], layout: Layout) -> Iterator[pl.DataFrame]:
        for kind, name in TABLE_OF_KIND.items():
            if name in found:
                read = {"diagnosis": self._diagnoses, "lab": _measured, "observation": _measured}.get(
                    kind, Table.batches
                )
                for batch in read(found[name], layout.columns(name)):
                    yield batch.with_columns(kind=pl.lit(kind))

    def _diagnoses(self, table: Table, columns: dict[str, Column]) -> Iterator[pl.DataFrame]:
        inferred = None
        spellings = pl.DataFrame(schema={"system": pl.String, "code": pl.String})
        for batch in _with_standard_systems(table, columns):
            if (batch["system"].is_null() & batch["code"].is_not_null()).any():
                if inferred is None:
                    inferred = infer_systems(_codes_without_system(table, columns), self.system, table)
                systems = pl.col("code").replace_strict(inferred["code"], inferred["system"], default=None)
                batch = batch.with_columns(pl.col("system").fill_null(systems))
            spellings = pl.concat([spellings, batch.select("system", "code")]).unique()
            yield batch
        if not self.trust_codes:
            remedy = "Export the column again as text, or give --warehouse.trust-codes to read the codes as they are."
            check_zeros(spellings.filter(system=ICD9)["code"], table, remedy)


def _codes_without_system(table: Table, columns: dict[str, Column]) -> pl.DataFrame:
    counts = [
        batch.filter(pl.col("system").is_null())["code"].drop_nulls().value_counts(name="rows")
        for batch in _with_standard_systems(table, columns)
    ]
    return pl.concat(counts).group_by("code").agg(pl.col("rows").sum())


def _with_standard_systems(table: Table, columns: dict[str, Column]) -> Iterator[pl.DataFrame]:
    for batch in table.batches(columns):
        written = batch["system"].unique().drop_nulls()
        standard = written.to_frame().select(standard_system(pl.col("system"))).to_series()
        yield batch.with_columns(pl.col("system").replace(written, standard))


def _measured(table: Table, columns: dict[str, Column]) -> Iterator[pl.DataFrame]:
    for batch in table.batches(columns):
        batch = batch.unnest("result").with_columns(abnormal=abnormal(batch["flag"], table.name, table.tallies))
        yield batch.with_columns(answer=telling_answer(pl.col("answer"))) if table.name == "labs" else batch


def _encounters(table: Table, layout: Layout) -> pl.DataFrame:
    rows = table.read(layout.columns("encounters"), others=True)
    if rows["type"].count():
        others = pl.col("others").struct.with_fields("type") if "others" in rows.columns else pl.struct("type")
        rows = rows.with_columns(others=others, inpatient=inpatient(rows["type"], table.tallies))
    return rows


@hookimpl
def ehrflow_sources() -> dict[str, type]:
    return {"warehouse": Warehouse}
