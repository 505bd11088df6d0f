"""What the report says: its verdicts, its curves, and the page of each command."""

import html
import re

import numpy as np
import polars as pl
import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_curve, roc_curve

from ehrflow import api
from ehrflow.report import curves, render
from ehrflow_core import Curve
from tests.builders import CAUSE, hospital, write_tables
from tests.report_studies import finished

THRESHOLDS = np.linspace(0, 0.5, 11)


def words(page, section):
    markup = re.search(rf'<section id="{section}".*?</section>', page, re.DOTALL)[0]
    return " ".join(html.unescape(re.sub("<.*?>", " ", markup.replace("<wbr>", ""))).split())


@pytest.mark.parametrize(
    ("signals", "floor", "expected"),
    [
        ((0.5, 1.5), 0.2, ["good accuracy", "clearly better than the next best, model0/lr", "clearly better than age"]),
        ((1.0, 1.0), None, ["fair accuracy", "not clearly different from the next best", "can be taken at face value"]),
        ((0.5,), 1.5, ["modest accuracy", "worse than age and sex alone"]),
        ((0.0,), None, ["not clearly better than chance", "Do not take its risks at face value"]),
        ((-1.0,), None, ["no better than chance", "Do not take its risks at face value"]),
    ],
)
def test_the_answer_follows_the_results(signals, floor, expected):
    answer = words(render(finished([100, 150, 200], signals, floor=floor)), "answer")
    assert [phrase for phrase in [*expected, "not a medical device"] if phrase not in answer] == []


def test_risks_that_are_too_high_are_not_to_be_believed():
    result = finished([100, 150])
    (run,) = result.runs
    results = evolve(run.results, macro=evolve(run.results.macro, expected_over_observed=1.6))
    answer = words(render(evolve(result, runs=(evolve(run, results=results),))), "answer")
    assert "need recalibrating" in answer
    assert "expected 160 diagnoses for every 100" in answer


def test_an_undefined_result_gives_its_reason():
    page = render(finished([0, 0], (1.0, 0.5), floor=0.1))
    assert "no disease has a positive and a negative case in one fold" in words(page, "answer")
    assert "no case got this disease" in words(page, "diseases")
    assert not re.search(r"\b(nan|None)\b", page)


@given(st.data())
def test_any_study_has_a_report(data):
    cases = data.draw(st.sampled_from([1, 4, 12, 45, 200]))
    positives = data.draw(st.lists(st.integers(0, cases), min_size=1, max_size=3))
    signals = data.draw(st.lists(st.sampled_from([-3, 0, 1, 9]), min_size=1, max_size=2))
    unknown = {"age": pl.Series([None] * cases, dtype=float), "sex": pl.Series([None] * cases, dtype=str)}
    people = data.draw(st.sampled_from([{}, unknown, unknown | {"race": unknown["sex"]}]))
    page = render(finished(positives, signals, cases=cases, people=people))
    assert not re.search(r"\b(nan|inf|None)\b", page)
    assert not re.search(r"<td[^>]*>[1-4]</td>|\b[1-4] (patients|cases)", page)


def test_caveats_come_before_any_figure():
    answer = words(render(finished([30], cases=100, data={"synthetic": True})), "answer")
    assert answer.startswith("This is synthetic data.")
    assert answer.index("200 patients prove little") < answer.index("AUC")


@pytest.mark.parametrize("losses", [(0.5, 0.5, 0.5), (1e-9, 2e-9, np.nan), (3e7, np.inf, -1e6), (np.nan,) * 3])
def test_any_training_curve_can_be_drawn(losses):
    result = finished([50])
    insight = evolve(result.runs[0].insight, curves=(Curve("Odd", "Step", "Loss", (1.0, 2.0, 3.0), losses),))
    page = render(evolve(result, runs=(evolve(result.runs[0], insight=insight),)))
    assert ("Loss against Step" in page) == np.isfinite(losses).any()
    assert not re.search(r"\b(nan|inf)", page, re.IGNORECASE)


@pytest.mark.parametrize("decimals", [1, 6])
def test_curves_lie_on_the_exact_ones(decimals):
    rng = np.random.default_rng(1)
    risks = rng.beta(2, 6, 4000).round(decimals)
    labels = rng.random(4000) < risks
    counted = [curves.Counted.of(risks, labels, THRESHOLDS)]

    roc, (false_alarms, found, _) = curves.roc(counted), roc_curve(labels, risks)
    assert len(roc.x) > 20
    assert roc.y[2:] == pytest.approx(np.interp(roc.x[2:], false_alarms, found), abs=2e-3)

    ours, (precision, recall, _) = curves.precision_recall(counted), precision_recall_curve(labels, risks)
    assert len(ours.x) > 20
    assert ours.y == pytest.approx([precision[recall >= x - 1e-9][-1] for x in ours.x])

    benefit = curves.net_benefit(counted, THRESHOLDS)
    assert len(benefit.x) > 7
    assert benefit.y == pytest.approx([np.mean((risks >= t) * np.where(labels, 1, -t / (1 - t))) for t in benefit.x])

    calibration, top = curves.calibration(counted), risks >= np.sort(risks)[3600]
    assert (calibration.x[0], calibration.y[0]) == pytest.approx((risks[top].mean(), labels[top].mean()))
    assert curves.top_share(counted) == pytest.approx((top.mean(), labels[top].sum() / labels.sum()))


def test_knowing_which_diseases_are_common_earns_nothing():
    counted = [curves.Counted.of(np.full(1000, n / 1000), np.arange(1000) < n, THRESHOLDS) for n in (20, 420)]
    roc, benefit = curves.roc(counted), curves.net_benefit(counted, THRESHOLDS)
    assert roc.y == pytest.approx(roc.x)
    assert curves.precision_recall(counted).y == pytest.approx(0.22)
    assert len(curves.calibration(counted).x) == 1
    assert benefit.y == pytest.approx(curves.net_benefit_without_model(counted, benefit.x).y)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    folder = write_tables(hospital(400), tmp_path_factory.mktemp("ward 7") / "secret extract")
    return {"data": folder, "source": "warehouse", "grouping": "category", "progress": False, "jobs": 1}


def check_private(page):
    assert not re.search(r"P\d{5}X|E\d+-\d|Quillfeather|secret extract|ward 7", page)


def test_tune_shows_its_trials(clinic):
    options = {"rep": "counts", "pred": "lr", "last_admission": {"folds": 2}, "inner_folds": 2}
    page = api.tune(search={"lr.c": [0.01, 0.5]}, **options, **clinic).report()
    assert "Of 2 trials, the best had lr.c =" in words(page, "trials")
    assert CAUSE in words(page, "events")
    check_private(page)


def test_split_point_shows_precision_by_patient(clinic):
    options = {"eval": "split-point", "split_point": {"date": "2011-10-01", "test_share": 0.5}}
    page = api.compare(pipelines=["counts/lr"], **options, **clinic).report()
    assert "up to 2011-10-01" in words(page, "answer")
    assert "Within 180 days" in words(page, "patients")
    check_private(page)


def test_validate_says_what_the_model_knew_and_where_it_was_fitted(clinic):
    model = api.fit(rep="counts", pred="lr", **clinic)
    answer = words(page := api.validate(model, **clinic).report(), "answer")
    assert answer.startswith("400 patients prove little")
    assert "fitted on this very data" in answer
    assert "The model knows 100% of the events" in answer
    check_private(page)
