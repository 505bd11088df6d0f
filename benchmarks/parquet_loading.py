"""Loading MEDS and OMOP Parquet, beside a bare polars read of the same columns."""

import sys
from pathlib import Path

import polars as pl

from benchmarks.timing import WORK, Row, time_call
from ehrflow_core import Context, Records
from ehrflow_plugins.simulator import write_hospital
from ehrflow_plugins.sources.meds import Meds
from ehrflow_plugins.sources.omop import Omop
from ehrflow_plugins.sources.warehouse import Warehouse

PATIENTS = 15_000  # about 10 million events
OMOP_TABLES = {
    "diagnosis": ("condition_occurrence", "condition", "condition_start"),
    "procedure": ("procedure_occurrence", "procedure", "procedure"),
    "medication": ("drug_exposure", "drug", "drug_exposure_start"),
    "lab": ("measurement", "measurement", "measurement"),
}


def write_omop(records: Records, folder: Path) -> None:
    """Only the columns that the source reads, so that the bare read has the same work."""

    def dated(stem: str, column: str) -> list[pl.Expr]:
        return [pl.col(column).dt.date().alias(f"{stem}_date"), pl.col(column).alias(f"{stem}_datetime")]

    folder.mkdir()
    person = pl.col("patient").cast(pl.Int64).alias("person_id")
    records.patients.with_row_index("patient").select(
        person,
        gender_concept_id=pl.when(sex="male").then(8507).otherwise(8532),
        year_of_birth=pl.col("birth").dt.year(),
    ).write_parquet(folder / "person.parquet")
    records.encounters.select(
        person, *dated("visit_start", "start"), *dated("visit_end", "end"), visit_occurrence_id=pl.int_range(pl.len())
    ).write_parquet(folder / "visit_occurrence.parquet")
    events = records.events.with_columns(records.codes.select("kind", text="code")[records.events["code"]])
    concept = pl.col("code").cast(pl.Int64) + 1
    for kind, (table, prefix, stem) in OMOP_TABLES.items():
        events.filter(kind=kind).select(
            person,
            pl.col("encounter").cast(pl.Int64).alias("visit_occurrence_id"),
            *dated(stem, "time"),
            concept.alias(f"{prefix}_concept_id"),
            concept.alias(f"{prefix}_source_concept_id"),
            pl.col("text").alias(f"{prefix}_source_value"),
            *([pl.col("value").cast(pl.Float64).alias("value_as_number")] if kind == "lab" else []),
        ).write_parquet(folder / f"{table}.parquet")


def inputs(patients: int) -> Path:
    folder = WORK / f"parquet-loading-{patients}"
    if not (folder / "omop").exists():
        options = {"profile": "intensive-care", "file_format": "parquet", "notes": False}
        write_hospital(folder / "warehouse", layout="warehouse", patients=patients, context=Context(), **options)
        records = Warehouse().load(str(folder / "warehouse"), Context())
        Meds().export(records, folder / "meds", Context(), overwrite=True)
        write_omop(records, folder / "omop")
    return folder


def measure(scale: float = 1.0) -> list[Row]:
    folder, rows = inputs(max(int(PATIENTS * scale), 10)), []
    context = Context(jobs=pl.thread_pool_size())
    for name, source, files in (("meds", Meds(), "data/*.parquet"), ("omop", Omop(), "*.parquet")):
        paths = sorted((folder / name).glob(files))

        def bare(paths: list[Path] = paths) -> int:
            return sum(map(len, [pl.read_parquet(path) for path in paths]))

        def load(name: str = name, source: Meds | Omop = source) -> int:
            return len(source.load(str(folder / name), context).events)

        # The better of two, which leaves out imports and a cold disk on both sides.
        (events, ours), (_, peer) = (
            min((time_call(side) for _ in range(2)), key=lambda run: run[1].wall) for side in (load, bare)
        )
        rows.append(
            Row(f"Load {events:,} events from {name.upper()} Parquet", ours, "polars", peer, "linked and sorted")
        )
    return rows


if __name__ == "__main__":
    print(*measure(float(sys.argv[1]) if sys.argv[1:] else 1.0), sep="\n")
