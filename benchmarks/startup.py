"""How long the commands that do no work take, beside importing torch."""

import compileall
import sys
from importlib import import_module

from benchmarks.hospitals import ehrflow
from benchmarks.timing import Row, time_process

_RUNS = 7


def measure(scale: float = 1.0) -> list[Row]:
    # pip has compiled torch, and would ehrflow. A checkout under PYTHONDONTWRITEBYTECODE is compiled at every start.
    for package in ("ehrflow", "ehrflow_core", "ehrflow_plugins"):
        compileall.compile_dir(import_module(package).__path__[0], quiet=1)
    rows = []
    for command in ("--help", "plugins"):
        pairs = [(ehrflow(command), time_process(sys.executable, "-c", "import torch")[1]) for _ in range(_RUNS)]
        ours, peer = sorted(pairs, key=lambda pair: pair[0].wall / pair[1].wall)[_RUNS // 2]
        rows.append(Row(f"`ehrflow {command}`", ours, "`import torch`", peer, f"the median of {_RUNS} pairs"))
    return rows
