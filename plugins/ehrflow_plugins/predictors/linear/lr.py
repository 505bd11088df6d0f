"""Logistic regression."""

from typing import ClassVar

from attrs import frozen

from ehrflow_core import hookimpl
from ehrflow_plugins.predictors.linear.base import LinearPredictor
from ehrflow_plugins.predictors.linear.solver import LOGISTIC, Loss


@frozen(kw_only=True)
class Lr(LinearPredictor):
    """Logistic regression for each disease, with an L2 penalty chosen on the training patients.

    After `event2vec` it learns from the decayed sum of the events' one-hot vectors.
    """

    loss: ClassVar[Loss] = LOGISTIC


@hookimpl
def ehrflow_predictors() -> dict[str, type]:
    return {"lr": Lr}
