"""The `ehrflow` command."""

import argparse
import gc
import os
from contextlib import suppress


def main() -> None:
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
