"""Simulated inputs, written once and kept, and the command under test."""

import sys
from pathlib import Path

from benchmarks.timing import WORK, Cost, time_process


def ehrflow(*arguments: object) -> Cost:
    return time_process(sys.executable, "-m", "ehrflow", *arguments)[1]


def simulated(layout: str, patients: float, *options: str, seed: int = 23) -> Path:
    folder = WORK / "hospitals" / "_".join([layout, str(round(patients)), str(seed), *(o.strip("-") for o in options)])
    if not folder.exists():
        ehrflow(
            "simulate", "--layout", layout, "--patients", round(patients), "--seed", seed, *options, "--out", folder
        )
    return folder
