"""What the report says: what it leaves out, its files, and the page of each command."""

import html
import re
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

from ehrflow import api
from ehrflow.report import render
from ehrflow.report.folder import save_study
from ehrflow.report.page import report_of
from ehrflow_core import Curve, OptionError
from tests.builders import CAUSE, hospital, write_tables
from tests.report_studies import finished, rescored


def words(page, section):
    markup = re.search(rf'<section id="{section}".*?</section>', page, re.DOTALL)[0]
    return " ".join(html.unescape(re.sub("<.*?>", " ", markup.replace("<wbr>", ""))).split())


def test_an_undefined_result_gives_its_reason():
    page = render(finished([0, 0], (1.0, 0.5), floor=0.1))
    assert "no outcome has a positive and a negative case in one fold" in words(page, "answer")
    assert "no case had this outcome" in words(page, "depth")
    assert not re.search(r"\b(nan|None)\b", page)


@settings(max_examples=12)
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
    answer = words(render(finished([20], cases=100, data={"synthetic": True})), "answer")
    assert answer.startswith("This is synthetic data.")
    assert answer.index("200 patients prove little") < answer.index("AUC")


@pytest.mark.parametrize("losses", [(0.5, 0.5, 0.5), (1e-9, 2e-9, np.nan), (3e7, np.inf, -1e6), (np.nan,) * 3])
def test_any_training_curve_can_be_drawn(losses):
    result = finished([20])
    insight = evolve(result.runs[0].insight, curves=(Curve("Odd", "Step", "Loss", (1.0, 2.0, 3.0), losses),))
    page = render(evolve(result, runs=(evolve(result.runs[0], insight=insight),)))
    assert (">Loss<" in page) == np.isfinite(losses).any()
    assert not re.search(r"\b(nan|inf)", page, re.IGNORECASE)


def test_noise_gets_no_chart_no_driver_and_no_shading():
    report = report_of(finished([8, 12, 9, 40], (0.0,), cases=100))
    assert {
        name for name in report.files if name.startswith("figures/d0") or "-drivers" in name or "/all-" in name
    } == set()
    assert "--tint:" not in report.page
    assert "chance could have given them" in words(report.page, "depth")


def test_a_driver_with_no_effect_has_no_bar():
    result = finished([100])
    events = [evolve(event, effect=1e-5) for event in result.best.insight.top_events]
    run = evolve(
        result.best, insight=evolve(result.best.insight, top_events=(evolve(events[0], effect=0.02), *events[1:]))
    )
    assert report_of(evolve(result, runs=(run,))).files["tables/d00-drivers.csv"].count("\n") == 2


def test_one_outcome_is_counted_among_those_at_risk_and_opens_in_depth():
    result = finished([100])
    eligible = result.study.labels | (np.arange(600) % 4 > 0)[:, None]
    page = render(rescored(result, eligible=eligible))
    assert f"tested on {eligible.sum()} patients at risk" in words(page, "answer")
    assert f"{600 - eligible.sum()} left out already had the outcome" in words(page, "cohort")
    assert re.findall('<section id="(\\w+)"', page)[:2] == ["answer", "depth"]


def test_the_folder_holds_each_chart_and_table_with_its_caution(tmp_path):
    save_study(finished([100, 3], (1.5,), floor=0.5, data={"synthetic": True}), tmp_path / "out", overwrite=False)
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    charts, tables = (sorted((tmp_path / "out" / name).iterdir()) for name in ("figures", "tables"))
    assert len(charts) == page.count("<svg")
    assert len(tables) == page.count("<table")
    for chart in charts:
        assert "Synthetic data." in "".join(ElementTree.parse(chart).getroot().itertext())
    for table in tables:
        assert set(pl.read_csv(table, infer_schema=False)["Caution"]) == {"Synthetic data."}
    roc = "".join(ElementTree.parse(tmp_path / "out" / "figures" / "d00-roc.svg").getroot().itertext())
    assert all(text in roc for text in ("Disease 0", "model0/lr, AUC 0.8", "Age and sex alone", "sensitivity"))
    assert pl.read_csv(tmp_path / "out" / "tables" / "by-disease.csv")["Events"].to_list() == ["100", "<5"]
    save_study(finished([9]), tmp_path / "out", overwrite=True)
    assert not (tmp_path / "out" / "figures" / "d00-roc.svg").exists()
    (tmp_path / "out" / "figures" / "mine.svg").touch()
    with pytest.raises(OptionError, match=r"figures/mine\.svg"):
        save_study(finished([9]), tmp_path / "out", overwrite=True)


def test_a_name_is_no_formula_in_a_spreadsheet():
    table = report_of(finished([9, 8], names=["=1+1", "@cmd"])).files["tables/by-disease.csv"]
    assert sorted(pl.read_csv(table.encode())["Disease"]) == ["'=1+1", "'@cmd"]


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
    assert CAUSE in words(page, "depth")
    check_private(page)


def test_split_point_shows_precision_by_patient(clinic):
    options = {"eval": "split-point", "split_point": {"date": "2011-10-01", "test_share": 0.5}}
    page = api.compare(pipelines=["counts/lr"], **options, **clinic).report()
    assert "2011-10-01" in words(page, "methods")
    assert "Within 180 days" in words(page, "patients")
    check_private(page)


def test_one_outcome_at_two_horizons_has_its_incidence_by_risk_group(clinic):
    question = {"outcome": "thyroid=dx:244", "at": "discharge", "horizon": "1y,368d", "options": {"horizon.folds": 2}}
    result = api.run(rep="counts", pred="lr", **question, **clinic)
    report, (sooner, later) = report_of(result), result.best.results.by_disease
    assert result.study.sentence in words(report.page, "answer")
    assert "dx:244" in words(report.page, "cohort")
    groups = re.findall(
        r"(\d+)%: [\d.]+% predicted, ([\d.]+)% observed", report.files["figures/thyroid-1-year-incidence.svg"]
    )
    assert sum(int(share) * float(risk) for share, risk in groups) / 1e4 == pytest.approx(sooner.observed, abs=0.015)
    assert float(groups[0][1]) > 2 * float(groups[-1][1])
    events = pl.read_csv(report.files["tables/by-disease.csv"].encode(), infer_schema=False)["Events"].to_list()
    assert 0 < later.positives - sooner.positives < 5
    assert events == [f"about {later.positives}", str(later.positives)]
    assert "precision@" not in report.page.lower()
    check_private(report.page)


def test_validate_says_what_the_model_knew_and_where_it_was_fitted(clinic):
    model = api.fit(rep="counts", pred="lr", **clinic)
    answer = words(page := api.validate(model, **clinic).report(), "answer")
    assert answer.startswith("400 patients prove little")
    assert "fitted on this very data" in answer
    assert "The model knows 100% of the events" in answer
    check_private(page)
