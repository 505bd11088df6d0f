"""The `meds` source: the Medical Event Data Standard, 0.3 and 0.4."""

from datetime import timedelta
from functools import partial
from pathlib import Path

import polars as pl
from attrs import evolve, frozen

from ehrflow_core import TIME, Context, DataError, Location, Records, hookimpl, option
from ehrflow_core.assemble import assemble
from ehrflow_core.tables import Tallies
from ehrflow_plugins.sources.calendars import DRAW_TO_RESULT_HOURS, are_shifted
from ehrflow_plugins.sources.meds import folder
from ehrflow_plugins.sources.meds.codes import as_in_mimic, interpret
from ehrflow_plugins.sources.meds.export import ETL_NAME, write_meds
from ehrflow_plugins.sources.meds.shards import Shards, is_event, read_notes
from ehrflow_plugins.sources.meds.splits import read_labels, read_splits, with_splits
from ehrflow_plugins.sources.meds.subjects import (
    encounters_of,
    instants_of,
    patients_of,
    periods_of,
    spans_of,
    static_columns,
)
from ehrflow_plugins.sources.periods import without_derived_periods
from ehrflow_plugins.sources.stays import with_inpatient, with_others

_SUBJECT = {"subject_id": pl.Int64}


@frozen(kw_only=True)
class Meds:
    """A MEDS folder (0.3 or 0.4), with its splits and, if you name them, its labels."""

    labels: Path | None = option(None, "A folder of MEDS labels: one task, or a subfolder for each.", per_run=True)
    diagnosis_prefixes: tuple[str, ...] = option((), "Codes that begin so are diagnoses, besides the usual ones.")
    lab_delay: float | None = option(
        None,
        "Hours from a lab's time until it is known. By default 0, or 6 for MIMIC and OMOP timed at the draw.",
        minimum=0,
        maximum=8760,
    )

    def load(self, location: Location, context: Context) -> Records:
        root, paths = _find_shards(location)
        dataset, tallies = folder.read_dataset(root), Tallies()
        exported = dataset.get("etl_name") == ETL_NAME
        rows = Shards(paths, context, exported=exported)
        meanings = interpret(
            rows.spellings,
            folder.read_descriptions(root),
            exported=exported,
            diagnosis_prefixes=self.diagnosis_prefixes,
        )
        rows.undate((meanings["table"] == "person").fill_null(False) & meanings["role"].is_null())
        facts, extras = rows.facts(meanings)

        subjects = rows.subjects()
        identifiers = folder.read_if_there(root / folder.IDENTIFIERS, {**_SUBJECT, "patient_id": pl.String})
        if identifiers is not None:
            subjects = pl.concat([subjects, identifiers.select("subject_id")]).unique()
        patients = patients_of(subjects, facts, exported=exported)
        if (splits := read_splits(root, paths)) is not None:
            patients = with_splits(patients, splits, tallies)
        labels = None if self.labels is None else read_labels(self.labels, splits)
        stored = folder.read_if_there(root / folder.PERIODS, {**_SUBJECT, "start": TIME, "end": TIME})
        periods = periods_of(facts) if stored is None else stored

        encounters = encounters_of(facts, extras)
        if exported:
            patients, encounters = _as_exported(root, patients, encounters)
        else:
            columns = static_columns(patients["subject_id"], rows.static_facts(meanings))
            patients = with_others(patients, columns.with_columns(patients.select(pl.col("^split_name$"))))
            encounters = None if encounters is None else _with_types(encounters, tallies)
        kept = encounters["others"].struct.fields if encounters is not None and "others" in encounters.columns else []
        tallies.unread("data", "columns", set(extras) - set(kept))
        tallies.unread("files", "not MEDS", folder.other_files(root, paths))
        if encounters is None:
            encounters = _implied_encounters(rows, meanings, exported=exported, labelled=labels is not None)

        sampled = pl.concat(shard["time"].gather_every(101) for shard in rows.shards)
        shifted = are_shifted(str(dataset.get("dataset_name")), sampled)
        from_omop = (meanings["table"] == "measurement").any()
        is_mimic = shifted and not exported
        # meds_etl, unlike MIMIC's own conversion, dates MIMIC's labs when they were stored.
        at_draw = from_omop or (is_mimic and not str(dataset.get("etl_name")).startswith("meds_etl"))
        delay = timedelta(hours=DRAW_TO_RESULT_HOURS * at_draw if self.lab_delay is None else self.lab_delay)
        exact = (is_mimic and not from_omop) or exported or labels is not None

        meanings = as_in_mimic(meanings) if is_mimic else meanings
        has_notes = dataset.get("has_notes") or (meanings["role"] == "note").any()
        kind = pl.col("kind").fill_null("observation")
        records = assemble(
            patients=_by_patient(patients),
            encounters=encounters,
            events=rows.release_events(meanings, delay, tallies, exact=exact, dated_observations=is_mimic),
            spellings=meanings.select(kind, "system", "code", "unit", "answer", "answer_name"),
            names=meanings.select("kind", "system", "code", "name").drop_nulls(),
            notes=partial(read_notes, paths) if has_notes else None,
            periods=None if periods is None else _by_patient(periods),
            labels=labels,
            shared_calendar=bool(dataset.get("shared_calendar", not shifted)),
            synthetic=(root / "SYNTHETIC.txt").is_file(),
            midnight_is_date=not exact,
            tally=tallies,
            context=context,
        )
        records = _with_links(records, root / folder.LINKS) if exported else without_derived_periods(records)
        return records if identifiers is None else _renamed(records, identifiers)

    def export(self, records: Records, folder: Path, context: Context, *, overwrite: bool) -> None:
        write_meds(records, folder, context, overwrite=overwrite)


def _find_shards(location: Location) -> tuple[Path, list[Path]]:
    if not isinstance(location, str) or "://" in location:
        raise DataError("The meds source reads a folder. Pass its path, or use --source warehouse for tables.")
    root = Path(location).expanduser()
    if root.name == "data" and not (root / "data").is_dir():
        root = root.parent
    if not (paths := folder.parquet_files(root / "data")):
        raise DataError(f"{root} has no data/**/*.parquet. Set --data to the folder that holds data/ and metadata/.")
    return root, paths


def _implied_encounters(rows: Shards, meanings: pl.DataFrame, *, exported: bool, labelled: bool) -> pl.DataFrame | None:
    """For data with no admission codes."""
    events = (shard.filter(is_event(meanings).gather(shard["code"]) & (not exported)) for shard in rows.shards)
    if not (exported or labelled) and any(
        shard.get_column("encounter_id", default=pl.Series()).count() for shard in rows.shards
    ):
        return pl.concat(
            (spans_of(shard) for shard in events if "encounter_id" in shard.columns), how="vertical_relaxed"
        )
    rows.shards = [shard.drop("encounter_id", strict=False) for shard in rows.shards]
    # A label's prediction_time is inclusive: a day-long encounter would hide that day's codes.
    return pl.concat(map(instants_of, events)) if exported or labelled else None


def _with_types(encounters: pl.DataFrame, tallies: Tallies) -> pl.DataFrame:
    columns = encounters["others"].struct.unnest()
    return with_others(with_inpatient(encounters.drop("others").with_columns(columns["type"]), tallies), columns)


def _as_exported(
    root: Path, patients: pl.DataFrame, encounters: pl.DataFrame | None
) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """With the columns that an export keeps among its metadata."""
    if (columns := folder.read_if_there(root / folder.SUBJECT_COLUMNS, _SUBJECT, {"others": None})) is not None:
        patients = patients.join(columns, on="subject_id", how="left")
    if encounters is None:
        return patients, None
    encounters, keys = encounters.drop("others"), {**_SUBJECT, "encounter_id": pl.String}
    columns = folder.read_if_there(root / folder.ENCOUNTER_COLUMNS, keys, {"inpatient": pl.Boolean, "others": None})
    if columns is not None:
        encounters = encounters.join(_by_patient(columns), on=["patient_id", "encounter_id"], how="left")
    return patients, encounters


def _by_patient(table: pl.DataFrame) -> pl.DataFrame:
    return table.rename({"subject_id": "patient_id"})


def _with_links(records: Records, path: Path) -> Records:
    if not path.is_file():
        return records
    with folder.reading(path):
        links = pl.read_parquet(path, glob=False)
        codes = records.codes.join(
            links, on=["kind", "system", "code"], how="left", maintain_order="left", validate="1:1"
        )
    return evolve(records, codes=codes)


def _renamed(records: Records, identifiers: pl.DataFrame) -> Records:
    """Give back the identifiers that an export replaced. It numbered them so that the order is the same."""
    original = pl.col("patient_id").replace(identifiers["subject_id"].cast(pl.String), identifiers["patient_id"])
    return evolve(records, patients=records.patients.with_columns(original))


@hookimpl
def ehrflow_sources() -> dict[str, type]:
    return {"meds": Meds}
