import numpy as np
import pytest

from ehrflow_core import FollowUp, Labels
from ehrflow_plugins.predictors.hazards import Hazards, cumulative_risks


def hazards_of(horizons, days, cause):
    days, cause = np.array(days, float)[:, None], np.array(cause)[:, None]
    follow_up = FollowUp(horizons, np.minimum(days, horizons[-1]), cause * (days <= horizons[-1]))
    unused = np.zeros((len(days), len(horizons)), bool)
    rest = {"patients": np.arange(len(days)), "extra": unused[:, 0], "diseases": (), "grouping": "ccs"}
    return Hazards.of(Labels(values=unused, eligible=unused, present=unused, follow_up=follow_up, **rest))


def aalen_johansen(days, cause, horizon):
    free, incidence = 1.0, 0.0
    for day in np.unique(days[days <= horizon]):
        at_risk, today = (days >= day).sum(), cause[days == day]
        incidence += free * (today == 1).sum() / at_risk
        free *= 1 - (today > 0).sum() / at_risk
    return incidence


@pytest.mark.parametrize("horizons", [(365,), (30, 365, 1825)])
@pytest.mark.parametrize("means", [(500, 300, 400), (200, 3000, 200), (1e9, 800, 1e9)])
def test_base_rates_compound_to_the_cumulative_incidence(horizons, means):
    times = np.ceil(np.random.default_rng(0).exponential(means, (20_000, 3)))
    days, cause = times.min(axis=1), times.argmin(axis=1)
    risks = cumulative_risks(hazards_of(horizons, days, cause).base_log_odds(), len(horizons))[0]
    followed = [horizon < 4 * means[0] for horizon in horizons]
    expected = [aalen_johansen(days, cause, horizon) for horizon in horizons]
    assert risks[followed] == pytest.approx(np.array(expected)[followed], rel=0.02)


def test_what_each_kind_of_case_teaches():
    days, cause = [5, 15, 8, 12, 99, np.nan, 3, 10], [1, 1, 0, 0, 0, 0, 2, 1]
    hazards = hazards_of((10, 20), days, cause)
    assert hazards.values[:, 0].tolist() == [[1, 0], [0, 1], *[[0, 0]] * 5, [1, 0]]
    early, late, censored, _, through, not_at_risk, died, on_the_day = hazards.weights[:, 0].tolist()
    assert (early, late, through, not_at_risk, on_the_day) == ([1, 0], [1, 1], [1, 1], [0, 0], [1, 0])
    assert 0 == censored[1] < censored[0] < 1
    assert 0 < died[1] < died[0] < 1
