"""The verdicts that the report and the screen open with."""

import numpy as np
import pytest
from attrs import evolve

from ehrflow.report.answer import findings
from ehrflow.report.reading import Reading
from tests.report_studies import finished


def answer(result):
    return " ".join(f"{finding.headline} {finding.detail}" for finding in findings(Reading(result)))


@pytest.mark.parametrize(
    ("signals", "floor", "expected"),
    [
        (
            (0.5, 1.5),
            0.2,
            [
                "model1/lr did best of 2 models, with good",
                "better than the next best, model0/lr",
                "clearly better than age",
            ],
        ),
        ((1.0, 1.0), None, ["fair accuracy", "not clearly different from the next best", "can be taken at face value"]),
        ((0.5,), 1.5, ["modest accuracy", "worse than age and sex alone"]),
        ((0.0,), None, ["not clearly better than chance", "Do not take its risks at face value"]),
        ((-1.0,), None, ["no better than chance", "Over all diseases, "]),
    ],
)
def test_the_answer_follows_the_results(signals, floor, expected):
    said = answer(finished([100, 150, 200], signals, floor=floor))
    assert [phrase for phrase in expected if phrase not in said] == []


def test_errors_that_cancel_in_the_mean_are_both_named():
    result = finished([60, 217], cases=3000, bend=lambda risks, _: np.minimum(risks * [3.68, 0.26], 1))
    assert result.best.results.macro.expected_over_observed == pytest.approx(1, abs=0.1)
    said = answer(result)
    assert "wrong for 2 of 2" in said
    assert "Disease 0: it expected 3" in said
    assert "Disease 1: it expected 2" in said
    assert "face value" not in said


def test_a_rare_disease_does_not_hide_that_the_others_are_wrong():
    result = finished([500, 400, 1], cases=8000, bend=lambda risks, _: np.minimum(risks * 2.8, 1), command="validate")
    assert "Its risks are too high. Over all diseases, it expected 2" in answer(result)
    assert "`ehrflow recalibrate`" in answer(result)
    assert "recalibrate" not in answer(evolve(result, command="run"))
    assert "recalibrate" not in answer(finished([500], cases=8000, command="validate"))


def test_high_risks_that_do_not_come_true_are_named_though_the_mean_is_right():
    def spiked(risks, _):
        risks[:100] = 0.55
        return risks

    result = finished([1000], (0.5,), cases=12_000, bend=spiked)
    assert result.best.results.macro.expected_over_observed < 1.08
    assert "Its highest risks are too high." in answer(result)
    assert "the highest risks averaged 55% and came true in" in answer(result)


def test_few_events_earn_no_praise():
    assert "face value is unclear" in answer(finished([25], (2.0,)))


def test_a_subgroup_that_is_served_worse_is_named():
    def blind_to_the_old(risks, cases):
        old = cases["age"].to_numpy() >= 80
        risks[old] = risks[old][::-1]
        return risks

    def too_low_for_men(risks, cases):
        return risks * np.where(cases["sex"] == "male", 0.6, 1)[:, None]

    assert "serves some patients worse: age 80 and over." in answer(finished([1200], cases=5000, bend=blind_to_the_old))
    assert "For sex “male”, it expected" in answer(finished([1200], cases=5000, bend=too_low_for_men))
    assert "No subgroup is clearly served worse" in answer(finished([1200], cases=5000))
