from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from ehrflow_core import Context, Timelines, dense
from ehrflow_plugins.representers.counts import Counts
from ehrflow_plugins.representers.demographic_columns import DemographicColumns
from ehrflow_plugins.representers.demographics import Demographics
from ehrflow_plugins.representers.sparse_rows import stack_rows
from tests.builders import records_of


def histories_of(charts):
    """One list of labs a patient; a capital letter is an abnormal result."""
    results = [(patient, lab) for patient, labs in enumerate(charts) for lab in labs]
    stays = [(patient, patient, 0, 1000) for patient in range(len(charts))]
    events = [(patient, patient, at, 0, "lab", lab.lower()) for at, (patient, lab) in enumerate(results)]
    records = records_of(stays, events, len(charts))
    records.events.replace_column(6, pl.Series("abnormal", [lab.isupper() for _, lab in results], pl.Boolean))
    timelines = Timelines.of(records)
    return timelines.cut(timelines.latest(np.arange(len(charts))))


charts = st.lists(st.text("abcdABC", min_size=1, max_size=8), min_size=1, max_size=9)


@given(charts, charts, st.sampled_from(["log", "linear"]))
def test_counts_equal_a_naive_count_on_another_data_set(training, test, scaling):
    def tally(chart):
        return Counter(chart.lower()) + Counter(filter(str.isupper, chart))

    tallies, scale = list(map(tally, training)), {"log": np.log1p, "linear": float}[scaling]
    kept = [lab for lab in "abcdABC" if 2 <= sum(lab in seen for seen in tallies) <= 0.8 * len(training)]
    expected = [
        [min(1, scale(tally(chart)[lab]) / scale(max(seen[lab] for seen in tallies))) for lab in kept] for chart in test
    ]
    fitted = Counts(scaling=scaling, min_patients=2).fit(histories_of(training), Context())
    features = fitted.transform(histories_of(test))
    np.testing.assert_allclose(dense(features.matrix)[:, 3:], expected, rtol=1e-6)
    assert features.origins == ("", "", "", *(f"lab:LOCAL:{lab.lower()}" for lab in kept))
    assert [name.startswith("abnormal") for name in features.names[3:]] == list(map(str.isupper, kept))
    assert (features.matrix.dtype, features.matrix.indices.dtype) == (np.float32, np.int32)


def test_abnormal_results_can_be_left_out():
    histories = histories_of(["aA", "A", "b"])
    fitted = Counts(min_patients=2, abnormal=False).fit(histories, Context())
    assert fitted.transform(histories).names[3:] == ("lab: a (LOCAL)",)


@pytest.mark.parametrize("representer", [Counts(), Demographics()])
def test_nothing_known_and_no_cases_still_give_columns(representer):
    histories = histories_of(["a", "b"])
    nobody = histories.take(slice(0, 0))
    assert dense(representer.fit(nobody, Context()).transform(histories).matrix).tolist() == [[0, 0, 0]] * 2
    assert representer.fit(histories, Context()).transform(nobody).matrix.shape == (0, 3)


def test_unknown_ages_take_the_training_median_and_rare_races_get_no_column():
    training = pl.DataFrame({"age": [9.0, 45, 45, 45, 90, None], "sex": ["male"] * 6, "race": ["x"] * 5 + ["y"]})
    columns = DemographicColumns.fit(training)
    cases = pl.DataFrame({"age": [None, 90.0], "sex": ["female", None], "race": ["x", "y"]})
    assert columns.names == ("age", "sex: female", "sex: male", "race: x")
    assert columns.matrix(cases).tolist() == [[0.5, 1, 0, 1], [1, 0, 0, 0]]


def test_stacked_blocks_equal_the_whole():
    whole = sparse.random_array((30, 7), density=0.3, format="csr", dtype=np.float32, rng=0)
    stacked = stack_rows([whole[:11], whole[11:11], whole[11:]], whole.shape, 1000)
    np.testing.assert_array_equal(stacked.toarray(), whole.toarray())
