# %% [markdown]
# # From two data frames to explained risks
# Open this as a notebook (VS Code and Jupytext read the cell marks), or run it as a script.
# The patients are made up, with one planted signal: diabetes leads to kidney disease.

# %%
import numpy as np
import polars as pl

import ehrflow

rng = np.random.default_rng(0)
ids = [f"p{number}" for number in range(1500)]
first = rng.choice(["E11.9", "I10", "J45.909", "M54.5"], len(ids))
kidney = rng.random(len(ids)) < np.where(first == "E11.9", 0.4, 0.05)
second = np.where(kidney, "N18.3", rng.choice(["I10", "J18.9", "K21.9"], len(ids)))
patients = pl.DataFrame({"patient_id": ids, "sex": rng.choice(["F", "M"], len(ids))})
diagnoses = pl.concat(
    pl.DataFrame({"patient_id": ids, "date": date, "code": codes, "system": "ICD10CM"})
    for date, codes in (("2020-03-01", first), ("2021-06-15", second))
)

# %% Load once. Without an encounters table, each day with a record is an encounter.
records = ehrflow.load({"patients": patients, "diagnoses": diagnoses})

# %% Compare pipelines on the same folds. In a notebook, `result` alone shows the report.
result = ehrflow.compare(records, ["counts/lr", "counts/rf"], targets=["N18", "J18"], rf={"trees": 30})
print(result)
print(result.by_disease.select("pred", "name", "positives", "auc"))

# %% Fit on everyone, then rank each patient's new diseases as of a date.
model = ehrflow.fit(records, rep="counts", pred="lr", targets=["N18", "J18"])
print(model.predict(records, as_of="2020-12-31", limit=1))

# %% Ask what drives a risk.
print(model.explain(records, disease="N18", as_of="2020-12-31").select("name", "patients", "effect"))
