"""The `ehrflow` command."""

import os
import re
import sys


def main() -> None:
    # polars sizes its pool of threads as it is imported, which is before any flag has been parsed.
    if jobs := re.search(r"(?:^|\0)--jobs[\0=]([1-9]\d{0,2})(?:\0|$)", "\0".join(sys.argv[1:])):
        os.environ.setdefault("POLARS_MAX_THREADS", jobs[1])
    from ehrflow.cli.app import run

    run()
