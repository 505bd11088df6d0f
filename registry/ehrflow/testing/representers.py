"""The contract of a representer."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ehrflow.testing.data import midway_cases, without_future
from ehrflow.testing.inputs import features_for, histories_for
from ehrflow.testing.shared import FittedChecks, for_any_records, require, require_close
from ehrflow_core import Context, EhrflowError, Features, Floats, Form, Histories, OptionError, Records, dense

_LOOKED_AHEAD = (
    "changed when records past the cutoffs and unused codes were removed. Use only the public methods of "
    "`Histories`, and know codes by key: the size and order of `histories.codes` depend on the future."
)


class RepresenterChecks(FittedChecks):
    @property
    def needs(self) -> Form:
        return getattr(self.plugin, "needs", Form.HISTORIES)

    @cached_property
    def cases(self) -> pl.DataFrame:
        return midway_cases(self.records)

    @cached_property
    def variants(self) -> list[Histories] | list[Features]:
        histories = histories_for(self.plugin, self.records, self.cases)
        return [histories] if Form.HISTORIES in self.needs else features_for(self.needs, histories)

    @cached_property
    def trains(self) -> Any:
        return np.flatnonzero(np.arange(len(self.cases)) % 4)

    @property
    def unseen(self) -> Histories | Features:
        return self.variants[0].take(np.arange(0, len(self.cases), 4))

    def fit(self, context: Context) -> Any:
        return self.plugin.fit(self.variants[0].take(self.trains), context)

    def output(self, fitted: Any, inputs: Histories | Features) -> Floats:
        features, gives = fitted.transform(inputs), getattr(self.plugin, "gives", Form.MATRIX)
        require(isinstance(features, Features), "`transform` must return `Features`.")
        matrix = features.matrix
        require(matrix.shape == (len(inputs), len(features.names)), "Give one row a case and one name a column.")
        require(len(features.names), "Give at least one column, even if there was nothing to learn.")
        require(features.origins is None or len(features.origins) == len(features.names), "Give one origin a column.")
        require(matrix.dtype == np.float32, f"The matrix must be float32, not {matrix.dtype}.")
        if not isinstance(matrix, np.ndarray):
            require(matrix.format == "csr" and matrix.indices.dtype == np.int32, "Sparse means CSR with int32 indices.")
        values = dense(matrix)
        require(np.isfinite(values).all(), "The matrix holds NaN or infinity.")
        require(Form.NON_NEGATIVE not in gives or (values >= 0).all(), "`gives` says NON_NEGATIVE, but it is not.")
        if Form.EVENT_VECTORS in gives:
            require(features.vectors and features.sequences, "`gives` says EVENT_VECTORS: give vectors and sequences.")
            require(len(features.sequences.offsets) == len(inputs) + 1, "Give one sequence a case.")
        return values

    def check_output(self) -> None:
        self.output(self.fitted, self.unseen)
        for inputs in self.variants[1:]:
            self.output(self.plugin.fit(inputs, Context()), inputs)

    def check_tiny_input(self) -> None:
        """Ten cases must work, unless a size was set too high for them. Fewer may be refused, with a clear message."""
        inputs = self.variants[0]
        for rows, allowed in (
            (self.trains[:10], OptionError),
            (self.trains[:1], EhrflowError),
            ([0] * 10, EhrflowError),
        ):
            with suppress(allowed):
                self.output(self.plugin.fit(inputs.take(np.array(rows)), Context()), self.unseen)

    def check_cutoff_in_fit(self) -> None:
        if Form.HISTORIES in self.needs:
            cases = self.cases[self.trains]
            blind = self.plugin.fit(histories_for(self.plugin, without_future(self.records, cases), cases), Context())
            message = f"What `fit` learned {_LOOKED_AHEAD}"
            require(blind.transform(self.unseen).names == self.fitted.transform(self.unseen).names, message)
            require_close(self.output(blind, self.unseen), self.expected, message)

    def check_cutoff_in_transform(self) -> None:
        def is_blind_to_the_future(records: Records) -> None:
            cases = midway_cases(records)
            whole, past = (histories_for(self.fitted, r, cases) for r in (records, without_future(records, cases)))
            require_close(self.output(self.fitted, whole), self.output(self.fitted, past), f"Features {_LOOKED_AHEAD}")

        if Form.HISTORIES in self.needs:
            is_blind_to_the_future(self.records)
            for_any_records(is_blind_to_the_future)
