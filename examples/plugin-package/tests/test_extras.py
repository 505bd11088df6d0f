from datetime import timedelta
from fractions import Fraction

import polars as pl
import pytest
import skops.io
from ehrflow_extras import FittedSklearn, Recency, Sklearn

from ehrflow import Context, OptionError, Timelines
from ehrflow.testing import ContractError, check_plugin, sample_records


@pytest.mark.parametrize(
    "plugin", [Recency(), Sklearn(settings="n_estimators=5"), Sklearn(classifier="RidgeClassifier")], ids=repr
)
def test_contract(plugin):
    check_plugin(plugin)


def test_a_record_fades_by_half_in_one_half_life():
    timelines = Timelines.of(sample_records())
    now = timelines.latest(pl.int_range(50, eager=True).to_numpy())
    later = now.with_columns(pl.col("cutoff") + timedelta(days=30))
    fitted = Recency(half_life=30).fit(timelines.cut(now), Context())
    first, second = (fitted.transform(timelines.cut(cases)).matrix for cases in (now, later))
    assert 0.9 < first.max() <= 1
    assert second == pytest.approx(first / 2)


@pytest.mark.parametrize("options", [{"classifier": "os.system"}, {"settings": "depth=3"}, {"settings": "="}])
def test_a_wrong_option_is_named(options):
    with pytest.raises(ContractError) as caught:
        check_plugin(Sklearn(**options))
    assert isinstance(error := caught.value.failures["output"], OptionError)
    assert f"--sklearn.{next(iter(options))}" in str(error)


def test_a_saved_model_cannot_name_other_classes():
    with pytest.raises(TypeError, match="Untrusted"):
        FittedSklearn.from_state({"models": skops.io.dumps([Fraction])})
