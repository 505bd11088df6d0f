"""The floor of a comparison: what age and sex alone predict."""

from typing import ClassVar

from attrs import frozen

from ehrflow_core import Context, Features, Form, Histories, hookimpl
from ehrflow_plugins.representers.demographic_columns import DemographicColumns


@frozen
class FittedDemographics:
    columns: DemographicColumns

    def transform(self, inputs: Histories) -> Features:
        return Features(self.columns.matrix(inputs.cases), self.columns.names)


@frozen(kw_only=True)
class Demographics:
    """Age and sex alone: the floor that a representation of the record has to beat."""

    needs: ClassVar[Form] = Form.HISTORIES
    gives: ClassVar[Form] = Form.MATRIX | Form.NON_NEGATIVE

    def fit(self, inputs: Histories, context: Context) -> FittedDemographics:
        return FittedDemographics(DemographicColumns.fit(inputs.cases, race=False))


@hookimpl
def ehrflow_representers() -> dict[str, type]:
    return {"demographics": Demographics}
