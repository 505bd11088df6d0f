"""Writing records as MEDS 0.4.

`time` is when a fact became known, so that other tools do not see it early either. When it happened, its encounter
and its abnormal flag go in extra columns.
"""

import json
import shutil
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from ehrflow_core import CODES, NOTES, TIME, Context, Ints, Records
from ehrflow_core.outputs import FolderKind, new_folder
from ehrflow_plugins.sources.meds import codes, folder

ETL_NAME = "ehrflow"
# Anybody's MEDS folder has the other names. Only an export has the identifiers.
_EXPORT = FolderKind(
    needs=(folder.IDENTIFIERS,),
    others=(
        *(folder.DATASET, folder.CODES, folder.SPLITS, folder.PERIODS),
        *("data/[0-9].parquet", "data/[0-9]*[0-9].parquet", "labels/*/0.parquet", "SYNTHETIC.txt"),
    ),
    listed_in="files.txt",
    editable=True,
)
_SHARD_EVENTS, _SHARD_PATIENTS = 4_000_000, 10_000
# Anybody's MEDS folder has most of these. Only one that was exported here is ours to replace.
_EXPORT = FolderKind(
    needs=(folder.IDENTIFIERS,),
    others=(
        *folder.METADATA,
        folder.SPLITS,
        "data/[0-9].parquet",
        "data/[0-9]*[0-9].parquet",
        "labels/*/0.parquet",
        "SYNTHETIC.txt",
    ),
    listed_in="files.txt",
    editable=True,
)
_ROWS = pl.DataFrame(
    schema={
        "patient": pl.Int32,
        "time": TIME,
        "code": pl.String,
        "numeric_value": pl.Float32,
        "text_value": pl.String,
        "occurred_at": TIME,
        "encounter_id": pl.String,
        "abnormal": pl.Boolean,
    }
)


def write_meds(records: Records, path: Path, context: Context, *, overwrite: bool) -> None:
    with new_folder(path, overwrite=overwrite, owned=_EXPORT) as root:
        subjects = _subject_ids(records.patients["patient_id"])
        _write_metadata(records, subjects, root)
        bounds = _shard_bounds(records)
        spool = _spool_notes(records, bounds, root / "notes")
        facts, spelt = _facts(records), codes.spell(records.codes)
        (root / "data").mkdir()
        with context.progress.task("Writing MEDS", len(bounds) - 1) as advance:
            for shard, (first, stop) in enumerate(pairwise(bounds)):
                notes = [pl.read_parquet(file, glob=False) for file in sorted(spool.glob(f"{shard}-*"))]
                parts = [
                    _between(facts, first, stop),
                    _events(records, _between(records.events, first, stop), spelt),
                    _notes(pl.concat([NOTES.to_frame(), *notes])),
                ]
                rows = pl.concat([_ROWS, *parts], how="diagonal").sort("patient", "time", maintain_order=True)
                _write(_by_subject(rows, subjects), root / "data" / f"{shard}.parquet")
                advance(1)
        shutil.rmtree(spool)


def _subject_ids(identifiers: pl.Series) -> pl.Series:
    """MEDS wants integers: the identifiers themselves where that loses nothing, else numbers that sort alike."""
    numbers = identifiers.cast(pl.Int64, strict=False)
    if numbers.cast(pl.String).equals(identifiers):
        return numbers
    return pl.Series(10 ** len(str(len(identifiers))) + np.arange(len(identifiers)))


def _by_subject(rows: pl.DataFrame, subjects: pl.Series) -> pl.DataFrame:
    return rows.select(subjects.gather(rows["patient"]).alias("subject_id"), pl.exclude("patient"))


def _write(table: pl.DataFrame, path: Path) -> None:
    """MEDS validators tell Arrow's two sizes of text apart, and polars writes only the large one."""
    import pyarrow as pa
    from pyarrow import parquet

    arrow = table.to_arrow()
    small = {pa.large_string(): pa.string(), pa.large_list(pa.large_string()): pa.list_(pa.string())}
    fields = [(f.name, f.type if f.name == "text_value" else small.get(f.type, f.type)) for f in arrow.schema]
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(arrow.cast(pa.schema(fields)), path, compression="zstd")


def _write_metadata(records: Records, subjects: pl.Series, root: Path) -> None:
    patients = records.patients.with_columns(subject_id=subjects)
    _write(patients.select("subject_id", "patient_id"), root / folder.IDENTIFIERS)
    _write(patients.select("subject_id", "split").drop_nulls(), root / folder.SPLITS)
    if records.patient_columns.width:
        _write(patients.select("subject_id", others=records.patient_columns.to_struct()), root / folder.SUBJECT_COLUMNS)
    encounters = _by_subject(records.encounters.select("patient", "encounter_id", "inpatient"), subjects)
    if records.encounter_columns.width:
        encounters = encounters.with_columns(others=records.encounter_columns.to_struct())
    _write(encounters, root / folder.ENCOUNTER_COLUMNS)
    described = pl.DataFrame({"code": codes.spell(records.codes), "description": records.codes["name"]})
    if records.qualifiers is not None:
        # Its ending stays on a code, so that other tools do not pool units or answers either.
        plain = records.plain_codes().select(plain_code="code", plain_name="name")
        described = described.hstack(plain).hstack(
            records.qualifiers.select("answer", "answer_name", stated_unit=pl.col("unit").replace("no unit", None))
        )
    others = pl.concat([_facts(records)["code"].unique().sort(), pl.Series([codes.NOTE])]).to_frame()
    every = pl.concat([described, others], how="diagonal")
    _write(every.with_columns(parent_codes=pl.lit([], pl.List(pl.String))), root / folder.CODES)
    if set(records.codes.columns) - set(CODES):  # what a vocabulary said of each diagnosis
        records.codes.drop("name").write_parquet(root / folder.LINKS)
    if records.periods is not None:
        _write(_by_subject(records.periods, subjects), root / folder.PERIODS)
    if records.labels is not None:
        for (task,), labels in records.labels.partition_by("task", as_dict=True).items():
            labels = labels.select("patient", prediction_time="cutoff", boolean_value="label")
            _write(
                _by_subject(labels, subjects), root / "labels" / str(task).replace("..", "_").lstrip("/") / "0.parquet"
            )
    dataset = {
        "dataset_name": "synthetic records" if records.synthetic else "records",
        "etl_name": ETL_NAME,
        "etl_version": version("ehrflow"),
        "meds_version": "0.4.1",
        "raw_source_id_columns": ["encounter_id"],
        "other_extension_columns": ["occurred_at", "abnormal"],
        "shared_calendar": records.shared_calendar,
        "has_notes": records.notes is not None,
    }
    (root / folder.DATASET).write_text(json.dumps(dataset, indent=2) + "\n")
    if records.synthetic:
        (root / "SYNTHETIC.txt").write_text("These records are synthetic.\n")


def _shard_bounds(records: Records) -> Ints:
    """The first patient of each shard, then the number of patients."""
    count = len(records.patients)
    by_events = records.events["patient"].gather_every(_SHARD_EVENTS).to_numpy()[1:]
    return np.r_[np.union1d(by_events, np.arange(0, max(count, 1), _SHARD_PATIENTS)), count]


def _between(rows: pl.DataFrame, first: int, stop: int) -> pl.DataFrame:
    start, end = rows["patient"].search_sorted(pl.Series([first, stop], dtype=pl.Int32))
    return rows[start:end]


def _spool_notes(records: Records, bounds: Ints, spool: Path) -> Path:
    """Notes come in any order and may not fit in memory, so they wait on disk, by shard."""
    spool.mkdir()
    for number, batch in enumerate(records.notes() if records.notes else ()):
        shards = pl.Series("shard", np.searchsorted(bounds, batch.notes["patient"].to_numpy(), "right") - 1)
        for (shard,), notes in batch.notes.with_columns(shards).group_by("shard"):
            notes.drop("shard").write_parquet(spool / f"{shard}-{number}", compression="lz4")
    return spool


def _facts(records: Records) -> pl.DataFrame:
    patients = records.patients.with_columns(patient=pl.int_range(pl.len(), dtype=pl.Int32))
    parts = [
        patients.select("patient", code="SEX//" + pl.col("sex")),
        patients.select("patient", code="RACE//" + pl.col("race")),
        patients.select("patient", time="birth", code=pl.lit(codes.BIRTH)),
        records.encounters.select("patient", "encounter_id", time="start", code=pl.lit(codes.START)),
        records.encounters.select("patient", "encounter_id", time="end", code=pl.lit(codes.END)),
        patients.select("patient", time="death", code=pl.lit(codes.DEATH)),
    ]
    return pl.concat((part.drop_nulls() for part in parts), how="diagonal").sort("patient", maintain_order=True)


def _events(records: Records, events: pl.DataFrame, spelt: pl.Series) -> pl.DataFrame:
    return events.select(
        "patient",
        "abnormal",
        time="known_at",
        code=spelt.gather(events["code"]),
        numeric_value="value",
        occurred_at="time",
        encounter_id=records.encounters["encounter_id"].gather(events["encounter"]),
    )


def _notes(notes: pl.DataFrame) -> pl.DataFrame:
    rows = notes.select("patient", time="known_at", occurred_at="time", text_value="text")
    return rows.sort(pl.all()).with_columns(code=pl.lit(codes.NOTE))
