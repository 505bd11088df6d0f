"""`predict --highest`: whom to call, and why."""

from math import ceil

import polars as pl
import pytest
from typer.testing import CliRunner

import ehrflow
from ehrflow.cli.app import build
from ehrflow_core import OptionError
from tests.builders import CAUSE, DISEASES, EFFECT

QUIET = {"progress": False, "jobs": 1}


@pytest.fixture(scope="module")
def model(records):
    return ehrflow.fit(
        records,
        rep="counts",
        pred="lr",
        grouping="category",
        targets=[EFFECT, *(code[:3] for code in DISEASES[:2])],
        **QUIET,
    )


@pytest.mark.parametrize("highest", ["5%", 7, "7", 10_000])
def test_the_list_is_the_top_of_all_risks(model, records, highest):
    listed, every = model.predict(records, highest=highest, **QUIET), model.predict(records, **QUIET)
    assert listed.columns == every.columns
    assert listed.join(every, on=["patient_id", "disease", "risk", "as_of"], how="anti").is_empty()
    assert listed["disease"].n_unique() == 3
    for (disease,), part in listed.group_by("disease"):
        risks = every.filter(disease=disease)["risk"].sort(descending=True)
        count = ceil(len(risks) * 5 / 100) if highest == "5%" else int(highest)
        assert part["risk"].to_list() == risks.head(count).to_list()
        assert part["rank"].to_list() == list(range(1, len(part) + 1))


def test_reasons_are_each_patients_own_largest_effects(model, records, monkeypatch):
    monkeypatch.setattr("ehrflow.models.care_list._EVENTS_A_BATCH", 40)
    listed = model.predict(records, highest=6, reasons=3, **QUIET).filter(disease=EFFECT)
    assert listed["reason_1"].str.to_lowercase().str.contains(CAUSE).all()
    assert listed.select((pl.col("effect_1") >= pl.col("effect_2").fill_null(0)).all()).item()
    last = listed.row(-1, named=True)
    own = model.explain(records, disease=EFFECT, patient=last["patient_id"], **QUIET)
    assert last["effect_1"] == pytest.approx(own["effect"][0])


def test_a_measurement_is_given_with_its_latest_value(model, records, tables):
    listed = model.predict(records, highest="100%", reasons=20, **QUIET)
    reasons = listed.select("patient_id", "^reason_.*$").unpivot(index="patient_id", value_name="reason")
    patient, reason = reasons.filter(pl.col("reason").str.starts_with("urea")).select("patient_id", "reason").row(0)
    latest = tables["labs"].filter(patient_id=patient, code="urea").sort("date")["value"][-1]
    assert reason == f"urea (lab, latest {latest:g})"


@pytest.mark.parametrize(
    ("asked", "remedy"),
    [
        ({"highest": 0.02}, "such as 2%"),
        ({"highest": "0"}, "such as 100"),
        ({"highest": "120%"}, "between 0 and 100%"),
        ({"reasons": 3}, "Add --highest"),
        ({"highest": 5, "limit": 2}, "Give one"),
    ],
)
def test_a_request_that_makes_no_list_is_refused(model, records, asked, remedy):
    with pytest.raises(OptionError, match=remedy):
        model.predict(records, **asked, **QUIET)


def test_the_command_shows_the_list_or_writes_it(model, folder, tmp_path):
    model.save(tmp_path / "model")
    command = ["predict", str(tmp_path / "model"), "--source", "warehouse", "--data", str(folder), "--highest", "2%"]
    shown = CliRunner().invoke(build(), [*command, "--reasons", "2"], catch_exceptions=False).stdout
    CliRunner().invoke(build(), [*command, "--out", str(tmp_path / "list.csv")], catch_exceptions=False)
    assert pl.read_csv(tmp_path / "list.csv")["patient_id"][0] in shown
    assert CAUSE in shown.lower()
