"""Making a million cases with 80 outcomes and three horizons, beside loading their records."""

import resource
from collections.abc import Iterator

from attrs import evolve

import ehrflow
from benchmarks.hospitals import simulated
from benchmarks.timing import Row, time_call
from ehrflow.config.questions import question_of
from ehrflow.config.settings import Settings
from ehrflow_core import Context, usable_cores

PATIENTS = 315_000


def measure(scale: float = 1.0) -> Iterator[Row]:
    settings = Settings.of({"at": "visit", "horizon": "30d,1y,2y", "grouping": "category"})
    for patients in (round(PATIENTS * scale / 10), round(PATIENTS * scale)):
        folder = simulated("warehouse", patients, "--no-notes")
        records, loading = time_call(lambda folder=folder: ehrflow.load(folder, source="warehouse", progress=False))
        before = _peak_gb()
        study, ours = time_call(
            lambda records=records: settings.plugin("horizon").design(
                records, question_of(settings), Context(jobs=usable_cores())
            )
        )
        yield Row(
            f"{len(study.cases):,} cases x {len(study.diseases)} columns",
            evolve(ours, peak_gb=_peak_gb() - before),
            f"loading {len(records.events):,} events",
            loading,
            "memory is the rise in the peak",
        )


def _peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
