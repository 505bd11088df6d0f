"""Principal components."""

from typing import ClassVar

from attrs import frozen

from ehrflow_core import Context, Features, Form, fit_size, hookimpl, option
from ehrflow_plugins.representers.row_batches import numbered, training_matrix
from ehrflow_plugins.representers.shallow.projection import Projection, principal_axes


@frozen(eq=False)
class FittedPca:
    projection: Projection

    def transform(self, inputs: Features) -> Features:
        scores = self.projection(inputs.matrix)
        return Features(scores, numbered("pca", scores.shape[1]))


@frozen(kw_only=True)
class Pca:
    """Project patients onto the axes of greatest variance."""

    needs: ClassVar[Form] = Form.MATRIX
    gives: ClassVar[Form] = Form.MATRIX

    components: int = option(100, "Length of each patient vector.", minimum=1)

    def fit(self, inputs: Features, context: Context) -> FittedPca:
        matrix = training_matrix(inputs, "pca")
        components = fit_size(self, "pca.components", min(matrix.shape), context)
        return FittedPca(principal_axes(matrix, components, context)[0])


@hookimpl
def ehrflow_representers() -> dict[str, type]:
    return {"pca": Pca}
