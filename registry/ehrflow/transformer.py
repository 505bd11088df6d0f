"""Any representer as a scikit-learn transformer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ehrflow.config.pipelines import Step, parse_representers
from ehrflow.config.settings import Settings
from ehrflow.engine.fitted import transform
from ehrflow.engine.fold import fit_steps
from ehrflow.engine.loading import timelines_for
from ehrflow.engine.parallel import running
from ehrflow.engine.pickling import Unsaved
from ehrflow.studies.reuse import Reuse, units_of
from ehrflow_core import LEAST_PATIENTS, TIME, DataError, Matrix, Records, Timelines, unit_label


class PatientTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns cases into features, for use in a scikit-learn pipeline.

    X is a pandas or polars frame with the columns `patient_id` and `cutoff`. Both `fit` and `transform` see only what
    was known of those patients by those cutoffs. A date as a cutoff means the end of that day.

    `rep` is written as on the command line; `options` are like `{"sda.layers": 2}`.

    Any row may be a test, so with `rep="pretrained"` every row must be one whose future pretraining did not see.

    A pickle holds what was learned, and no records. After loading one, give it some with `set_params(records=...)`.
    """

    def __init__(
        self, records: Records | None, rep: str = "counts", options: Mapping[str, Any] | None = None, seed: int = 0
    ) -> None:
        self.records, self.rep, self.options, self.seed = records, rep, options, seed

    def __sklearn_clone__(self) -> PatientTransformer:
        # The default would copy the records for each fold and candidate.
        return type(self)(**self.get_params(deep=False))

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        return state | {"records": Unsaved(self.records), "_prepared": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        records = state["records"]
        super().__setstate__(state | {"records": records.value if isinstance(records, Unsaved) else records})

    def fit(self, X: Any, y: Any = None) -> PatientTransformer:
        settings = Settings.of({**(self.options or {}), "seed": self.seed})
        steps = parse_representers(self.rep, settings)
        self._prepared: tuple[Records, Timelines] | None = None
        self.reuses_ = Reuse.among(part for step in steps for part in step.walk())
        self.units_ = units_of(self.reuses_)
        # A patient counts once, as in a study, so that one with many rows cannot put a code in a vocabulary.
        latest = self._cases(X).group_by("patient", maintain_order=True).max()
        histories, fitted = self._timelines(steps).cut(latest), dict[str, Step]()
        with running(settings, None) as context:
            fit_steps(steps, histories, context, fitted)
        self.steps_ = tuple(fitted[step.key] for step in steps)
        # Only the codes that several patients have: a rarer one could point to a person.
        whole = self._timelines(steps)
        patients = whole.events.rows.group_by("code").agg(pl.col("patient").n_unique())
        shared = set(whole.events.codes["key"].gather(patients.filter(pl.col("patient") >= LEAST_PATIENTS)["code"]))
        self.units_ = {key: unit_label(unit) for key, unit in self._records().usual_units().items() if key in shared}
        self.units_ |= units_of(self.reuses_)
        self.names_ = transform(self.steps_, histories.take(slice(1))).names
        return self

    def transform(self, X: Any) -> Matrix:
        check_is_fitted(self)
        return transform(self.steps_, self._timelines(self.steps_).cut(self._cases(X))).matrix

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        check_is_fitted(self)
        return np.array(self.names_, dtype=object)

    def _records(self) -> Records:
        if self.records is None:
            raise DataError(
                "A saved PatientTransformer holds no records. Give it some: transformer.set_params(records=...)."
            )
        return self.records

    def _timelines(self, steps: tuple[Step, ...]) -> Timelines:
        records = self._records()
        if self._prepared is None or self._prepared[0] is not records:
            plugins = [part.plugin for step in steps for part in step.walk()]
            with running(Settings(), None) as context:
                converted = records.in_units(self.units_) if self.units_ else records
                self._prepared = records, timelines_for(converted, plugins, context)[0]
        return self._prepared[1]

    def _cases(self, X: Any) -> pl.DataFrame:
        if not {"patient_id", "cutoff"} <= set(getattr(X, "columns", ())):
            raise DataError("X must be a frame with the columns patient_id and cutoff.")
        cases = pl.DataFrame(X[["patient_id", "cutoff"]])
        if not cases["cutoff"].dtype.is_temporal() or cases["cutoff"].has_nulls():
            raise DataError("X's cutoff column must hold a date or a datetime in every row.")
        known = self._records().patients["patient_id"]
        numbers = pl.int_range(len(known), dtype=pl.Int32, eager=True)
        patients = (
            cases["patient_id"].cast(pl.String).replace_strict(known, numbers, default=None, return_dtype=pl.Int32)
        )
        if patients.has_nulls():
            raise DataError(f"Row {patients.is_null().arg_max()} of X names a patient who is not in the records.")
        cutoffs = cases["cutoff"].cast(TIME)
        if cases["cutoff"].dtype == pl.Date:
            cutoffs = cutoffs.dt.offset_by("86399s")
        cases = pl.DataFrame({"patient": patients, "cutoff": cutoffs})
        for reuse in getattr(self, "reuses_", ()):  # An earlier version's pickle has none.
            reuse.require_unseen(cases, self._records())
        return cases
