"""The figures of docs/pretraining.md: what a small study gains from a model pretrained on 88% of a sample.

    python -m benchmarks.pretraining studies meps-outpatients      # cross-validated in the reserved 12%
    python -m benchmarks.pretraining curves                        # AUC against labelled patients, with a plot
    python -m benchmarks.pretraining transfer                      # pretrained on the other sample
    python -m benchmarks.pretraining cost                          # beside one default study; then 700,000 patients

The samples are in EHRFLOW_SAMPLES. Pretrained models are kept in EHRFLOW_BENCH; delete them after a change.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import ehrflow
from benchmarks import hospitals
from benchmarks.timing import WORK
from ehrflow_plugins.pretrained import Pretrained

SAMPLES = Path(os.environ.get("EHRFLOW_SAMPLES", Path(__file__).parents[2] / "shared" / "data"))
DESIGNS: dict[str, dict[str, Any]] = {
    "meps-outpatients": {"at": "2014-06-30", "horizon": "182d"},
    "diabetes-130": {"eval": "last-admission"},
}
# Pretraining forecasts neither procedures nor lab results.
NOT_GIVEN = {
    "meps-outpatients": ["proc:MRI", "proc:EKG", "proc:SONOGRAM", "proc:SURGPROC"],
    "diabetes-130": ["lab:A1Cresult"],
}
_RESERVE = 0.12
_REUSE, _ALONE = "timeline+pretrained/multitask", ("timeline/multitask", "counts/lr")
_QUIET: dict[str, Any] = {"progress": False}


def questions(sample: str) -> dict[str, dict[str, Any]]:
    return {
        "20 new diagnoses": DESIGNS[sample] | {"top": 20, "grouping": "category"},
        "not given to pretraining": DESIGNS[sample] | {"outcome": NOT_GIVEN[sample]},
    }


def pretrained(sample: str, rep: str | None = None) -> Path:
    out = WORK / "pretraining" / f"{sample}-{rep or 'network'}"
    if not (out / "card.md").exists():
        ehrflow.pretrain(SAMPLES / sample, source="warehouse", out=out, reserve=_RESERVE, rep=rep, resume=True)
    return out


def reserved(sample: str, start: float = 0, stop: float = 1) -> ehrflow.Records:
    """A part of the reserved patients, who are in a fixed random order."""
    tables = {
        path.name.split(".")[0]: pl.read_csv(path, infer_schema=False) for path in (SAMPLES / sample).glob("*.csv.gz")
    }
    everyone = tables["patients"]["patient_id"]
    chosen = everyone.filter(Pretrained(model=pretrained(sample)).pretraining.reserves(everyone))
    chosen = chosen[
        np.random.default_rng(0).permutation(len(chosen))[int(start * len(chosen)) : int(stop * len(chosen))]
    ]
    part = {name: table.filter(pl.col("patient_id").is_in(chosen.implode())) for name, table in tables.items()}
    return ehrflow.load(part, **_QUIET)


def compare(sample: str, title: str, question: dict[str, Any], model: Path, **options: bool) -> None:
    reuse = {"model": model, **options}
    result = ehrflow.compare(reserved(sample), [_REUSE, *_ALONE], pretrained=reuse, explain=False, **question, **_QUIET)
    aucs = ", ".join(f"{run.name} {run.results.macro.auc:.3f}" for run in result.runs)
    print(f"{sample}, {title}, {len(result.study.scored):,} cases: {aucs}", flush=True)


def studies(sample: str) -> None:
    for title, question in questions(sample).items():
        compare(sample, title, question, pretrained(sample))


def transfer(sample: str) -> None:
    (other,) = DESIGNS.keys() - {sample}
    question = questions(sample)["20 new diagnoses"]
    compare(sample, f"pretrained on {other}", question, pretrained(other), other_patients=True)


def curves(sample: str) -> None:
    """Fitted on ever more of one half of the reserved patients, and tested on the other half."""
    from matplotlib.figure import Figure

    models: dict[str, dict[str, Any]] = {name: {"pipelines": name} for name in _ALONE}
    for rep in (None, "sda", "event2vec"):
        models[f"pretrained {rep or 'network'}"] = {"pretrained": {"model": pretrained(sample, rep)}}
    tested, parts = reserved(sample, 0.5), [reserved(sample, 0, share) for share in (1 / 16, 1 / 8, 1 / 4, 1 / 2)]
    sizes, figure = [len(part.patients) for part in parts], Figure(figsize=(10, 4), layout="constrained")
    for plot, (title, question) in zip(figure.subplots(1, 2), questions(sample).items(), strict=True):
        if question.pop("top", None):
            common = ehrflow.fit(parts[-1], rep="demographics", pred="lr", top=20, **question, **_QUIET)
            question["targets"] = common.diseases["disease"].to_list()
        for name, choice in models.items():
            fitted = (ehrflow.fit(part, **choice, **question, **_QUIET) for part in parts)
            aucs = [model.validate(tested, explain=False, **_QUIET).best.results.macro.auc for model in fitted]
            print(f"{sample}, {title}, {name}:", *map("{:,}: {:.3f};".format, sizes, aucs, strict=True), flush=True)
            plot.semilogx(sizes, aucs, marker="o", label=name)
        plot.set(title=f"{sample}: {title}", xlabel="Patients in the study", ylabel="Mean AUC")
        plot.set_xticks(sizes, map("{:,}".format, sizes))
        plot.minorticks_off()
    plot.legend()
    figure.savefig(path := WORK / "pretraining" / f"{sample}.png", dpi=90)
    print(f"Wrote {path}.")


def cost(patients: int) -> None:
    data, out = ("--source", "warehouse", "--data"), ("--out", WORK / "pretraining" / "timed", "--overwrite")
    meps = (*data, SAMPLES / "meps-outpatients")
    print("pretrain on meps-outpatients:", hospitals.ehrflow("pretrain", *meps, *out), flush=True)
    print("a default study of it:", hospitals.ehrflow("run", *meps), flush=True)
    print(
        f"pretrain on {patients:,} patients:",
        hospitals.ehrflow("pretrain", *data, hospitals.simulated("warehouse", patients), *out),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["studies", "curves", "transfer", "cost"])
    parser.add_argument("samples", nargs="*", metavar="SAMPLE", help=f"Any of: {', '.join(DESIGNS)}.")
    parser.add_argument("--patients", type=int, default=700_000, help="In the simulated hospital.")
    arguments = parser.parse_args()
    if arguments.part == "cost":
        cost(arguments.patients)
        return
    for sample in arguments.samples or DESIGNS:
        {"studies": studies, "curves": curves, "transfer": transfer}[arguments.part](sample)


if __name__ == "__main__":
    main()
