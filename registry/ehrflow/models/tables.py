"""The tables that a model's commands write, as --overwrite recognises them."""

from ehrflow_core.outputs import TableKind

RISKS = TableKind(("patient_id", "disease", "name", "risk"))
VECTORS = TableKind(("patient_id",), vectors=True, records=True)
DRIVERS = TableKind(("disease", "disease_name", "effect"))
NEIGHBOURS = TableKind(("similarity",))
