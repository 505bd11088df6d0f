"""The report gives away no small count, no identifier and no location."""

import html
import re
from itertools import product

import numpy as np
import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from ehrflow.report import curves, render
from ehrflow.report.privacy import (
    Nested,
    partition,
    safe_decisions,
    safe_steps,
    without_locations,
    without_small_counts,
)
from ehrflow_core import DiseaseResult, Notice, PatientRanking
from ehrflow_core.metrics import HeldOut, decisions
from tests.report_studies import finished, rescored

FEW = range(1, 5)


def element(page, name):
    return re.search(rf'<(\w+) id="{name}".*?</\1>', page, re.DOTALL)[0]


def rows(page, name):
    found = re.findall("<tr.*?</tr>", element(page, name), re.DOTALL)[2:]
    cells = (re.findall("<t[dh].*?</t[dh]>", row, re.DOTALL) for row in found)
    return [[html.unescape(re.sub("<.*?>", "", cell)).strip() for cell in row] for row in cells]


def test_a_rare_disease_reads_the_same_whatever_its_count():
    pages = [render(finished([20, count, 600 - count])) for count in FEW]
    assert len({tuple(map(tuple, rows(page, "by-disease")[1:])) for page in pages}) == 1
    assert len({element(page, "outcome-d01") + element(page, "outcome-d02") for page in pages}) == 1
    assert [row[1:] for row in rows(pages[0], "by-disease")[1:]] == [
        [*["hidden"] * 4, "unclear", "<5", "600", ""],
        [*["hidden"] * 4, "unclear", "nearly all", "600", ""],
    ]


def test_a_mean_does_not_give_away_the_one_hidden_disease():
    result = finished([25, 2])
    page = render(result)
    assert f"{result.best.results.macro.auc:.3f}" in element(page, "comparison")
    assert f"{result.best.results.macro.ap:.3f}" not in element(page, "comparison")


def test_a_study_with_few_diagnoses_shows_no_figure_and_no_curve():
    page = render(finished([2, 1]))
    assert "Accuracy cannot be stated" in page
    assert "<svg" not in element(page, "curves")
    assert not re.search(r"0\.\d\d", re.sub("<.*?>", " ", element(page, "comparison")))


def test_those_who_already_have_a_disease_cannot_be_counted():
    def row(already):
        result = finished([20, 20])
        eligible = result.study.eligible.copy()
        eligible[np.flatnonzero(~result.study.labels[:, 0])[:already], 0] = False
        table = rows(render(rescored(result, eligible=eligible)), "by-disease")
        return next(row[-2] for row in table if row[0].startswith("Disease 0"))

    assert [row(count) for count in (1, 4, 5)] == ["about 600", "about 600", "595"]


def test_the_cohort_reads_the_same_whatever_its_small_counts():
    def section(count):
        sexes = ["female"] * (400 - count) + ["male"] * 200 + [None] * count
        rule = {"table": "patients", "action": "left out", "reason": "no identifier", "rows": count}
        result = finished(
            [20],
            people={"sex": sexes, "race": ["white"] * 592 + ["Ainu"] * count + ["Sami"] * 4 + ["Inuit"] * (4 - count)},
            attrition={"patients": 900, "patients seen": 900 - count, "patients back": 600 + count, "cases": 600},
            data={"rules_applied": [rule], "events_by_kind": {"diagnosis": 70_000, "procedure": count}},
            notices=(Notice(f"{count} of 900 notes nearly repeat the one before: left out."),),
        )
        return element(render(result), "cohort")

    (page,) = {section(count) for count in FEW}
    assert [row[2:0:-1] for row in rows(page, "attrition")] == [
        ["", "900"],
        ["<5", "about 900"],
        ["about 300", "about 600"],
        ["<5", "600"],
    ]
    cohort = {row[0]: row[1:] for row in rows(page, "characteristics")}
    assert (cohort["female"][0], cohort["male"], cohort["not recorded"]) == ("396 to 399", ["200", "33%"], ["<5", ""])
    assert cohort["all other"][0] == "8"
    assert "Sami" not in page


def test_a_blurred_total_is_blurred_in_the_caveat_too():
    page = render(finished([20], cases=100, attrition={"patients": 103, "cases": 100}))
    assert "About 100 patients prove little" in page
    assert "103 patients" not in page


def test_precision_by_patient_needs_five_hits():
    result = finished([20, 20])
    cells = [(30, 3, 1 / 3), (60, 40, 0.05), (90, 42, 0.5)]
    ranked = tuple(
        PatientRanking(days=d, metric="precision@1", patients=n, value=v, upper_bound=1) for d, n, v in cells
    )
    run = evolve(result.runs[0], results=evolve(result.runs[0].results, by_patient=ranked))
    table = rows(render(evolve(result, runs=(run,))), "patients")
    assert [row[0].partition("days: ")[2] for row in table[::2]] == ["<5 patients", "about 42 patients", "42 patients"]
    assert [row[1] for row in table[1::2]] == ["\N{EN DASH}", "\N{EN DASH}", "0.500"]


@given(st.lists(st.integers(1, 14), min_size=1, max_size=3))
def test_no_small_group_follows_from_the_total(counts):
    shown, total = partition(counts), sum(counts)
    alike = [
        other
        for start in product(range(1, total + 1), repeat=len(counts) - 1)
        if (other := [*start, total - sum(start)])[-1] > 0 and partition(other) == shown
    ]
    for place, count in enumerate(counts):
        if count < 5:
            assert shown[place][0] == "hidden" or len({other[place] for other in alike}) > 2


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6))
def test_stated_counts_never_differ_by_a_few(counts):
    nested = Nested.of(counts)
    stated = {0} | {int(number) for count in counts for number in re.findall(r"(?<!<)\b\d+", nested.show(count))}
    assert all(a == b or abs(a - b) >= 5 for a, b in product(stated, stated))


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), min_size=3, max_size=30))
def test_each_step_of_a_curve_holds_none_or_five(steps):
    running = np.cumsum([*steps, (5, 5)], axis=0)
    kept = safe_steps(*running.T)
    assert kept[-1] == len(running) - 1
    assert not np.isin(np.diff(running[kept], axis=0, prepend=0), FEW).any()


def test_a_curve_does_not_step_with_each_patient():
    rng = np.random.default_rng(0)
    cases = HeldOut.of(rng.random(300), np.arange(300) < 23)
    steps = np.diff(curves.mean([curves.roc(cases)]).y * 23).round(6)
    assert steps.sum() == 23
    assert steps[steps > 0].min() >= 5
    assert not any(group.positives in FEW or group.negatives in FEW for group in curves.calibration_groups(cases))


@given(st.integers(0, 1000))
def test_thresholds_never_differ_by_a_few_alarms(seed):
    rng = np.random.default_rng(seed)
    cases = HeldOut.of(risks := rng.beta(1, 6, 700), rng.random(700) < risks)
    outcome = DiseaseResult(disease="", name="", cases=700, positives=cases.counts()[0])
    shown = safe_decisions(decisions(cases, [0.3]), outcome)
    alarms = np.array([(0, 0), cases.counts(), *((each.true_alarms, each.false_alarms) for each in shown)])
    assert shown
    assert not np.isin(alarms[:, None] - alarms, FEW).any()


def test_one_patients_own_word_for_their_race_is_not_shown():
    assert "Sami" not in render(finished([20], people={"race": ["white"] * 599 + ["Sami"]}))


@pytest.mark.parametrize(
    ("notice", "shown"),
    [
        ("3 patients have no record, and 1 row was cut.", "<5 patients have no record, and <5 row was cut."),
        ("1,998 of 2,000 notes repeat.", "Nearly all of 2,000 notes repeat."),
        ("Left out: 4.", "Left out: <5."),
        ("1,204 of 2,000 notes repeat.", None),
        ("Resumed with 2 of 5 folds already finished.", None),
        ("--top is 4, but the data has only 3 such diseases.", None),
        ("The split is on 2013-01-02; event2vec kept 3% of ICD-9 codes such as 250.1.", None),
    ],
)
def test_counts_in_notices(notice, shown):
    assert without_small_counts(notice) == (shown or notice)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/srv/St Elsewhere/2020/diagnoses.csv: codes are short.", "diagnoses.csv: codes are short."),
        ("St Elsewhere/2020/diagnoses.csv: codes are short.", "diagnoses.csv: codes are short."),
        ("Read postgresql://ann:pw@db.local/ehr.", "Read …."),
        (r"Read C:\Users\ann\labs.csv.", "Read …."),
        ("topics(lexicon=/home/ann/terms.csv)/lr", "topics(lexicon=…)/lr"),
        ("topics(lexicon=ann/terms.csv)/lr", "topics(lexicon=…terms.csv)/lr"),
        ("counts+topics,sda(layers=2)/rf and/or 1 / 2", "counts+topics,sda(layers=2)/rf and/or 1 / 2"),
    ],
)
def test_locations_in_text(text, shown):
    assert without_locations(text, "/srv/St Elsewhere/2020") == shown


def test_settings_keep_locations_and_passwords_to_themselves():
    settings = {
        "data": "host=hush password=hush",
        "code-map": "/home/hush hush/map.csv",
        "warehouse": {"mapping": "/home/a hush/names.toml", "schema": "hush"},
        "topics": {"lexicon": "/home/a hush/terms.csv"},
        "lr": {"c": 0.25},
    }
    page = render(finished([20], study_file=settings, plugins=dict.fromkeys(["warehouse", "topics", "lr"], "x 1.0")))
    assert "c = 0.25" in page
    assert "%5Blr%5D%0Ac%20%3D%200.25" in page  # the study file to download
    assert not re.search("hush|MRN|2015-06-07", page)
