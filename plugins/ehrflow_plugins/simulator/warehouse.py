"""A chart in the `warehouse` layout."""

import polars as pl

from ehrflow_core import ICD9
from ehrflow_core.codes import category_of
from ehrflow_plugins.simulator.chart import Chart, item_of


def tables(chart: Chart) -> dict[str, pl.DataFrame]:
    patient = pl.col("patient").alias("patient_id")
    ids = (patient, pl.col("stay").alias("encounter_id"))
    code = pl.col("code")
    category = category_of(code, ICD9)
    dotted = pl.format("{}.{}", category, code.str.strip_prefix(category)).str.strip_suffix(".")
    labs = chart.vocabulary.labs
    written = {
        "patients": chart.patients.select(
            patient, birth_date=pl.col("birth").dt.date(), sex="sex", race="race", death_date=pl.col("death").dt.date()
        ),
        "encounters": chart.stays.select(*ids, "start", "end"),
        "diagnoses": chart.diagnoses.select(
            *ids, date="start" if chart.signal == "random" else "end", code=dotted, system=pl.lit(ICD9)
        ),
        "procedures": chart.procedures.select(*ids, date="time", code="code", system=pl.lit("ICD9Proc")),
        "medications": chart.drugs.select(*ids, date="time", code="name"),
        "labs": chart.labs.select(
            *ids,
            date="stored",
            code=item_of(labs, "name"),
            value="value",
            flag=pl.when("abnormal").then(pl.when(item_of(labs, "rises")).then(pl.lit("H")).otherwise(pl.lit("L"))),
        ),
    }
    if chart.signal == "known-risks":
        written["patients"] = written["patients"].with_columns(
            observed_from=chart.patients["enrolled"].dt.date(), observed_until=chart.patients["followed"].dt.date()
        )
    if chart.notes is not None:
        written["notes"] = chart.notes.filter(~pl.col("error")).select(*ids, date="stored", text="text")
    return written
