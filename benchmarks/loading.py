"""Loading a simulated MIMIC of 46,520 patients and 33 million rows, each side in a process of its own."""

import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import WORK, Cost, Row, peer_python, time_process
from ehrflow_core import Context
from ehrflow_plugins.simulator import write_hospital
from ehrflow_plugins.simulator.hospital import FileFormat
from ehrflow_plugins.simulator.profiles import Layout

PATIENTS = 46_520
CORES = len(os.sched_getaffinity(0))
# meds_etl calls a function that polars 2 removed. Its authors recommend the C++ backend for speed.
PEER = ["meds_etl[cpp]==0.3.11", "meds_reader==0.1.16", "polars<2"]
COLUMNS = {
    "patients": "subject_id, gender, anchor_age, anchor_year, dod",
    "admissions": "subject_id, hadm_id, admittime, dischtime, deathtime, race",
    "diagnoses_icd": "subject_id, hadm_id, icd_code, icd_version",
    "procedures_icd": "subject_id, hadm_id, chartdate, icd_code, icd_version",
    "prescriptions": "subject_id, hadm_id, starttime, drug, ndc",
    "labevents": "subject_id, hadm_id, itemid, charttime, storetime, valuenum, valueuom, flag",
}

COLUMNS_III = {
    "PATIENTS": "subject_id, gender, dob, dod",
    "ADMISSIONS": "subject_id, hadm_id, admittime, dischtime, deathtime, ethnicity",
    "DIAGNOSES_ICD": "subject_id, hadm_id, icd9_code",
    "PROCEDURES_ICD": "subject_id, hadm_id, icd9_code",
    "PRESCRIPTIONS": "subject_id, hadm_id, startdate, drug, ndc",
    "LABEVENTS": "subject_id, hadm_id, itemid, charttime, valuenum, valueuom, flag",
}

_OURS = """
import sys
from ehrflow_core import Context
from ehrflow_plugins.sources.mimic import Mimic
print(len(Mimic().load(sys.argv[1], Context(jobs=int(sys.argv[2]))).events))
"""
_DUCKDB = """
import json, sys, duckdb
database, rows = duckdb.connect(), 0
database.execute("SET enable_progress_bar = false")
for table, columns in json.loads(sys.argv[3]).items():
    code = {"diagnoses_icd": "icd_code", "procedures_icd": "icd_code"}.get(table, "ICD9_CODE" * ("ICD" in table))
    types = {code: "VARCHAR"} if code else {"subject_id": "BIGINT"}
    query = f"CREATE TABLE {table} AS SELECT {columns} FROM read_csv(?, types={types})"
    count = database.execute(query, [f"{sys.argv[1]}/{table}.{sys.argv[2]}"]).fetchone()[0]
    rows += count if table.lower() not in ("patients", "admissions") else 0
print(rows)
"""


def measure(scale: float = 1.0) -> list[Row]:
    patients = round(PATIENTS * scale)
    rows = [beside_duckdb(patients, "csv", "mimic"), *(beside_duckdb(patients, ending) for ending in ("csv", "csv.gz"))]
    peer = _meds(hospital(patients, "csv.gz"))
    return [*rows, Row(rows[-1].work, rows[-1].ours, "meds_etl with meds_reader", peer, "it also writes a database")]


def beside_duckdb(patients: int, ending: FileFormat, layout: Layout = "mimic-iv") -> Row:
    folder = hospital(patients, ending, layout)
    tables, columns, name = (folder, COLUMNS_III, "III") if layout == "mimic" else (folder / "hosp", COLUMNS, "IV")
    events, ours = time_process(sys.executable, "-c", _OURS, folder, CORES)
    read, bare = time_process(sys.executable, "-c", _DUCKDB, tables, ending, json.dumps(columns))
    work = f"Load {int(read):,} MIMIC-{name} rows from .{ending}"
    return Row(work, ours, "bare DuckDB read", bare, f"{int(events):,} events linked and sorted")


def hospital(patients: int, ending: FileFormat, layout: Layout = "mimic-iv") -> Path:
    folder = WORK / "loading" / f"{layout}-{patients}-{ending}" / "2.2"  # The version folder that meds_etl looks for.
    if not (ready := folder.parent / "ready").exists():
        write_hospital(
            folder,
            layout=layout,
            patients=patients,
            context=Context(seed=11),
            profile="intensive-care",
            file_format=ending,
            notes=False,
        )
        ready.touch()
    return folder


def _meds(folder: Path) -> Cost:
    commands = peer_python("meds-etl", PEER).parent
    with TemporaryDirectory(dir=WORK) as scratch:
        meds, database = Path(scratch, "meds"), Path(scratch, "database")
        options = ["--num_proc", CORES, "--num_shards", CORES, "--backend", "cpp"]
        _, first = time_process(commands / "meds_etl_mimic", folder.parent, meds, *options)
        _, second = time_process(commands / "meds_reader_convert", meds, database, "--num_threads", CORES)
    return Cost(first.wall + second.wall, first.cpu + second.cpu, max(first.peak_gb or 0, second.peak_gb or 0))
