from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from ehrflow_core import Context, OptionError
from ehrflow_plugins.simulator import write_hospital
from ehrflow_plugins.simulator.known_risks import true_risks

CUTOFF, DAYS = datetime(2011, 12, 31, 23, 59, 59), 1000
OPTIONS = {"layout": "warehouse", "signal": "known-risks", "notes": False, "context": Context()}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    write_hospital(folder, patients=40_000, file_format="parquet", **OPTIONS)
    return folder


@pytest.mark.parametrize(("outcome", "code"), [("heart-failure", "428.0"), ("embolism", "415.19"), ("death", None)])
def test_true_risks_come_true_among_the_low_and_the_high(cohort, outcome, code):
    patients = pl.read_parquet(cohort / "patients.parquet")
    onsets = pl.read_parquet(cohort / "diagnoses.parquet").filter(code=code or "").group_by("patient_id")
    cases = (
        true_risks(cohort, CUTOFF.date(), DAYS)
        .filter(outcome=outcome)
        .cast({"patient_id": pl.Int64})
        .join(patients, on="patient_id")
        .join(onsets.agg(pl.min("date")), on="patient_id", how="left")
        .with_columns(when=pl.col("date" if code else "death_date").dt.date())
    )
    assert (cases["when"].drop_nulls() > CUTOFF.date()).all()
    # Each event stands for those lost before it, at the documented rate of drop-out.
    years = (pl.col("when") - CUTOFF.date()).dt.total_days() / 365.25
    weight = pl.when(pl.col("when") <= (CUTOFF + timedelta(DAYS)).date()).then((0.15 * years).exp()).otherwise(0)
    halves = cases.group_by(high=pl.col("risk") > pl.median("risk")).agg(
        expected=pl.sum("risk"), observed=weight.sum(), variance=(weight**2).sum()
    )
    assert halves["expected"].max() > 2 * halves["expected"].min()
    assert (np.abs(halves["observed"] - halves["expected"]) < 3 * halves["variance"].sqrt()).all()


def test_nothing_is_recorded_outside_enrolment_and_an_embolism_is_fatal(cohort):
    patients = pl.read_parquet(cohort / "patients.parquet")
    stays = pl.read_parquet(cohort / "encounters.parquet").join(patients, on="patient_id")
    assert (stays["start"].dt.date() >= stays["observed_from"]).all()
    assert (stays["end"].dt.date() <= stays["observed_until"]).all()
    diagnosed = pl.read_parquet(cohort / "diagnoses.parquet").filter(code="415.19").join(patients, on="patient_id")
    assert diagnosed["date"].dt.date().eq_missing(diagnosed["death_date"]).all()


def test_any_format_and_a_frame_of_cutoffs_give_the_same_risks(tmp_path):
    for file_format in ("csv.gz", "parquet"):
        write_hospital(tmp_path / file_format, patients=50, file_format=file_format, **OPTIONS)
    by_date = true_risks(tmp_path / "csv.gz", "2012-06-30", 365)
    assert len(by_date) > 50
    assert true_risks(tmp_path / "parquet", by_date.select("patient_id", "cutoff"), 365).equals(by_date)


def test_other_hospitals_have_no_known_risks(tmp_path):
    with pytest.raises(OptionError, match="--layout warehouse"):
        write_hospital(tmp_path, patients=5, **OPTIONS | {"layout": "mimic"})
    write_hospital(tmp_path, patients=5, **OPTIONS | {"signal": "normal"})
    with pytest.raises(OptionError, match="--signal known-risks"):
        true_risks(tmp_path, "2012-06-30", 365)
