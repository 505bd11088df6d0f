import datetime as dt

import attrs
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ehrflow_core import Context, DataError, OptionError, Scores
from ehrflow_core.assemble import assemble
from ehrflow_plugins.evaluators.last_admission import LastAdmission
from ehrflow_plugins.evaluators.split_point import SplitPoint
from ehrflow_plugins.sources.warehouse import Warehouse
from tests.builders import ask, charts, day, hospital, records_of

EXACT = ask(grouping="exact")


def scored_pairs(study):
    """{(patient, cutoff): {disease: label}} over the eligible pairs of the study's own cases."""
    return {
        (case["patient"], case["cutoff"]): {
            disease: bool(study.labels[row, column])
            for column, disease in enumerate(study.diseases["disease"])
            if study.eligible[row, column]
        }
        for row, case in enumerate(study.cases.iter_rows(named=True))
        if not case["extra"]
    }


def naive_last_admission(stays, events, gap, repeats):
    diagnoses = {stay: code for _, stay, _, _, kind, code in events if kind == "diagnosis"}
    expected = {}
    for patient in range(6):
        merged = []
        for _, stay, start, end in sorted((s for s in stays if s[0] == patient), key=lambda s: s[2]):
            if merged and start <= merged[-1]["end"]:
                merged[-1]["end"] = max(merged[-1]["end"], end)
            else:
                merged.append({"start": start, "end": end, "codes": set()})
            merged[-1]["codes"].add(diagnoses[stay])
        joined = [n > 0 and (gap is None or s["start"] - merged[n - 1]["end"] <= gap) for n, s in enumerate(merged)]
        for n, stay in enumerate(merged):
            if joined[n] and not any(joined[n + 1 : n + 2]):
                had = set() if repeats else set().union(*(earlier["codes"] for earlier in merged[:n]))
                labels = {code: code in stay["codes"] for code in set(diagnoses.values()) - had}
                expected[patient, day(merged[n - 1]["end"])] = labels
    return expected


def recorded(events):
    return sorted({code for *_, kind, code in events if kind == "diagnosis"})


@given(charts(), st.sampled_from([None, 8, 29]), st.booleans(), st.booleans())
def test_last_admission_labels_equal_a_naive_loop(chart, gap, repeats, extras):
    expected = naive_last_admission(*chart, gap, repeats)
    outcome = attrs.evolve(ask(grouping="exact", targets=recorded(chart[1]), include_repeats=repeats), extras=extras)
    if len({patient for patient, _ in expected}) < 2:
        with pytest.raises(DataError):
            LastAdmission(gap_days=gap).design(records_of(*chart), outcome, Context())
    else:
        assert scored_pairs(LastAdmission(gap_days=gap).design(records_of(*chart), outcome, Context())) == expected


@given(charts(), st.integers(12, 20), st.booleans())
def test_split_point_labels_equal_a_naive_loop_and_learn_nothing_after_the_split(chart, split, repeats):
    stays, events = chart
    stays = [
        *stays,
        *((p, len(stays) + 3 * p + n, at, at) for p in range(6) for n, at in enumerate([-9, split - 1, split + 12])),
    ]
    events = [*events, *((patient, None, -9, 0, "lab", "a") for patient in range(6))]
    outcome = ask(grouping="exact", targets=recorded(events), include_repeats=repeats)
    evaluator = SplitPoint(date=day(split).date(), horizon_days=12, test_share=0.5)
    study = evaluator.design(records_of(stays, events), outcome, Context())
    assert study.learn_until == day(split).replace(hour=23, minute=59, second=59)
    assert study.cases["scored"].sum() == 3
    for (patient, cutoff), labels in scored_pairs(study).items():
        at = (cutoff - day(0)).days
        assert at in (split, split - 12)
        own = [(*stays[stay][2:], code) for p, stay, _, _, kind, code in events if p == patient and kind == "diagnosis"]
        own = [(start, end, code) for start, end, code in own if at == split or end <= split]
        barred = {code for start, end, code in own if start <= at and (at < end or not repeats)}
        got = {code for start, _, code in own if at < start <= at + 12}
        assert labels == {code: code in got for code in study.diseases["disease"] if code not in barred}


@pytest.fixture(scope="module")
def records():
    return Warehouse().load(hospital(400), Context())


def test_folds_are_even_and_depend_on_the_seed(records):
    first, second = (LastAdmission(gap_days=200).design(records, EXACT, Context(seed=seed)) for seed in (0, 1))
    assert first.cases["patient"].is_duplicated().any()
    sizes = np.bincount(first.patient_folds[first.patient_folds >= 0])
    assert len(sizes) == 5
    assert sizes.max() - sizes.min() <= 1
    assert (first.patient_folds != second.patient_folds).any()


@pytest.mark.parametrize("grouping", ["ccs", "category", "exact"])
def test_a_recoded_disease_is_not_a_new_one(grouping):
    visits = pl.DataFrame({"patient_id": ["a", "a", "b", "b"], "time": [day(0), day(50)] * 2, "kind": "diagnosis"})
    events = visits.with_columns(
        code=pl.Series(["4019", "I10", "486", "I10"]), system=pl.Series(["ICD9CM", "ICD10CM"] * 2)
    )
    records = assemble(patients=pl.DataFrame({"patient_id": ["a", "b"]}), events=events)
    study = LastAdmission().design(records, ask(grouping=grouping, targets=("I10",)), Context())
    assert study.eligible[:, 0].tolist() == study.labels[:, 0].tolist() == [False, True]


def test_targets_are_found_by_group_name_or_code(records):
    def targets(*names):
        return LastAdmission().design(records, ask(targets=names), Context()).diseases["disease"].to_list()

    assert targets("108", "244.9", "essential hypertension") == ["108", "48", "98"]
    assert targets("heart") == ["108"]  # It is the one match in this data.
    with pytest.raises(OptionError, match="gizzard"):
        targets("gizzard")


def test_split_point_refuses_shifted_dates_and_an_unobserved_horizon(records):
    with pytest.raises(DataError, match="one calendar"):
        SplitPoint().design(attrs.evolve(records, shared_calendar=False), EXACT, Context())
    with pytest.raises(OptionError, match="not observed"):
        SplitPoint(date=day(1300).date(), horizon_days=2000).design(records, EXACT, Context())


def test_split_point_censors_those_whose_observation_ends_early(records):
    periods = pl.DataFrame({"patient": range(400), "start": day(-10), "end": [day(2000), day(700)] * 200})
    observed = attrs.evolve(records, periods=periods.cast({"patient": pl.Int32}))
    study = SplitPoint(date=day(600).date()).design(observed, EXACT, Context())
    left = (study.cases["patient"] % 2 == 1).to_numpy()[study.scored]
    censored, known = (
        (study.censored & (study.follow_up.days > 0))[study.scored],
        (study.eligible & ~study.labels)[study.scored],
    )
    assert (censored[left].any(), known[left].any(), censored[~left].any()) == (True, False, False)


def test_the_papers_cohort_rules_and_set_sizes(records):
    sizes = {"test_patients": 20, "validation_patients": 30, "train_patients": 40}
    evaluator = SplitPoint(date=dt.date(2011, 6, 30), require_new_diagnosis=True, min_test_records=5, **sizes)
    study = evaluator.design(records, EXACT, Context())
    assert len(study.scored) == 20
    assert study.labels[study.scored].any(axis=1).all()
    assert (study.patient_folds == -2).sum() == 30
    training = study.cases["trains"].to_numpy() & (study.case_folds == -1)
    assert training.sum() == 40
    positives = study.labels[training].sum(axis=0)
    fewer = attrs.evolve(evaluator, min_positives=int(positives.max())).design(records, EXACT, Context())
    assert fewer.diseases.equals(study.diseases.filter(positives == positives.max()))


def test_precision_by_patient_equals_a_naive_loop(records):
    evaluator = SplitPoint(date=dt.date(2011, 3, 1), test_share=0.6, resamples=20)
    study = evaluator.design(records, EXACT, Context())
    risks = np.random.default_rng(0).random(study.labels[study.scored].shape)
    results = evaluator.score(study, Scores(risks, np.zeros((1, risks.shape[1]))), Context())
    assert len(results.by_patient) == 16
    for found in results.by_patient:
        values, bounds = [], []
        for case in study.scored:
            soon = set(np.flatnonzero(study.labels[case] & (study.follow_up.days[case] <= found.days)))
            ranked = sorted(np.flatnonzero(study.at_risk(case)), key=lambda disease: -risks[case, disease])
            if soon:
                depth = len(soon) if found.metric == "r-precision" else int(found.metric[-1])
                values.append(len(soon & set(ranked[:depth])) / depth)
                bounds.append(min(len(soon), depth) / depth)
        assert (found.value, found.upper_bound) == pytest.approx((np.mean(values), np.mean(bounds)))
    right = ((risks >= 0.6) == study.labels[study.scored])[:, 0]
    assert results.by_disease[0].accuracy == pytest.approx(np.average(right, weights=study.weights(study.scored)[:, 0]))
