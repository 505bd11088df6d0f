import polars as pl

from ehrflow_core.assemble import assemble
from tests.builders import day


def diagnoses(*keys):
    """A table of codes from keys such as "ICD9CM:4280"."""
    rows = [("diagnosis", *key.split(":", 1)) for key in keys]
    return pl.DataFrame(rows, ["kind", "system", "code"], orient="row").with_columns(name="code")


def of_system(codes, system):
    return pl.DataFrame({"kind": "diagnosis", "system": system, "code": codes})


def records_with(*rows):
    """Records from rows of patient, day and a diagnosis such as "ICD9CM:428.0", as a source would give it."""
    events = pl.DataFrame(
        [(f"{patient:03d}", day(number), "diagnosis", *key.split(":", 1)) for patient, number, key in rows],
        ["patient_id", "time", "kind", "system", "code"],
        orient="row",
    )
    return assemble(patients=events.select("patient_id").unique(), events=events)
