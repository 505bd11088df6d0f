"""A linear support vector machine."""

from typing import ClassVar

from attrs import frozen

from ehrflow_core import hookimpl
from ehrflow_plugins.predictors.linear.base import LinearPredictor
from ehrflow_plugins.predictors.linear.solver import Loss, SquaredHinge


@frozen(kw_only=True)
class Svm(LinearPredictor):
    """A linear support vector machine for each disease, with the squared hinge loss.

    After `event2vec` it learns from the decayed sum of the events' one-hot vectors.
    """

    loss: ClassVar[Loss] = SquaredHinge()


@hookimpl
def ehrflow_predictors() -> dict[str, type]:
    return {"svm": Svm}
