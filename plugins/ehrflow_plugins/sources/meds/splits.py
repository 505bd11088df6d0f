"""A data set's own split. MEDS names three, allows any others, and many data sets say train, val and test."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from ehrflow_core.questions import read_meds_labels
from ehrflow_core.tables import Tallies
from ehrflow_plugins.sources.meds import folder

_MEANINGS = {
    "held_out": r"(held|hold) ?out|\btest(ing)?\b",
    "tuning": r"\b(tun(e|ing)|val|valid|validate|validation|dev)\b",
    "train": r"^train(ing)?( set)?$",
}
_WORDS = pl.col("split").str.to_lowercase().str.replace_all(r"[\W_]+", " ").str.strip_chars()
_MEANING = pl.coalesce(pl.when(_WORDS.str.contains(words)).then(pl.lit(name)) for name, words in _MEANINGS.items())


def read_splits(root: Path, paths: Sequence[Path]) -> pl.DataFrame | None:
    """subject_id and split, as listed; or else by the folders that the shards lie in."""
    if (
        listed := folder.read_if_there(folder.splits_file(root), {"subject_id": pl.Int64, "split": pl.String})
    ) is not None:
        return listed.unique()
    names = pl.Series("split", [path.relative_to(root / "data").parts[0] for path in paths])
    if not {"train", "held_out"} <= set(names.to_frame().select(_MEANING).to_series()):
        return None
    return pl.concat(
        folder.read(path, {"subject_id": pl.Int64}, {}).unique().with_columns(split=pl.lit(name))
        for path, name in zip(paths, names, strict=True)
    ).unique()


def with_splits(patients: pl.DataFrame, splits: pl.DataFrame, tallies: Tallies) -> pl.DataFrame:
    """Add `split` as train, tuning or held_out, and `split_name` as given if any differs. Only train trains."""
    patients = patients.join(splits, on="subject_id", how="left").with_columns(split_name="split", split=_MEANING)
    if (patients["split"] == "train").any():
        tallies.count(patients, pl.col("split").is_null(), "patients", "adjusted", "in no known split: kept for tuning")
        patients = patients.with_columns(pl.col("split").fill_null("tuning"))
    return patients.drop("split_name") if patients["split"].equals(patients["split_name"]) else patients


def read_labels(path: Path, splits: pl.DataFrame | None) -> pl.DataFrame:
    """A subfolder that is named after one of the data set's own splits is no task."""
    labels = read_meds_labels(path, "--meds.labels")
    names = set(() if splits is None else splits["split"].unique())
    parts = {task: task.rpartition("/") for task in labels["task"].unique()}
    tasks = {task: above or path.resolve().stem for task, (above, _, last) in parts.items() if last in names}
    return labels.with_columns(pl.col("task").replace(tasks))
