"""What a study shows on the screen."""

import json

import pytest
from attrs import evolve
from typer.testing import CliRunner

from ehrflow.cli.app import build
from ehrflow.cli.studies import show_study
from ehrflow_core import Match, OptionError
from tests.report_studies import finished


def run(*arguments):
    return CliRunner().invoke(build(), list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.mark.parametrize(("positives", "signals"), [([120], (1.0,)), ([60] * 12, (1.0,)), ([60] * 12, (1.0, 0.8, 0.5))])
def test_the_answer_fits_one_screen_and_verbose_has_the_rest(positives, signals, capsys):
    rules = [{"table": "labs", "action": "left out", "reason": f"reason {n}", "rows": 100 * n} for n in range(1, 7)]
    result = finished(positives, signals, floor=0.2, data={"rules_applied": rules})
    matches = (Match("dx:I50", 321, (("I509", "Heart failure", 300), ("I501", "Left ventricular failure", 30))),)
    result = evolve(result, study=evolve(result.study, sentence="What is the risk?", matches=matches))
    show_study(result, None, verbose=False)
    brief = capsys.readouterr().out
    assert brief.startswith("What is the risk?\n\nmodel0/lr ")
    assert brief.count("\n") <= 25
    assert "dx:I50 in 321 patients (Heart failure and 1 other code)" in brief
    assert "600 left out in labs (reason 6); 500 left out in labs (reason 5); 1,000 more for 4 other" in brief
    show_study(result, None, verbose=True)
    full = capsys.readouterr().out
    assert all(part in full for part in ("reason 1", "Left ventricular", f"Disease {len(positives) - 1}", "Brier"))


def test_thresholds_that_chance_could_give_stay_off_the_screen():
    assert "Highest 10%" in repr(finished([120]))
    assert "10%" not in repr(finished([120], (0.0,))) + repr(finished([12], (3.0,)))


def test_a_threshold_reaches_the_screen_the_results_and_the_report(folder, tmp_path):
    study = [
        "run",
        "--source",
        "warehouse",
        "--data",
        folder,
        "--rep",
        "counts",
        "--pred",
        "lr",
        "--targets",
        "thyroid disorders",
    ]
    shown = run(*study, "--jobs", 1, "--threshold", "30%", "--threshold", "0.125", "--out", tmp_path / "out")
    assert "Risk 12.5% or more" in shown
    (row,) = json.loads((tmp_path / "out" / "results.json").read_text())["runs"][0]["by_disease"]
    assert [each["share"] or each["threshold"] for each in row["thresholds"]] == [
        0.01,
        0.02,
        0.05,
        0.1,
        0.2,
        0.3,
        0.125,
    ]
    assert "Risk of 30% or more" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    with pytest.raises(OptionError, match=r"Write it as 5% or 0\.05"):
        run(*study, "--threshold", "5")


@pytest.mark.parametrize("command", [(), ("run",), ("predict",), ("simulate",), ("plugins",)])
def test_help_gives_a_switch_no_value(command):
    shown = run(*command, "--help")
    assert "--help" in shown
    assert "<bool>" not in shown
