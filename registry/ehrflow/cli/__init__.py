"""The `ehrflow` command."""

import gc
import os
import re
import sys
from contextlib import suppress


def main() -> None:
    # polars sizes its pool of threads as it is imported, which is before any flag has been parsed.
    if jobs := re.search(r"(?:^|\0)--jobs[\0=]([1-9]\d{0,2})(?:\0|$)", "\0".join(sys.argv[1:])):
        os.environ.setdefault("POLARS_MAX_THREADS", jobs[1])
    # Start-up makes many objects and no garbage, so collecting during it, or walking them later, only costs time.
    gc.disable()
    from ehrflow.cli.app import run
    from ehrflow.config.discovery import catalogue

    with suppress(Exception):  # `run` meets the same fault again, and reports it.
        catalogue()
    gc.freeze()
    gc.enable()
    run()
