"""The `ehrflow` command."""

import argparse
import gc
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from types import FrameType


def on_stop(handler: Callable[[int, FrameType | None], object]) -> None:
    """Treat `kill` and a closed terminal as Ctrl-C. A signal that is ignored, as under nohup, stays so."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)


def _stop_at_once(*_: object) -> None:
    """There is nothing to tidy yet, and an exception would come out of a half-imported library as something else."""
    with suppress(OSError):
        os.write(2, b"Stopped.\n")
    os._exit(130)


def main() -> None:
    on_stop(_stop_at_once)
    # polars sizes its pool of threads as it is imported, which is before any flag has been parsed.
    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    early.add_argument("--jobs", nargs="?", default="", const="")
    if (jobs := early.parse_known_args()[0].jobs).isdecimal() and 0 < int(jobs) < 1000:
        os.environ.setdefault("POLARS_MAX_THREADS", jobs)
    # Start-up makes many objects and no garbage, so collecting during it, or walking them later, only costs time.
    gc.disable()
    from ehrflow.cli.app import run
    from ehrflow.config.discovery import catalogue

    with suppress(Exception):  # `run` meets the same fault again, and reports it.
        catalogue()
    gc.freeze()
    gc.enable()
    run()
