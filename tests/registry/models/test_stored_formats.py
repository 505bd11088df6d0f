"""What a release wrote must open in every later one. Never regenerate these fixtures: migrate instead."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ehrflow

FORMAT_1 = Path(__file__).parents[2] / "fixtures" / "format-1"
RISKS = pl.read_csv(FORMAT_1 / "risks.csv", schema_overrides={"patient_id": pl.String, "disease": pl.String})


@pytest.mark.parametrize("name", RISKS["model"].unique(maintain_order=True))
def test_a_model_of_format_1_gives_the_risks_that_it_gave_when_saved(name):
    model = ehrflow.load_model(FORMAT_1 / name)
    found = model.predict(FORMAT_1 / "patients", source="warehouse", as_of="2014-12-31", progress=False)
    found = found.sort("patient_id", "disease")
    expected = RISKS.filter(model=name).sort("patient_id", "disease")
    assert found.select("patient_id", "disease").equals(expected.select("patient_id", "disease"))
    assert np.allclose(found["risk"], expected["risk"], rtol=1e-3)
    assert all(name in model.card for name in found["name"])


@pytest.mark.parametrize("name", ["study.toml", "every-option.toml"])
def test_a_study_file_of_format_1_runs(records, name):
    result = ehrflow.run(records, config=FORMAT_1 / name, progress=False, explain=False)
    assert (result.best.name, result.cohort["diseases"]) == ("counts/lr", 2)
