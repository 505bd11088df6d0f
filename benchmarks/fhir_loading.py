"""Loading a FHIR bulk export, beside a bare polars read of the same files. Each side is a process of its own."""

import gzip
import os
import re
import sys
from pathlib import Path

from benchmarks.timing import WORK, Row, time_process

COPIES = 29  # of the MIMIC-IV demo's 35,000 resources
SAMPLES = Path(os.environ.get("EHRFLOW_SAMPLES", Path(__file__).parents[2] / "shared" / "data"))
LOAD = """
import os, sys
from ehrflow_core import Context
from ehrflow_plugins.sources.fhir import Fhir
print(len(Fhir().load(sys.argv[1], Context(jobs=os.cpu_count())).events))
"""
BARE = """
import pathlib, sys, polars
print(sum(len(polars.read_ndjson(path)) for path in pathlib.Path(sys.argv[1]).glob("*.ndjson")))
"""


def inputs(copies: int) -> Path:
    """Each copy has identifiers of its own."""
    folder = WORK / f"fhir-loading-{copies}"
    if not (folder / "ready").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for path in (SAMPLES / "mimic-iv-demo-fhir").glob("*.ndjson.gz"):
            pieces = re.split(
                r"(?<=[0-9a-f]{8}-)[0-9a-f]{4}(?=-[0-9a-f]{4}-)", gzip.decompress(path.read_bytes()).decode()
            )
            with (folder / path.stem).open("w") as file:
                file.writelines(f"{copy:04x}".join(pieces) for copy in range(copies))
        (folder / "ready").touch()
    return folder


def measure(scale: float = 1.0) -> list[Row]:
    folder = inputs(max(round(COPIES * scale), 1))
    (events, ours), (resources, peer) = (time_process(sys.executable, "-c", side, folder) for side in (LOAD, BARE))
    work = f"Load {int(resources):,} FHIR resources ({int(events):,} events)"
    return [Row(work, ours, "polars", peer, "linked and sorted")]


if __name__ == "__main__":
    print(*measure(float(sys.argv[1]) if sys.argv[1:] else 1.0), sep="\n")
