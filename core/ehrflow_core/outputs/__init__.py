"""Writing files and folders safely."""

from ehrflow_core.outputs.claims import claim, scratch_folder
from ehrflow_core.outputs.folders import FolderKind, check_folder, new_folder
from ehrflow_core.outputs.tables import TableKind, check_table, csv_text, new_file, write_table

__all__ = [
    "FolderKind",
    "TableKind",
    "check_folder",
    "check_table",
    "claim",
    "csv_text",
    "new_file",
    "new_folder",
    "scratch_folder",
    "write_table",
]
