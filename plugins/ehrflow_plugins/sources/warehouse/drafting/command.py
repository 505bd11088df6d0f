"""The `init` command."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Option

from ehrflow_core import Context, OptionError, hookimpl
from ehrflow_core.outputs import new_file
from ehrflow_core.tables import open_tables

_FIRST_LINE = "# A mapping for --warehouse.mapping, drafted by `ehrflow init`."
_OWN_SOURCES = {"omop": ("person", "visit_occurrence"), "mimic": ("admissions", "diagnoses_icd")}


def init(
    data: Annotated[str, Option(help="A folder, zip, workbook, DuckDB or SQLite file, or postgresql:// URL.")],
    out: Annotated[Path, Option(help="The TOML file to write.")] = Path("mapping.toml"),
    schema: Annotated[str | None, Option(help="The database schema to read; or several, separated by commas.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier draft in --out.")] = False,
    *,
    context: Context,
) -> str:
    """Draft a mapping file for your own extract, from the names and contents of its tables."""
    from ehrflow_plugins.sources.warehouse.drafting.proposal import Proposal

    if out.exists() and not (out.is_file() and out.read_bytes().startswith(_FIRST_LINE.encode())):
        raise OptionError(f"{out} exists, and is no draft of a mapping. Choose another --out.")
    if out.exists() and not overwrite:
        raise OptionError(f"{out} exists. Choose another --out, or give --overwrite, which discards your edits to it.")
    tables = open_tables(data, context, source="warehouse", schema=schema, schema_flag="--schema")
    for source, marks in _OWN_SOURCES.items():
        if all(map(tables.exists, marks)):
            context.progress.notice(f"These tables seem to need no mapping: try --source {source} first.", about="data")
    proposal = Proposal.of(tables)
    with new_file(out) as draft:
        draft.write_text("\n".join([_FIRST_LINE, *proposal.lines()]) + "\n", encoding="utf-8")
    flags = ["--source", "warehouse", "--data", tables.label, "--warehouse.mapping", str(out)]
    flags += ["--warehouse.schema", schema] if schema else []
    return "\n".join(
        [f"Wrote {out}.", *proposal.summary(), f"Then see what it reads: ehrflow inspect {shlex.join(flags)}"]
    )


@hookimpl
def ehrflow_commands() -> dict[str, Callable[..., str]]:
    return {"init": init}
