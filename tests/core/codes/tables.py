import polars as pl


def diagnoses(*keys):
    """A table of codes from keys such as "ICD9CM:4280"."""
    rows = [("diagnosis", *key.split(":", 1)) for key in keys]
    return pl.DataFrame(rows, ["kind", "system", "code"], orient="row").with_columns(name="code")


def of_system(codes, system):
    return pl.DataFrame({"kind": "diagnosis", "system": system, "code": codes})
