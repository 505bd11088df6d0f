"""Measuring one side of a comparison, and the row that two sides make."""

import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from attrs import frozen

# Generated inputs and the peers' own environments; safe to delete.
WORK = Path(os.environ.get("EHRFLOW_BENCH", Path(tempfile.gettempdir()) / "ehrflow-bench"))


@frozen
class Cost:
    wall: float
    cpu: float
    peak_gb: float | None = None

    def __str__(self) -> str:
        memory = f", {self.peak_gb:.2f} GB" if self.peak_gb else ""
        return f"{self.wall:.2f} s ({self.cpu:.1f} CPU s{memory})"


@frozen
class Row:
    work: str
    ours: Cost
    peer_name: str
    peer: Cost
    quality: str = ""

    def __str__(self) -> str:
        ratio = f"{self.peer.wall / self.ours.wall:.2f} (CPU {self.peer.cpu / self.ours.cpu:.2f})"
        return f"| {self.work} | {self.ours} | {self.peer_name}: {self.peer} | {ratio} | {self.quality} |"


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def time_call[Result](function: Callable[[], Result]) -> tuple[Result, Cost]:
    wall, cpu = time.perf_counter(), _cpu_seconds()
    result = function()
    return result, Cost(time.perf_counter() - wall, _cpu_seconds() - cpu)


def time_process(*command: object) -> tuple[str, Cost]:
    """A command's standard output and cost. Peak memory is that of its largest process."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen([str(part) for part in command], stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{errors.read()[-3000:]}")
        return output.read(), Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)


def peer_python(name: str, requirements: Sequence[str], python: str = "python3") -> Path:
    """The interpreter of a peer's own environment, installed on first use."""
    folder = WORK / "peers" / name
    if not (folder / "ready").exists():
        subprocess.run([python, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "python", "-m", "pip", "install", "--quiet", *requirements], check=True)
        (folder / "ready").touch()
    return folder / "bin" / "python"
