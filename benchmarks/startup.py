"""How long the commands that do no work take, beside importing torch."""

import sys

from benchmarks.hospitals import ehrflow
from benchmarks.timing import Row, time_process

_RUNS = 7


def measure(scale: float = 1.0) -> list[Row]:
    rows = []
    for command in ("--help", "plugins"):
        pairs = [(ehrflow(command), time_process(sys.executable, "-c", "import torch")[1]) for _ in range(_RUNS)]
        ours, peer = sorted(pairs, key=lambda pair: pair[0].wall / pair[1].wall)[_RUNS // 2]
        rows.append(Row(f"`ehrflow {command}`", ours, "`import torch`", peer, f"the median of {_RUNS} pairs"))
    return rows
