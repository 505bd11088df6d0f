"""One reader for tables in files, archives, workbooks, databases and frames.

    tables = open_tables(location, context, source="mimic")
    for batch in tables.require("labevents").batches({"patient_id": Integer("subject_id"), "time": Time("charttime")}):
        ...

Names of tables and columns match in any case, with or without spaces and underscores.
"""

from ehrflow_core.tables.columns import (
    AnyText,
    Category,
    Column,
    Identifier,
    Integer,
    Measurement,
    Note,
    Number,
    Result,
    Text,
)
from ehrflow_core.tables.conventions import DateOrder, DecimalMark, Reading
from ehrflow_core.tables.dates import Time
from ehrflow_core.tables.ledger import UNREAD_TABLES
from ehrflow_core.tables.locations import Tables, open_file, open_tables, read_file
from ehrflow_core.tables.parts import column_name, matching
from ehrflow_core.tables.secrets import redact
from ehrflow_core.tables.stored import Stored
from ehrflow_core.tables.table import Table
from ehrflow_core.tables.tallies import Action, Tallies, listed

__all__ = [
    "UNREAD_TABLES",
    "Action",
    "AnyText",
    "Category",
    "Column",
    "DateOrder",
    "DecimalMark",
    "Identifier",
    "Integer",
    "Measurement",
    "Note",
    "Number",
    "Reading",
    "Result",
    "Stored",
    "Table",
    "Tables",
    "Tallies",
    "Text",
    "Time",
    "column_name",
    "listed",
    "matching",
    "open_file",
    "open_tables",
    "read_file",
    "redact",
]
