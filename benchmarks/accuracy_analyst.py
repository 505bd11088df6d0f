"""The samples' analyst.py on another study's pairs: SAMPLE STUDY OUT, all folders."""

import importlib
import sys
from pathlib import Path

import polars as pl

sample, study, out = map(Path, sys.argv[1:])
sys.path.append(str(sample.parents[1]))
analyst = importlib.import_module("analyst")
read = analyst.table


def table(folder: Path, name: str) -> pl.DataFrame | None:
    """The script takes only labs that are numbers."""
    rows: pl.DataFrame | None = read(folder, name)
    if rows is None or name != "labs":
        return rows
    numeric = rows.with_columns(pl.col("value").cast(pl.Float64, strict=False)).drop_nulls("value")
    return numeric if len(numeric) else None


vars(analyst)["table"] = table
pairs = pl.read_parquet(study / "predictions.parquet")
cases = pairs.select("patient_id", "cutoff").unique().sort("patient_id", "cutoff")
features = analyst.features(sample, cases)
scored = []
for part in pairs.join(cases.with_row_index("row"), on=cases.columns).sort("row").partition_by("disease"):
    given = (part[name].fill_null(0).to_numpy() for name in ("label", "weight", "fold"))
    scored.append(part.with_columns(score=analyst.out_of_fold(features[part["row"].to_numpy()], *given)[:, -1]))
pl.concat(scored).drop("row").write_parquet(out / "predictions.parquet")
