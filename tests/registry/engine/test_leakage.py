"""The runner's promises, checked end to end."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ehrflow
from ehrflow_core import Context
from ehrflow_plugins.simulator import write_hospital
from tests.builders import day, hospital

QUICK = {"grouping": "category", "targets": "244,428,250", "progress": False, "explain": False}
SMALL = {"last_admission": {"folds": 2, "resamples": 20}, "rf": {"trees": 10}, "sda": {"units": 8, "layers": 2}}
PIPELINES = ["sda/rf", "event2vec/pdps", "timeline/multitask(max-steps=16)", "counts+topics(count=3)/lr"]


def predictions(tables, pipelines=PIPELINES, **more):
    return ehrflow.compare(tables, pipelines, **QUICK, **SMALL | more).predictions


@pytest.fixture(scope="module")
def small():
    return hospital(120)


@pytest.fixture(scope="module")
def reference(small):
    return predictions(small)


def quick(tables, **more):
    """One pipeline that reads every kind of event, and is cheap enough for many examples."""
    return ehrflow.run(tables, rep="timeline", pred="lr(c=0.1)", **QUICK, **SMALL | more).predictions


@pytest.fixture(scope="module")
def quick_reference(small):
    return quick(small)


def test_no_patient_is_in_two_folds(small):
    found = predictions(small, ["counts/lr"], last_admission={"gap_days": 250})
    by_patient = found.group_by("patient_id").agg(pl.col("fold", "cutoff").n_unique())
    assert (by_patient["fold"].max(), by_patient["cutoff"].max() > 1) == (1, True)


def shuffled(tables, seed):
    return {name: table.sample(fraction=1, shuffle=True, seed=seed) for name, table in tables.items()}


def test_neither_row_order_nor_jobs_changes_any_pipelines_result(small, reference):
    assert predictions(shuffled(small, 1), jobs=3).equals(reference)


@settings(max_examples=12)
@given(st.integers(1, 9999), st.integers(1, 4))
def test_neither_row_order_nor_jobs_changes_a_result(small, quick_reference, seed, jobs):
    assert quick(shuffled(small, seed), jobs=jobs).equals(quick_reference)


def test_another_seed_gives_another_result(small):
    assert not predictions(small, ["counts/lr"], seed=1).equals(predictions(small, ["counts/lr"]))


def rewritten(tables, chosen):
    """The rows for which `chosen` holds get codes, values and words that the data did not have."""
    changes = {
        "diagnoses": {"code": pl.when(pl.col("code") == "2449").then(pl.lit("0389")).otherwise(pl.lit("2449"))},
        "medications": {"code": pl.lit("abacavir")},
        "labs": {"code": pl.lit("albumin"), "value": pl.lit(99.0)},
        "notes": {"text": pl.lit("Pneumonia and sepsis.")},
    }
    return tables | {
        name: tables[name].with_columns(
            pl.when(chosen).then(new).otherwise(old).alias(old) for old, new in columns.items()
        )
        for name, columns in changes.items()
    }


def require_no_leak(small, reference, predict, fold, stride, offset):
    tested = reference.filter(fold=fold)
    cutoffs = dict(tested.select("patient_id", "cutoff").unique().sort("patient_id").rows())
    strangers = list(cutoffs)[offset::stride]
    future = pl.col("date") > pl.col("patient_id").replace_strict(cutoffs, default=None)
    changed = predict(rewritten(small, future | pl.col("patient_id").is_in(strangers)))
    before, after = (frame.filter(~pl.col("patient_id").is_in(strangers), fold=fold) for frame in (reference, changed))
    assert not after["label"].equals(before["label"])
    assert np.allclose(after["score"], before["score"], rtol=1e-4, atol=0)


def test_no_pipeline_sees_a_cases_future_or_another_test_patient(small, reference):
    require_no_leak(small, reference, predictions, fold=0, stride=3, offset=0)


@settings(max_examples=12)
@given(st.integers(0, 1), st.integers(2, 9), st.integers(0, 9))
def test_neither_a_cases_future_nor_another_test_patient_changes_its_scores(
    small, quick_reference, fold, stride, offset
):
    require_no_leak(small, quick_reference, quick, fold, stride, offset)


def test_split_point_learns_nothing_from_after_the_split(small):
    design = {"eval": "split-point", "split_point": {"date": day(600).date(), "resamples": 20}}
    before, after = (predictions(tables, **design) for tables in (small, rewritten(small, pl.col("date") > day(600))))
    assert not after["label"].equals(before["label"])
    assert np.allclose(after["score"], before["score"], rtol=1e-4, atol=0)


def test_testing_by_date_learns_nothing_from_after_it(small):
    design = {"at": "discharge", "horizon": "90d,1y", "test_from": day(700).date(), "rep": "counts", "pred": "lr"}
    changed = rewritten(small, pl.col("date") > day(760))
    before, after = (
        ehrflow.run(tables, **QUICK, **design).predictions.filter(pl.col("cutoff") <= day(760))
        for tables in (small, changed)
    )
    assert not after["label"].equals(before["label"])
    assert np.allclose(after["score"], before["score"], rtol=1e-4, atol=0)


@pytest.fixture(scope="module")
def traps(tmp_path_factory):
    def load(layout):
        folder = tmp_path_factory.mktemp(layout) / "traps"
        write_hospital(folder, layout=layout, patients=2500, signal="random", notes=False, context=Context())
        return ehrflow.load(folder, source=layout, progress=False)

    return {layout: load(layout) for layout in ("mimic", "warehouse")}


@pytest.mark.parametrize(
    ("layout", "design"),
    [
        ("mimic", {"last_admission": {"resamples": 20, "folds": 2}}),
        ("mimic", {"next_admission": {"resamples": 20, "folds": 2}}),
        ("warehouse", {"next_admission": {"resamples": 20, "folds": 2}}),
        ("warehouse", {"split_point": {"resamples": 20, "test_share": 0.5}}),
        ("mimic", {"horizons": "1y", "horizon": {"resamples": 20, "folds": 2}, "at": "admission+48h"}),
        ("warehouse", {"horizons": "1y", "horizon": {"resamples": 20, "folds": 2}, "at": "yearly"}),
    ],
)
def test_a_random_future_stays_at_chance_despite_the_traps(traps, layout, design):
    result = ehrflow.run(traps[layout], **design, rep="counts", pred="lr", top=15, progress=False, explain=False)
    assert result.best.results.macro.auc == pytest.approx(0.5, abs=0.035)
