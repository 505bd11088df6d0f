import json

import attrs
import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import ehrflow
from ehrflow_plugins.representers.counts import Counts
from tests.builders import CAUSE, EFFECT

QUICK = {"grouping": "category", "progress": False}


@pytest.fixture(scope="module")
def comparison(records):
    return ehrflow.compare(records, ["counts/lr", "pca(components=3)/tree"], **QUICK)


@pytest.fixture
def fits(monkeypatch):
    """The options with which `counts` was fitted, once for each fit."""
    seen, fit = [], Counts.fit
    monkeypatch.setattr(Counts, "fit", lambda self, *arguments: seen.append(self) or fit(self, *arguments))
    return seen


def test_results_follow_from_the_predictions(comparison):
    for row in comparison.by_disease.iter_rows(named=True):
        pairs = comparison.predictions.filter(rep=row["rep"], disease=row["disease"])
        assert (row["cases"], row["positives"]) == (len(pairs), pairs["label"].sum())
        for name, metric in (
            ("pooled_auc", roc_auc_score),
            ("ap", average_precision_score),
            ("brier", brier_score_loss),
        ):
            assert row[name] == pytest.approx(metric(pairs["label"], pairs["score"]), rel=1e-5)
        folds = [(f["label"].sum() * (1 - f["label"]).sum(), f) for f in pairs.partition_by("fold")]
        right = sum(count * roc_auc_score(f["label"], f["score"]) for count, f in folds if count)
        assert row["auc"] == pytest.approx(right / sum(count for count, _ in folds))
        assert row["ap_interval"][0] < row["ap"] < row["ap_interval"][1]
        assert row["auc_interval"][0] < row["auc"] < row["auc_interval"][1]
    means = comparison.by_disease.group_by("rep", maintain_order=True).agg(pl.mean("auc"))
    assert np.allclose(comparison.summary["auc"], means["auc"])


def test_a_planted_cause_is_found_and_risks_are_calibrated(comparison):
    assert comparison.by_disease.filter(rep="counts", disease=EFFECT)["auc"][0] > 0.85
    assert comparison.top_events.filter(rep="counts", disease=EFFECT)["name"][0].lower() == CAUSE
    assert comparison.summary["expected_over_observed"].is_between(0.85, 1.15).all()


def test_a_comparison_has_a_floor_and_paired_differences(comparison):
    assert [run.floor for run in comparison.runs] == [False, False, True]
    best, floor = comparison.best, comparison.runs[-1]
    assert floor.difference.auc == pytest.approx(floor.results.macro.auc - best.results.macro.auc)
    assert floor.difference.auc_interval[0] < floor.difference.auc < floor.difference.auc_interval[1]
    aucs = [[disease.auc for disease in run.results.by_disease] for run in (floor, best)]
    assert floor.difference.p_value == pytest.approx(stats.ttest_rel(*aucs).pvalue)


def test_subgroups_cover_every_case_and_small_ones_are_marked(comparison):
    groups = comparison.subgroups.filter(rep="counts")
    assert dict(groups.group_by("attribute").agg(pl.sum("cases")).rows()) == dict.fromkeys(
        ["sex", "age", "race"], comparison.cohort["cases"]
    )
    assert groups.filter(pl.col("cases") < 100)["too_small"].all()


def test_a_pipeline_scores_the_same_alone_as_in_company(records, comparison):
    alone = ehrflow.run(records, rep="counts", pred="lr", **QUICK)
    assert alone.predictions.equals(comparison.predictions.filter(rep="counts"))


def test_a_shared_representer_is_fitted_once_a_fold(records, fits):
    ehrflow.compare(records, ["counts/lr", "counts/tree", "pca/lr", "counts+pca/lr"], explain=False, **QUICK)
    assert len(fits) == 5


def test_notes_are_not_opened_unless_a_plugin_needs_them(records):
    opened = []
    watched = attrs.evolve(records, notes=lambda: opened.append(1) or records.notes())
    ehrflow.run(watched, rep="counts", pred="lr", **QUICK)
    assert not opened
    ehrflow.compare(watched, ["topics(count=3)/lr", "counts+topics(count=2)/lr"], **QUICK)
    assert opened == [1]


def test_tuning_finds_the_better_option_and_repeats_no_work(records, fits, tmp_path):
    search = {"pca.components": [1, 14]}
    result = ehrflow.tune(records, search, rep="pca", pred="lr", targets=EFFECT, out=tmp_path / "out", **QUICK)
    assert result.tuning.best == {"pca.components": 14}
    assert len(fits) == 6 * 3 + 5  # three inner folds in each of six searches, then the five outer fits
    assert pl.read_csv(tmp_path / "out" / "trials.csv").shape == (12, 4)
    again = ehrflow.run(records, config=tmp_path / "out" / "study.toml", progress=False)
    assert again.study_file["pca"]["components"] == 14


def test_a_folds_choice_does_not_depend_on_its_test_patients(tables):
    def tuned(data):
        return ehrflow.tune(
            data,
            {"pca.components": "1..12"},
            trials=3,
            rep="pca",
            pred="lr",
            targets=EFFECT,
            last_admission={"folds": 2},
            **QUICK,
        )

    before = tuned(tables)
    tested = pl.col("patient_id").is_in(before.predictions.filter(fold=0)["patient_id"].implode())
    after = tuned(tables | {"medications": tables["medications"].filter(~tested)})
    assert after.trials.filter(fold="0").equals(before.trials.filter(fold="0"))
    assert not after.trials.filter(fold="1").equals(before.trials.filter(fold="1"))


def test_pandas_frames_and_a_folder_give_the_same_study(tables, folder, comparison):
    expected = comparison.predictions.filter(rep="counts")
    for data in ({name: table.to_pandas() for name, table in tables.items()}, folder):
        assert ehrflow.run(data, source="warehouse", rep="counts", pred="lr", **QUICK).predictions.equals(expected)


def test_a_result_shows_in_a_notebook(comparison):
    assert "counts/lr" in repr(comparison)
    assert "counts/lr" in comparison._repr_html_()
    json.dumps(comparison.as_json(), allow_nan=False)


def test_a_representer_works_in_a_scikit_learn_pipeline(records, comparison):
    cases = comparison.predictions.filter(rep="counts", disease=EFFECT).to_pandas()
    transformer = ehrflow.PatientTransformer(records, "counts")
    pipeline = make_pipeline(transformer, DecisionTreeClassifier(max_depth=1))
    assert cross_val_score(pipeline, cases[["patient_id", "cutoff"]], cases["label"], scoring="roc_auc").mean() > 0.85
    assert transformer.fit_transform(cases).shape[1] == len(transformer.get_feature_names_out())


def test_a_study_leaves_the_callers_thread_settings_as_they_were(records):
    import threadpoolctl
    import torch

    before = threadpoolctl.threadpool_info(), torch.get_num_threads()
    ehrflow.run(records, rep="counts", pred="lr", **QUICK)
    assert (threadpoolctl.threadpool_info(), torch.get_num_threads()) == before
