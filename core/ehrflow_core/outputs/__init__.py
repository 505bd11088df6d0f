"""Writing files and folders safely."""

from ehrflow_core.outputs.claims import claim, scratch_folder
from ehrflow_core.outputs.folders import FolderKind, check_folder, new_folder
from ehrflow_core.outputs.state import Arrays, fitted_class, pack, read_archive, unpack, write_archive
from ehrflow_core.outputs.tables import TableKind, check_table, csv_text, new_file, write_table

__all__ = [
    "Arrays",
    "FolderKind",
    "TableKind",
    "check_folder",
    "check_table",
    "claim",
    "csv_text",
    "fitted_class",
    "new_file",
    "new_folder",
    "pack",
    "read_archive",
    "scratch_folder",
    "unpack",
    "write_archive",
    "write_table",
]
