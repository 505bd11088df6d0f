"""The `meds` source: the Medical Event Data Standard, 0.3 and 0.4."""

from datetime import timedelta
from functools import partial
from pathlib import Path

import polars as pl
from attrs import evolve, frozen

from ehrflow_core import TIME, Context, DataError, Location, Records, hookimpl, option
from ehrflow_core.assemble import assemble
from ehrflow_core.tables import Tallies
from ehrflow_plugins.sources.calendars import are_shifted
from ehrflow_plugins.sources.meds import folder
from ehrflow_plugins.sources.meds.codes import as_in_mimic
from ehrflow_plugins.sources.meds.export import ETL_NAME, write_meds
from ehrflow_plugins.sources.meds.shards import Shards, read_notes
from ehrflow_plugins.sources.meds.subjects import encounters_of, instants_of, patients_of

# In MIMIC-IV, 19 results in 20 are stored within this many hours of the draw.
_MIMIC_LAB_DELAY = 6.0


@frozen(kw_only=True)
class Meds:
    """A MEDS folder (0.3 or 0.4), with its splits and, if you name them, its labels."""

    labels: Path | None = option(None, "A folder of MEDS labels: one task, or a subfolder for each.")
    diagnosis_prefixes: tuple[str, ...] = option((), "Codes that begin so are diagnoses, besides the usual ones.")
    lab_delay: float | None = option(
        None,
        "Hours from a lab's time until it is known. By default 0, or 6 for MIMIC timed at the draw.",
        minimum=0,
        maximum=8760,
    )

    def load(self, location: Location, context: Context) -> Records:
        root, paths = _find_shards(location)
        dataset = folder.read_dataset(root)
        exported = dataset.get("etl_name") == ETL_NAME
        descriptions = folder.read_descriptions(root)
        rows = Shards(paths, descriptions, context, exported=exported, diagnosis_prefixes=self.diagnosis_prefixes)
        facts = rows.facts()

        subjects = rows.subjects()
        identifiers = folder.read_if_there(root / folder.IDENTIFIERS, {"subject_id": pl.Int64, "patient_id": pl.String})
        if identifiers is not None:
            subjects = pl.concat([subjects, identifiers.select("subject_id")]).unique()
        patients = patients_of(subjects, facts, exported=exported)
        if (splits := folder.read_splits(root)) is not None:
            patients = patients.join(splits, on="subject_id", how="left")
        split_names = set(() if splits is None else splits["split"].unique())
        labels = None if self.labels is None else folder.read_labels(self.labels, split_names)
        periods = folder.read_if_there(root / folder.PERIODS, {"subject_id": pl.Int64, "start": TIME, "end": TIME})

        encounters = encounters_of(facts)
        if encounters is None and (exported or labels is not None):
            # A label's prediction_time is inclusive: a day-long encounter would hide that day's codes.
            encounters = pl.concat(
                instants_of(shard.filter(rows.is_event(shard) & (not exported))) for shard in rows.shards
            )
        sampled = pl.concat(shard["time"].gather_every(101) for shard in rows.shards)
        shifted = are_shifted(str(dataset.get("dataset_name")), sampled)
        is_mimic = shifted and not exported
        # meds_etl, unlike MIMIC's own conversion, dates a lab when it was stored.
        timed_at_draw = is_mimic and not str(dataset.get("etl_name")).startswith("meds_etl")
        delay = _MIMIC_LAB_DELAY * timed_at_draw if self.lab_delay is None else self.lab_delay

        meanings = as_in_mimic(rows.meanings) if is_mimic else rows.meanings
        tallies = Tallies()
        has_notes = dataset.get("has_notes") or (meanings["role"] == "note").any()
        records = assemble(
            patients=_by_patient(patients),
            encounters=encounters,
            events=rows.release_events(timedelta(hours=delay), tallies, dated_observations=is_mimic),
            spellings=meanings.select(pl.col("kind").fill_null("observation"), "system", "code"),
            names=meanings.drop_nulls(["kind", "description"]).rename({"description": "name"}),
            notes=partial(read_notes, paths) if has_notes else None,
            periods=None if periods is None else _by_patient(periods),
            labels=None if labels is None else _by_patient(labels),
            shared_calendar=bool(dataset.get("shared_calendar", not shifted)),
            synthetic=(root / "SYNTHETIC.txt").is_file(),
            midnight_is_date=not (is_mimic or exported or labels is not None),
            tally=tallies,
            context=context,
        )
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


def _by_patient(table: pl.DataFrame) -> pl.DataFrame:
    return table.rename({"subject_id": "patient_id"})


def _renamed(records: Records, identifiers: pl.DataFrame) -> Records:
    """Give back the identifiers that an export replaced. It numbered them so that the order is the same."""
    original = pl.col("patient_id").replace(identifiers["subject_id"].cast(pl.String), identifiers["patient_id"])
    return evolve(records, patients=records.patients.with_columns(original))


@hookimpl
def ehrflow_sources() -> dict[str, type]:
    return {"meds": Meds}
