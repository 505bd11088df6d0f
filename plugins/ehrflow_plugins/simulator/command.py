"""The `simulate` command."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, get_args

from typer import Option

from ehrflow_core import Context, hookimpl
from ehrflow_core.outputs import FolderKind, new_folder
from ehrflow_plugins.simulator.hospital import DEMO_PATIENTS, MARKER, FileFormat, write_hospital
from ehrflow_plugins.simulator.profiles import Layout, ProfileName, Signal

# The tables of version 0.1, whose marker lists no files.
_TABLES = """
    patients encounters diagnoses procedures medications labs notes PATIENTS ADMISSIONS DIAGNOSES_ICD PROCEDURES_ICD
    PRESCRIPTIONS LABEVENTS NOTEEVENTS D_ICD_DIAGNOSES D_ICD_PROCEDURES D_LABITEMS note/discharge icu/*events
    hosp/*events hosp/*_icd hosp/d_icd_* hosp/d_labitems hosp/patients hosp/admissions hosp/prescriptions
    hosp/transfers hosp/services hosp/drgcodes hosp/omr
"""
# Real records have the same file names. Only a folder with the marker is ours to replace.
_SIMULATION = FolderKind(
    needs=(MARKER,),
    others=tuple(f"{table}.{ending}" for table in _TABLES.split() for ending in get_args(FileFormat.__value__)),
    listed_in=MARKER,
    editable=True,
)


def simulate(
    out: Annotated[Path, Option(help="The folder to write.")],
    layout: Annotated[Layout, Option(help="Whose files to imitate; mimic is MIMIC-III.")] = "mimic",
    patients: Annotated[int, Option(min=1, max=20_000_000, help="How many patients.")] = DEMO_PATIENTS,
    profile: Annotated[ProfileName, Option(help="How many stays, rows and codes a patient has.")] = "small",
    signal: Annotated[Signal, Option(help="What, if anything, foretells a diagnosis.")] = "normal",
    file_format: Annotated[FileFormat, Option("--format", help="The kind of file.")] = "csv",
    notes: Annotated[bool, Option(help="Write clinical notes.")] = True,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier simulation in --out.")] = False,
    *,
    context: Context,
) -> str:
    """Write a synthetic hospital's records."""
    with new_folder(out, overwrite=overwrite, owned=_SIMULATION) as folder:
        rows = write_hospital(
            folder,
            layout=layout,
            patients=patients,
            context=context,
            profile=profile,
            signal=signal,
            file_format=file_format,
            notes=notes,
        )
    return f"Wrote {patients:,} synthetic patients ({rows:,} rows) to {out}."


@hookimpl
def ehrflow_commands() -> dict[str, Callable[..., str]]:
    return {"simulate": simulate}
