"""The one benchmark command. It prints a Markdown table for each benchmark."""

import argparse
import importlib
import os
import platform

NAMES = (
    "startup",
    "metrics",
    "loading",
    "parquet_loading",
    "fhir_loading",
    "assembling",
    "cases",
    "tagging",
    "sda",
    "forests",
    "scoring",
    "next_visit",
    "embedding",
    "scaling",
    "plugins",
    "wide_memory",
    "paper_size",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"Any of: {', '.join(NAMES)}. Default: all, for hours.")
parser.add_argument("--scale", type=float, default=1.0, help="Multiplies the size of the inputs.")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(NAMES):
    parser.error(f"there is no benchmark {min(unknown)}")

print(f"{platform.platform()}, Python {platform.python_version()}, {os.cpu_count()} cores, scale {arguments.scale}")
for name in arguments.names or NAMES:
    print(
        f"\n## {name}\n\n| Work | ehrflow | Beside | Its time over ours | Quality |\n|---|---|---|---|---|", flush=True
    )
    for row in importlib.import_module(f"benchmarks.{name}").measure(arguments.scale):
        print(row, flush=True)
