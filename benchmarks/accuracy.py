"""The tables of docs/accuracy.md: pipelines and an analyst's script on the four real samples, on the same pairs.

    python -m benchmarks.accuracy                                      # everything, for hours
    python -m benchmarks.accuracy icu-2012 nafld --models timeline/multitask analyst

The samples are in EHRFLOW_SAMPLES, and the script, analyst.py, is beside that folder.
"""

import argparse
import os
import sys
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.hospitals import ehrflow
from benchmarks.timing import WORK, Cost, time_process
from ehrflow_core import Context, Floats
from ehrflow_core.metrics.ranking import Bootstrap, CrossValidated, interval, mean_defined

SAMPLES = Path(os.environ.get("EHRFLOW_SAMPLES", Path(__file__).parents[2] / "shared" / "data"))
QUESTIONS = {
    "icu-2012": f"--cases {SAMPLES}/icu-2012/cases.csv.gz",
    "nafld": "--at 2000-01-01 --horizon 1825d --outcome death --outcome hf=dx:I50 --outcome diabetes=dx:E11",
    "diabetes-130": "--eval last-admission --grouping category",
    "meps-outpatients": "--at yearly --horizon 1y --grouping category",
}
MODELS = ("timeline/multitask", "analyst", "counts/lr", "sda/rf", "event2vec/pdps", "demographics/lr")
_CASE = ["patient_id", "cutoff"]


def predictions_of(sample: str, model: str, first: str) -> tuple[pl.DataFrame, Cost]:
    """The analyst is handed the cases, labels, weights and folds of the `first` model."""
    out, pairs = (WORK / "accuracy" / sample / name.replace("/", "-") for name in (model, first))
    if model == "analyst":
        out.mkdir(parents=True, exist_ok=True)
        script = Path(__file__).with_name("accuracy_analyst.py")
        _, cost = time_process(sys.executable, script, SAMPLES / sample, pairs, out)
    else:
        rep, pred = model.split("/")
        data = "--source", "warehouse", "--data", SAMPLES / sample, *QUESTIONS[sample].split()
        cost = ehrflow("run", *data, "--rep", rep, "--pred", pred, "--out", out, "--overwrite")
    return pl.read_parquet(out / "predictions.parquet"), cost


def measured(pairs: pl.DataFrame) -> tuple[Floats, Floats, float]:
    """Mean AUC and average precision, the same in each resample of patients, and expected over observed."""
    cases = pairs.select(*_CASE, "fold").unique().sort(_CASE).with_row_index("row")
    pairs = pairs.join(cases.drop("fold"), on=_CASE).fill_null(0).with_columns(column=pl.col("disease").rank("dense"))
    risks, labels, weights = matrices = np.zeros((3, len(cases), pairs["disease"].n_unique()), np.float32)
    matrices[:, pairs["row"], pairs["column"] - 1] = pairs.select("score", "label", "weight").to_numpy().T
    ranked = CrossValidated.of(risks, labels > 0, weights, cases["fold"].to_numpy())

    def means(drawn: Floats | None = None) -> Floats:
        return np.stack([mean_defined(metric) for metric in ranked.measure(drawn)[:2]])

    resampled = Bootstrap(cases["patient_id"].rank("dense").to_numpy(), 500, Context()).measure(means)
    return means()[:, 0], resampled, float(risks.sum() / (labels * weights).sum())


def _with_interval(value: float, resampled: Floats, sign: str = "") -> str:
    low, high = interval(resampled) or (np.nan, np.nan)
    return f"{value:{sign}.3f} ({low:{sign}.3f} to {high:{sign}.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("samples", nargs="*", metavar="SAMPLE", help=f"Any of: {', '.join(QUESTIONS)}.")
    parser.add_argument("--models", nargs="+", default=MODELS, help="The first must be a pipeline.")
    arguments = parser.parse_args()
    for sample in arguments.samples or QUESTIONS:
        print(f"\n## {sample}\n")
        print(
            "| Model | Mean AUC (95%) | Difference from the first | Average precision | Expected / observed | Seconds |"
        )
        print("|---|---|---|---|---|---|")
        reference = None
        for model in arguments.models:
            pairs, cost = predictions_of(sample, model, arguments.models[0])
            (auc, precision), (aucs, _), ratio = measured(pairs)
            difference = _with_interval(auc - reference[0], aucs - reference[1], "+") if reference else ""
            reference = reference or (auc, aucs)
            cells = f"`{model}`", _with_interval(auc, aucs), difference, f"{precision:.4f}", f"{ratio:.2f}", cost
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
