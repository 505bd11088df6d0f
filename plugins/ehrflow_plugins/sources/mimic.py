"""The `mimic` source: MIMIC-III and MIMIC-IV, told apart by their columns."""

from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from itertools import chain
from pathlib import Path

import polars as pl
from attrs import frozen

from ehrflow_core import Context, Location, Records, Tally, end_of_day, hookimpl, option
from ehrflow_core.assemble import assemble
from ehrflow_core.tables import Category, Integer, Measurement, Note, Reading, Table, Tables, Text, Time, open_tables
from ehrflow_plugins.sources.lost_zeros import with_zeros_checked

_IDS = {"patient_id": Integer("subject_id"), "encounter_id": Integer("hadm_id")}
_LAB_SYSTEM = "ITEMID"
_ADMISSION_COLUMNS = (
    "admission_type",
    "admission_location",
    "discharge_location",
    "insurance",
    "language",
    "marital_status",
    "religion",
)
_ADVICE = "--source mimic reads MIMIC-III or MIMIC-IV as PhysioNet ships them; for other tables use --source warehouse."


@frozen(kw_only=True)
class Mimic:
    """MIMIC-III or MIMIC-IV: diagnoses, procedures, prescriptions, labs, notes and demographics."""

    schema: str | None = option(None, "The database schema to read; or several, separated by commas.", per_run=True)
    notes: Path | None = option(None, "The folder of MIMIC-IV-Note, if it is not inside --data.", per_run=True)
    lab_delay: float = option(2.0, "Hours until a lab's result is known, in MIMIC-III, which omits it.", minimum=0)
    subset: bool = option(
        False, "The patients table lists only some patients, and the others' rows are left out.", per_run=True
    )

    def load(self, location: Location, context: Context) -> Records:
        tables = open_tables(location, context, source="mimic", schema=self.schema)
        patients, admissions, diagnoses = (
            tables.require(name, advice=_ADVICE) for name in ("patients", "admissions", "diagnoses_icd")
        )
        iv = patients.has("anchor_age", "anchor_year")
        stays = _admissions(admissions)
        events = [_bills(diagnoses, iv, "diagnosis")]
        if table := tables.find("procedures_icd"):
            events.append(_procedures(table, iv, stays))
        if table := tables.find("prescriptions"):
            events.append(_prescriptions(table, iv))
        if table := tables.find("labevents"):
            events.append(_labs(table.named("labs"), iv, timedelta(hours=self.lab_delay)))
        notes = self._note_tables(tables, iv)
        return assemble(
            patients=_patients(patients, iv, stays),
            encounters=stays,
            events=chain.from_iterable(events),
            names=_names(tables, iv),
            notes=partial(_notes_iv if iv else _notes_iii, notes) if notes else None,
            shared_calendar=False,
            synthetic=tables.synthetic,
            midnight_is_date=False,
            subset=self.subset,
            tally=tables.tallies,
            context=context,
        )

    def simulate(self, folder: Path, context: Context) -> None:
        from ehrflow_plugins.simulator import DEMO_PATIENTS, write_hospital

        write_hospital(folder, layout="mimic", patients=DEMO_PATIENTS, context=context)

    def _note_tables(self, tables: Tables, iv: bool) -> list[Table]:
        names = ("discharge", "radiology") if iv else ("noteevents",)
        if self.notes is not None:
            tables = open_tables(self.notes, tables.context, source="mimic")
            tables.require(*names, advice="Check --mimic.notes.")
        return [table for name in names if (table := tables.find(name))]


def _admissions(table: Table) -> pl.DataFrame:
    return table.read(
        {
            **_IDS,
            "start": Time("admittime"),
            "end": Time("dischtime"),
            "deathtime": Time("deathtime", optional=True),
            "race": Text("race", "ethnicity", optional=True),
        },
        others=_ADMISSION_COLUMNS,
    ).with_columns(inpatient=True)


def _patients(table: Table, iv: bool, stays: pl.DataFrame) -> pl.DataFrame:
    age = {"age": Integer("anchor_age"), "year": Integer("anchor_year")} if iv else {"birth": Time("dob")}
    columns = {"patient_id": _IDS["patient_id"], "sex": Text("gender"), "dod": Time("dod", optional=True), **age}
    patients = table.read(columns, others=["anchor_year_group"])
    if iv:
        patients = patients.with_columns(birth=pl.date(pl.col("year") - pl.col("age"), 1, 1))
    # A later admission's race would come from the future.
    in_hospital = (
        stays.sort("start", "encounter_id", "race", nulls_last=True)
        .group_by("patient_id")
        .agg(pl.col("race").first(), pl.col("deathtime").min())
    )
    patients = patients.join(in_hospital, on="patient_id", how="left")
    return patients.with_columns(death=pl.coalesce("deathtime", end_of_day(pl.col("dod"))))


class _Untidied(Text):
    """For a column that is seldom needed."""

    hint = "string"

    def parse(self, cells: pl.Series, reading: Reading) -> pl.Series:
        return cells if cells.dtype == pl.String else super().parse(cells, reading)


def _constant(text: str) -> pl.Expr:
    """A byte for each row, where text takes sixteen."""
    return pl.lit(text, pl.Enum([text]))


def _icd_batches(table: Table, iv: bool, kind: str, **others: Integer | Time | Text) -> Iterator[pl.DataFrame]:
    code = {"code": Text("icd_code"), "system": Text("icd_version")} if iv else {"code": Text("icd9_code")}
    constants = {"kind": pl.lit(kind)} if iv else {"kind": pl.lit(kind), "system": pl.lit("9")}
    for batch in table.batches({**others, **code}):
        yield batch.with_columns(**constants)


def _bills(table: Table, iv: bool, kind: str, **others: Time) -> Iterator[pl.DataFrame]:
    batches = _icd_batches(table, iv, kind, **_IDS, **others)
    numeric = table.holds_numbers("icd_code" if iv else "icd9_code")
    remedy = "Use the file as PhysioNet ships it, or load the column as text."
    return with_zeros_checked(batches, kind, table.label, remedy, numeric=numeric)


def _procedures(table: Table, iv: bool, stays: pl.DataFrame) -> Iterator[pl.DataFrame]:
    discharges = stays.group_by("encounter_id").agg(pl.col("end").max())
    for batch in _bills(table, iv, "procedure", time=Time("chartdate", optional=True)):
        # On the day of discharge it is known at discharge, like the rest of the bill.
        in_stay = (pl.col("time") <= pl.col("end")).fill_null(False)
        batch = batch.join(discharges, on="encounter_id", how="left")
        yield batch.with_columns(known_at=pl.when(~in_stay).then(end_of_day(pl.col("time"))))


def _prescriptions(table: Table, iv: bool) -> Iterator[pl.DataFrame]:
    start = Time("starttime" if iv else "startdate")
    for batch in table.batches(
        {**_IDS, "time": start, "code": Category("drug"), "ndc": _Untidied("ndc", optional=True)}
    ):
        system, code = _constant("DRUG"), pl.col("code")
        if batch["code"].has_nulls():
            ndc = pl.col("ndc").cast(pl.String).str.strip_chars().str.zfill(11).replace("0" * 11, None)
            system, code = (
                pl.when(code.is_null()).then(pl.lit("NDC")).otherwise(pl.lit("DRUG")),
                code.cast(pl.String).fill_null(ndc),
            )
        batch = batch.with_columns(code, kind=_constant("medication"), system=system)
        yield batch if iv else batch.with_columns(known_at=end_of_day(pl.col("time")))


def _labs(table: Table, iv: bool, delay: timedelta) -> Iterator[pl.DataFrame]:
    columns = {
        **_IDS,
        "encounter_id": Integer("hadm_id", optional=True),
        "code": Integer("itemid"),
        "time": Time("charttime"),
        "value": Measurement("valuenum", optional=True),
        "unit": Category("valueuom", optional=True),
        "flag": Category("flag", optional=True),
    }
    for batch in table.batches({**columns, "known_at": Time("storetime")} if iv else columns):
        flags = batch["flag"].unique()
        abnormal = pl.col("flag").is_in(flags.filter(flags.cast(pl.String).str.to_lowercase() == "abnormal").implode())
        batch = batch.with_columns(kind=_constant("lab"), system=_constant(_LAB_SYSTEM), abnormal=abnormal)
        yield batch if iv else batch.with_columns(known_at=pl.col("time") + delay)


def _names(tables: Tables, iv: bool) -> Iterator[pl.DataFrame]:
    for name, kind in (("d_icd_diagnoses", "diagnosis"), ("d_icd_procedures", "procedure")):
        if table := tables.find(name):
            yield from _icd_batches(table, iv, kind, name=Text("long_title"))
    if table := tables.find("d_labitems"):
        items = table.read({"code": Integer("itemid"), "label": Text("label"), "fluid": Text("fluid", optional=True)})
        fluid = pl.col("fluid").str.to_lowercase()
        label = pl.when(fluid != "blood").then(pl.format("{} ({})", "label", fluid)).otherwise("label")
        yield items.select("code", kind=pl.lit("lab"), system=pl.lit(_LAB_SYSTEM), name=label)


_NOTE = {**_IDS, "charttime": Time("charttime"), "storetime": Time("storetime"), "text": Note("text")}


def _notes_iii(tables: list[Table]) -> Iterator[pl.DataFrame | Tally]:
    columns = {**_NOTE, "day": Time("chartdate"), "category": Text("category"), "error": Integer("iserror")}
    for batch in chain.from_iterable(table.batches(columns) for table in tables):
        notes = batch.remove(pl.col("error") == 1)
        if len(notes) < len(batch):
            yield Tally("notes", "left out", "marked as an error", len(batch) - len(notes))
        yield notes.with_columns(
            time=pl.coalesce("charttime", "day"),
            known_at=pl.max_horizontal("charttime", "storetime").fill_null(end_of_day(pl.col("day"))),
            summary=pl.col("category").str.contains("(?i)discharge"),
        )


def _notes_iv(tables: list[Table]) -> Iterator[pl.DataFrame]:
    for table in tables:
        summary = table.name == "discharge"
        # A summary's charttime is a bare date, and without an admission nothing else holds it back.
        loose = pl.when(summary, pl.col("encounter_id").is_null()).then(end_of_day(pl.col("charttime")))
        for batch in table.batches(_NOTE):
            yield batch.with_columns(time="charttime", known_at=pl.coalesce("storetime", loose), summary=summary)


@hookimpl
def ehrflow_sources() -> dict[str, type]:
    return {"mimic": Mimic}
