from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from ehrflow_extras.naive_bayes import NaiveBayes
from ehrflow_extras.recency import Recency

from ehrflow import Context, Features, Labels, Timelines
from ehrflow.testing import check_plugin, sample_records


@pytest.mark.parametrize("plugin", [Recency(), NaiveBayes()], ids=repr)
def test_contract(plugin):
    check_plugin(plugin)


def test_a_record_fades_by_half_in_one_half_life():
    timelines = Timelines.of(sample_records())
    now = timelines.latest(np.arange(50))
    later = now.with_columns(pl.col("cutoff") + timedelta(days=30))
    fitted = Recency(half_life=30).fit(timelines.cut(now), Context())
    first, second = (fitted.transform(timelines.cut(cases)).matrix for cases in (now, later))
    assert 0.9 < first.max() <= 1
    assert second == pytest.approx(first / 2)


def test_one_feature_gives_the_risks_with_and_without_it():
    exposed = np.repeat([1, 1, 0, 0], [300, 700, 100, 900])[:, None]
    ill = np.repeat([True, False, True, False], [300, 700, 100, 900])[:, None]
    features = Features(exposed.astype(np.float32), ("exposure",))
    labels = Labels(
        values=ill,
        eligible=np.ones_like(ill),
        present=np.zeros_like(ill),
        patients=np.arange(len(ill)),
        extra=np.zeros(len(ill), bool),
        diseases=("illness",),
        grouping="exact",
    )
    log_odds = NaiveBayes().fit(features, labels, Context()).predict(features)[[0, -1], 0]
    assert 1 / (1 + np.exp(-log_odds)) == pytest.approx([0.3, 0.1], abs=0.003)
