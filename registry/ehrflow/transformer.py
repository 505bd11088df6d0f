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
from ehrflow_core import TIME, DataError, Histories, Matrix, Records


class PatientTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns cases into features, for use in a scikit-learn pipeline.

    X is a pandas or polars frame with the columns `patient_id` and `cutoff`. Both `fit` and `transform` see only what
    was known of those patients by those cutoffs. A date as a cutoff means the end of that day.

    `rep` is written as on the command line; `options` are like `{"sda.layers": 2}`.
    """

    def __init__(
        self, records: Records, rep: str = "counts", options: Mapping[str, Any] | None = None, seed: int = 0
    ) -> None:
        self.records, self.rep, self.options, self.seed = records, rep, options, seed

    def __sklearn_clone__(self) -> "PatientTransformer":
        # The default would copy the records for each fold and candidate.
        return type(self)(**self.get_params(deep=False))

    def fit(self, X: Any, y: Any = None) -> "PatientTransformer":
        settings = Settings.of({**(self.options or {}), "seed": self.seed})
        steps = parse_representers(self.rep, settings)
        with running(settings, None) as context:
            self.timelines_, _ = timelines_for(self.records, [s.plugin for step in steps for s in step.walk()], context)
            histories, fitted = self._histories(X), dict[str, Step]()
            fit_steps(steps, histories, context, fitted)
        self.steps_ = tuple(fitted[step.key] for step in steps)
        self.names_ = transform(self.steps_, histories.take(slice(1))).names
        return self

    def transform(self, X: Any) -> Matrix:
        check_is_fitted(self)
        return transform(self.steps_, self._histories(X)).matrix

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        check_is_fitted(self)
        return np.array(self.names_, dtype=object)

    def _histories(self, X: Any) -> Histories:
        if not {"patient_id", "cutoff"} <= set(getattr(X, "columns", ())):
            raise DataError("X must be a frame with the columns patient_id and cutoff.")
        cases = pl.DataFrame(X[["patient_id", "cutoff"]])
        if not cases["cutoff"].dtype.is_temporal() or cases["cutoff"].has_nulls():
            raise DataError("X's cutoff column must hold a date or a datetime in every row.")
        known = self.records.patients["patient_id"]
        numbers = pl.int_range(len(known), dtype=pl.Int32, eager=True)
        patients = (
            cases["patient_id"].cast(pl.String).replace_strict(known, numbers, default=None, return_dtype=pl.Int32)
        )
        if patients.has_nulls():
            raise DataError(f"Row {patients.is_null().arg_max()} of X names a patient who is not in the records.")
        cutoffs = cases["cutoff"].cast(TIME)
        if cases["cutoff"].dtype == pl.Date:
            cutoffs = cutoffs.dt.offset_by("86399s")
        return self.timelines_.cut(pl.DataFrame({"patient": patients, "cutoff": cutoffs}))
