"""Deep Patient's study at its own size: 704,587 patients, 41,072 descriptors, `sda`/`rf`, 78 diseases."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.hospitals import ehrflow, simulated
from benchmarks.timing import Cost, Row


def _study(share: float) -> tuple[Cost, str]:
    data = simulated("warehouse", 704_587 * share, "--profile", "deep-patient", "--format", "parquet", "--no-notes")
    sizes = [
        "--split-point.train-patients",
        round(200_000 * share),
        "--split-point.test-patients",
        round(76_214 * share),
    ]
    design = ["--eval", "split-point", "--split-point.date", "2013-12-31", "--top", 78, *sizes]
    with TemporaryDirectory() as scratch:
        cost = ehrflow(
            "run", "--source", "warehouse", "--data", data, "--rep", "sda", "--pred", "rf", *design, "--out", scratch
        )
        results = json.loads(Path(scratch, "results.json").read_text())
    counts = ", ".join(f"{results['data'][name]:,} {name}" for name in ("patients", "events", "codes"))
    return cost, f"{counts}; {results['cohort']['cases']:,} test cases; seconds {results['runs'][0]['seconds']}"


def measure(scale: float = 1.0) -> Iterator[Row]:
    (tenth, _), (whole, described) = _study(scale / 10), _study(scale)
    yield Row("Deep Patient's study", whole, "a tenth of it", tenth, described)
