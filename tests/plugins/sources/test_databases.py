import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import traceback
import zipfile
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import quote

import duckdb
import polars as pl
import pytest
from adbc_driver_postgresql import dbapi
from polars.testing import assert_frame_equal

from ehrflow_core import Context, DataError, OptionError
from ehrflow_core.tables import Identifier, Number, Text, Time, open_tables
from ehrflow_plugins.sources.mimic import Mimic
from ehrflow_plugins.sources.omop import Omop
from ehrflow_plugins.sources.warehouse import Warehouse
from tests.conftest import unavailable

PASSWORD = "hunter@2/secret"
OMOP_TABLES = ["person", "visit_occurrence", "condition_occurrence", "measurement", "death", "concept"]
ODD_TABLE = """
    CREATE TABLE "odd ""name""; --" ("The ""ID"";" NUMERIC(20), code CHAR(6), value NUMERIC(5, 2), "end" TIMESTAMP);
    INSERT INTO "odd ""name""; --" VALUES (9007199254740993, '0389', 1.25, '2020-01-02 03:04:05')"""


@pytest.fixture(scope="module")
def postgres():
    """The URL of a server of our own on loopback."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if programs is None:
        unavailable("PostgreSQL is not installed; on Debian, run: apt-get install postgresql")
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.

    def run(program, *arguments):
        subprocess.run([programs.with_name(program), *arguments], check=True, user=user, cwd=home, timeout=120)

    with tempfile.TemporaryDirectory() as home:
        Path(home, "password").write_text(PASSWORD)
        if user:
            for path in (home, Path(home, "password")):
                shutil.chown(path, user)
        run("initdb", "-D", "data", "-U", "reader", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "-N")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        settings = f"-p {port} -h 127.0.0.1 -k {home} -c fsync=off"
        run("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", settings)
        try:
            yield f"postgresql://reader:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-w", "-D", "data", "-m", "immediate")


def execute(url, script):
    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.executescript(script)


@pytest.fixture(scope="module")
def demo(samples):
    folder = samples / "mimic-iv-demo"
    tables = {}
    for path in (folder / "hosp").glob("*.csv.gz"):
        table = pl.read_csv(path, infer_schema=False)
        tables[path.name.removesuffix(".csv.gz")] = table.with_columns(
            pl.col("^(subject_id|hadm_id|itemid|icd_version|anchor_age|anchor_year)$").cast(pl.Int32),
            pl.col("^.*time$").str.to_datetime("%F %T"),
            pl.col("^(dod|chartdate)$").str.to_date("%F"),
            pl.col("^valuenum$").cast(pl.Float64),
        )
    return tables, Mimic().load(str(folder), Context())


def assert_same(records, expected):
    for table in ("patients", "encounters", "events", "codes"):
        assert_frame_equal(getattr(records, table), getattr(expected, table))
    assert [row for row in records.tally if row.table != "tables"] == [r for r in expected.tally if r.table != "tables"]


def assert_reads_odd_table(location, **options):
    table = open_tables(location, Context(), source="s", **options).require('odd "name"; --')
    columns = {"id": Identifier("the id"), "code": Text("code"), "value": Number("value"), "end": Time("end")}
    assert table.read(columns).rows() == [("9007199254740993", "0389", 1.25, datetime(2020, 1, 2, 3, 4, 5))]


def test_mimic_in_postgresql_equals_its_files(postgres, demo):
    tables, expected = demo
    execute(postgres, "CREATE SCHEMA hosp; CREATE SCHEMA other; CREATE TABLE other.patients (patient_id text)")
    with dbapi.connect(postgres, autocommit=True) as connection, connection.cursor() as cursor:
        for name, table in tables.items():
            cursor.adbc_ingest(name, table.to_arrow(), db_schema_name="hosp")
    assert_same(Mimic(schema="hosp").load(postgres, Context(jobs=2)), expected)
    with pytest.raises(OptionError, match=r"hosp.patients and other.patients.*--mimic.schema"):
        Mimic().load(postgres, Context())
    with pytest.raises(OptionError, match="no schema 'absent'"):
        Mimic(schema="absent").load(postgres, Context())


def ingest(url, schema, tables):
    execute(url, f"CREATE SCHEMA {schema}")
    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        for name, table in tables.items():
            cursor.adbc_ingest(name, table.to_arrow(), db_schema_name=schema)


def test_omop_in_postgresql_equals_its_files(postgres, samples, tmp_path):
    """With the types of OHDSI's own DDL, and the vocabulary in a schema of its own."""
    tables = {}
    with zipfile.ZipFile(samples / "omop-synthea27nj/Synthea27Nj_5.4.zip") as archive:
        for name in OMOP_TABLES:
            path = archive.extract(f"{name.upper()}.csv", tmp_path)
            tables[name] = pl.read_csv(path, infer_schema=False).with_columns(
                pl.col("^.*(concept|person|occurrence|site)_id$", "^.*_of_birth$").cast(pl.Int32),
                pl.col("^.*_date$").str.head(10).str.to_date("%F"),
                pl.col("^.*_datetime$").str.to_datetime("%F %T"),
            )
    ingest(postgres, "vocabulary", {"concept": tables.pop("concept")})
    ingest(postgres, "cdm", tables)
    execute(postgres, "ALTER TABLE cdm.measurement ALTER value_as_number TYPE NUMERIC USING value_as_number::NUMERIC")
    records, expected = Omop(schema="cdm,vocabulary").load(postgres, Context()), Omop().load(str(tmp_path), Context())
    assert records.events["value"].count() > 5000
    assert_same(records, expected)


def test_warehouse_in_postgresql_with_its_own_types(postgres):
    execute(
        postgres,
        """CREATE SCHEMA ward; CREATE TYPE ward.sex AS ENUM ('F', 'M');
        CREATE TABLE ward."Patients" (patient_id uuid, birth_date date, sex ward.sex, insured boolean);
        INSERT INTO ward."Patients" VALUES ('00000000-0000-0000-0000-000000000001', '1950-01-02', 'F', true);
        CREATE VIEW ward.encounters AS SELECT patient_id, 7::NUMERIC(10) AS encounter_id, 'inpatient' AS type,
            '2020-01-01 08:00Z'::timestamptz AS start, '2020-01-05 18:00Z'::timestamptz AS "end" FROM ward."Patients";
        CREATE TABLE ward.diagnoses AS SELECT patient_id, 7::bigint AS encounter_id, '2020-01-01'::date AS date,
            '038.9'::char(8) AS code FROM ward."Patients";
        CREATE TABLE ward.labs AS SELECT patient_id, '2020-01-05 16:00-05'::timestamptz AS date, 'K' AS code,
            4.200::NUMERIC(6, 3) AS value, true AS flag FROM ward."Patients" """,
    )
    records = Warehouse(schema="ward").load(postgres, Context())
    ((discharge, inpatient),) = records.encounters.select("end", "inpatient").rows()
    assert records.readable().select("code", "known_at", "value", "abnormal").rows() == [
        ("0389", discharge, None, False),
        ("K", discharge + timedelta(hours=3), pytest.approx(4.2), True),
    ]
    assert (inpatient, records.patients["sex"][0], records.patient_columns["insured"][0]) == (True, "female", "true")


def test_postgresql_quotes_names_and_cannot_write(postgres):
    execute(
        postgres,
        f"""{ODD_TABLE}; CREATE SEQUENCE counter; CREATE VIEW writes AS SELECT nextval('counter') AS id""",
    )
    assert_reads_odd_table(postgres)
    with pytest.raises(DataError, match="read-only"):
        open_tables(postgres, Context(), source="s").require("writes").read({"id": Identifier("id")})


@pytest.mark.parametrize(
    "spoil",
    [
        lambda url: url.replace("hunter", "hunters"),
        lambda url: url.replace("%40", "@"),
        lambda url: url.replace("%2F", "%zz"),
        lambda url: url + "_absent",
        lambda url: url + "?nonsense",
        lambda url: url.replace("postgresql", "mysql"),
        lambda url: url,
    ],
)
def test_the_password_reaches_no_message(postgres, spoil):
    with pytest.raises(DataError) as caught:
        Warehouse().load(spoil(postgres).replace("/postgres", "/template1"), Context())
    shown = "".join(traceback.format_exception(caught.value))
    assert "reader@127.0.0.1" in shown
    assert "hunter" not in shown
    assert "secret" not in shown.replace("secrets.py", "")


def test_mimic_in_duckdb_equals_its_files(tmp_path, demo):
    tables, expected = demo
    with duckdb.connect(path := tmp_path / "mimic.db") as database:
        for name, table in tables.items():
            database.from_arrow(table.to_arrow()).create(name.upper())
        database.execute(ODD_TABLE)
    before = path.read_bytes()
    assert_same(Mimic().load(str(path), Context(jobs=2)), expected)
    assert_reads_odd_table(path)
    assert path.read_bytes() == before


def test_sqlite_with_cells_of_mixed_types(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "my #1 extract?.db")) as database:
        database.executescript(
            f"""{ODD_TABLE};
            CREATE TABLE Patients (patient_id, death_date); INSERT INTO Patients VALUES (1, NULL), ('b', NULL);
            CREATE TABLE diagnoses (patient_id, date, code);
            INSERT INTO diagnoses VALUES ('1', '2020-01-02', 4280), ('b', '2020-01-02', 'V1011')"""
        )
    assert Warehouse().load(str(path), Context()).readable().select("patient_id", "code").rows() == [
        ("1", "4280"),
        ("b", "V1011"),
    ]
    assert_reads_odd_table(path)
