"""Each command at a small size, the usual size and ten times that, through the command line and the Python API.

A row is the ten-times input beside the usual one, so a ratio above 1/12 means at most twelve times the time.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks.hospitals import ehrflow, simulated
from benchmarks.timing import Cost, Row, time_process

_SIZES = (200, 2000, 20_000)
_LINEAR = ["--rep", "counts", "--pred", "lr"]
_CALLS = {
    "load": "ehrflow.load(data, **source)",
    "run": "ehrflow.run(data, rep='counts', pred='lr', **source)",
    "fit": "ehrflow.fit(data, rep='counts', pred='lr', **source)",
    "predict": "ehrflow.predict(model, data)",
}


def grown(work: str, timed: Callable[[int], Cost], scale: float) -> Row:
    sizes = [round(size * scale) for size in _SIZES]
    small, usual, large = map(timed, sizes)
    growth = (
        f"{large.wall / usual.wall:.1f} times the time, {(large.peak_gb or 0) / (usual.peak_gb or 1):.1f} the memory"
    )
    return Row(
        f"{work}, {sizes[2]:,} patients",
        large,
        f"{sizes[1]:,} patients",
        usual,
        f"{growth}; {sizes[0]:,} patients: {small}",
    )


def _commands(patients: int, scratch: Path) -> dict[str, list[object]]:
    folder, model = simulated("warehouse", patients), scratch / f"model-{patients}"
    data: list[object] = ["--source", "warehouse", "--data", folder]
    out, table = (["--out", scratch / name, "--overwrite"] for name in ("study", "table.parquet"))
    patient = pl.read_csv(folder / "diagnoses.csv", infer_schema=False, n_rows=1)["patient_id"][0]
    return {
        "simulate": ["--layout", "warehouse", "--patients", patients, "--out", scratch / "hospital", "--overwrite"],
        "inspect": data,
        "export": [*data, *table],
        "tag": [folder / "notes.csv", *table],
        "run": [*data, *_LINEAR, *out],
        "compare": [*data, "--pipeline", "counts/lr", "--pipeline", "event2vec/pdps", *out],
        "tune": [*data, "--pred", "pdps", "--search", "pdps.decay=0,5", "--last-admission.folds", 2, *out],
        "fit": [*data, *_LINEAR, "--out", model, "--overwrite"],
        "predict": [model, *data, *table],
        "validate": [model, *data, *out],
        "explain": [model, *data, "--disease", "98"],
        "embed": [model, *data, *table],
        "similar": [model, *data, "--patient", patient],
    }


def measure(scale: float = 1.0) -> Iterator[Row]:
    with TemporaryDirectory() as name:
        scratch = Path(name)

        def command(name: str) -> Row:
            return grown(f"`{name}`", lambda patients: ehrflow(name, *_commands(patients, scratch)[name]), scale)

        def call(name: str) -> Row:
            script = (
                f"import sys, ehrflow; data, model = sys.argv[1:]; source = dict(source='warehouse'); {_CALLS[name]}"
            )

            def timed(patients: int) -> Cost:
                inputs = simulated("warehouse", patients), scratch / f"model-{patients}"
                return time_process(sys.executable, "-c", script, *inputs)[1]

            return grown(f"`ehrflow.{name}()`", timed, scale)

        yield from map(command, _commands(_SIZES[0], scratch))
        yield from map(call, _CALLS)
