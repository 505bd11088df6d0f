"""`recalibrate`: a model of deaths, taken to a hospital where twice as many die."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import ehrflow
from ehrflow.cli.app import build
from ehrflow_core import DataError, OptionError
from ehrflow_core.metrics import recalibration
from tests.builders import write_tables

QUIET = {"progress": False, "jobs": 1}
START, DAYS = dt.datetime(2000, 1, 1), 1825


def people(count, seed):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "patient_id": [f"{seed}-{number}" for number in range(count)],
            "birth_date": after(-rng.uniform(30, 88, count) * 365.25),
            "sex": rng.choice(["F", "M"], count),
        }
    ).with_columns(observed_from=START, observed_until=START + dt.timedelta(days=3000))


def after(days):
    return pl.select(START + pl.duration(days=pl.Series(np.minimum(days, 1e5).astype(int)))).to_series()


def hospital(patients):
    """It has no labs and shares no code with nafld, neither of which matters to a model of age and sex."""
    return {"patients": patients, "diagnoses": patients.select("patient_id", date=START, code=pl.lit("J45"))}


def dying(patients, risks, seed):
    """Each dies within `DAYS` with this chance, unless they have left, as a third do."""
    rng = np.random.default_rng(seed)
    death, leaving = 1 + rng.exponential(DAYS / -np.log1p(-risks)), 1 + rng.exponential(4500, len(risks))
    until = np.minimum(np.minimum(death, leaving), 3000)
    dates = {"observed_until": after(until), "death_date": pl.when(pl.Series(death == until)).then(after(death))}
    return hospital(patients.with_columns(**dates))


def risks_of(model, patients):
    risks = model.predict(hospital(patients), as_of="2000-01-01", **QUIET).filter(horizon=DAYS)
    return patients.join(risks, on="patient_id", maintain_order="left")["risk"].to_numpy()


@pytest.fixture(scope="module")
def model(samples):
    question = {"outcome": "death", "at": "2000-01-01", "horizon": "2y,5y"}
    return ehrflow.fit(samples / "nafld", source="warehouse", rep="demographics", pred="lr", **question, **QUIET)


@pytest.fixture(scope="module")
def sicker(model):
    patients = people(12_000, seed=1)
    return dying(patients, np.minimum(2 * risks_of(model, patients), 0.95), seed=2)


def test_recalibrated_risks_come_true_and_the_card_says_so(model, sicker, tmp_path):
    model.save(tmp_path / "model")
    command = ["recalibrate", str(tmp_path / "model"), "--data", str(write_tables(sicker, tmp_path / "data"))]
    shown = (
        CliRunner()
        .invoke(
            build(),
            [*command, "--out", str(tmp_path / "new"), "--horizon.resamples", "20", "--jobs", "1"],
            catch_exceptions=False,
        )
        .stdout
    )
    assert "Before: Its risks are too low for 2 of 2 horizons." in shown
    assert "After, on patients held aside:" in shown

    fitted, others = ehrflow.load_model(tmp_path / "new"), people(3000, seed=3)
    checked = fitted.recalibration.row(-1, named=True)
    assert (checked["before"], checked["after"]) == pytest.approx((0.5, 1), abs=0.05)
    old, new = risks_of(model, others), risks_of(fitted, others)
    assert new.mean() / np.minimum(2 * old, 0.95).mean() == pytest.approx(1, abs=0.05)
    assert (np.diff(new[np.argsort(old)]) >= -1e-7).all()
    assert "recalibrated on other data, of 12,000 patients" in (tmp_path / "new" / "card.md").read_text()
    assert "Recalibration" not in model.card


def test_validate_names_the_command_and_knows_the_data_that_it_used(model, sicker):
    few, options = {name: table.head(2500) for name, table in sicker.items()}, {"horizon.resamples": 20}
    before = model.validate(few, explain=False, options=options, **QUIET)
    assert "`ehrflow recalibrate`" in " ".join(repr(before).split())
    assert "<code>ehrflow recalibrate</code>" in before.report()
    fitted = ehrflow.recalibrate(model, few, options=options, **QUIET)
    again = repr(fitted.validate(few, horizon="5y", explain=False, options=options, **QUIET))
    assert "recalibrated on this very data" in again
    assert "recalibrate`" not in again


def test_too_little_or_a_part_of_the_model_is_refused(model, sicker):
    with pytest.raises(DataError, match="recalibrating takes 30"):
        model.recalibrate({name: table.head(100) for name, table in sicker.items()}, **QUIET)
    with pytest.raises(OptionError, match="every outcome and horizon"):
        model.recalibrate({name: table.head(100) for name, table in sicker.items()}, horizon="5y", **QUIET)


def test_age_is_a_reason_on_a_care_list(model):
    listed = model.predict(hospital(people(200, seed=4)), as_of="2000-01-01", highest=3, reasons=2, **QUIET)
    assert listed["horizon"].to_list() == [730] * 3 + [DAYS] * 3
    assert listed["reason_1"].str.contains(r"^Age 8\d$").all()
    assert listed["reason_2"].null_count() == 6


def test_an_outcome_that_cannot_be_checked_keeps_its_risks_and_equal_risks_only_shift():
    rng = np.random.default_rng(0)
    risks = np.column_stack([rng.beta(1, 9, (4000, 2)), np.full(4000, 0.1)])
    curves = recalibration(risks, rng.random((4000, 3)) < 2 * risks, np.tile([True, False, True], (4000, 1)))
    assert curves.risks(risks)[:, 1] == pytest.approx(risks[:, 1], abs=1e-5)
    low, same, high = curves.risks(np.tile([[0.05], [0.1], [0.2]], 3))[:, 2]
    assert low < same == pytest.approx(0.2, abs=0.02)
    assert high > same
