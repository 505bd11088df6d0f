"""Writing files and folders safely."""

from ehrflow_core.outputs.writing import check_folder, check_table, new_file, new_folder, write_table

__all__ = ["check_folder", "check_table", "new_file", "new_folder", "write_table"]
