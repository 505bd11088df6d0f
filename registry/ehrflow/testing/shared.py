"""The checks that every plugin must pass, and those for any plugin that is fitted."""

import io
import json
import pickle
import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any

import attrs
import numpy as np
from hypothesis import HealthCheck, given, settings

from ehrflow.config.options import configure, resolved
from ehrflow.testing import data
from ehrflow_core import Context, Floats, Ints, Records
from ehrflow_core.outputs import fitted_class, pack, unpack

_EXAMPLES = 12


def require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def require_close(found: Floats, expected: Floats, message: str) -> None:
    """Equal but for float32 rounding, which differs with the size of a batch."""
    tolerance = 1e-4 * float(np.abs(expected).max(initial=1e-2))
    require(found.shape == expected.shape and np.allclose(found, expected, rtol=1e-3, atol=tolerance), message)


def for_any_records(test: Callable[[Records], None]) -> None:
    repeatable = settings(
        max_examples=_EXAMPLES,
        derandomize=True,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    repeatable(given(data.records())(test))()


class Checks:
    """Each method named `check_...` is one check."""

    def __init__(self, plugin: Any, records: Records | None = None) -> None:
        self.plugin, self._records = plugin, records

    @property
    def records(self) -> Records:
        return self._records or data.sample_records()

    def check_options(self) -> None:
        kind = type(self.plugin)
        require(attrs.has(kind) and attrs.inspect(kind).is_frozen, "A plugin must be a frozen attrs class.")
        require(kind.__doc__, "Give the class a docstring: its first line is shown by `ehrflow plugins`.")
        written = resolved(self.plugin)
        require(resolved(configure(kind, written, "--")) == written, "The options change in a study file.")


class FittedChecks(Checks):
    """For representers and predictors. Inputs are `Histories` or `Features`, and outputs a dense matrix."""

    def fit(self, context: Context) -> Any:
        raise NotImplementedError

    def output(self, fitted: Any, inputs: Any) -> Floats:
        raise NotImplementedError

    @property
    def unseen(self) -> Any:
        """Inputs that were not fitted on."""
        raise NotImplementedError

    @cached_property
    def fitted(self) -> Any:
        return self.fit(Context())

    @cached_property
    def expected(self) -> Floats:
        return self.output(self.fitted, self.unseen).copy()

    def check_determinism(self) -> None:
        expected = self.expected
        np.random.random()  # noqa: NPY002  Move the global generators on, so that seeding them shows too.
        if torch := sys.modules.get("torch"):
            torch.rand(1)
        before = _global_random_state()
        again = self.output(self.fitted, self.unseen)
        require(np.array_equal(again, expected), "The same input gave two outputs. Keep no state, and change no input.")
        refitted = self.output(self.fit(Context(jobs=2)), self.unseen)
        require(
            np.array_equal(refitted, expected),
            "A second fit, with the same seed and two jobs, gave other output. Draw from `context.rng`, "
            "split work in a way that does not depend on `jobs`, and change no input.",
        )
        require(
            _global_random_state() == before,
            "`fit` used a global random generator, which folds in other threads share. Draw from `context.rng`.",
        )

    def check_row_independence(self) -> None:
        rows = np.arange(len(self.expected))
        parts: list[Ints] = [rows[::-1].copy(), rows[::3].copy(), rows[:1], rows[-1:], rows[[1, 1, 2]]]
        for part in parts:
            found = self.output(self.fitted, self.unseen.take(part))
            require_close(found, self.expected[part], "A row's output depends on the other rows that come with it.")

    def check_empty_input(self) -> None:
        found = self.output(self.fitted, self.unseen.take(np.arange(0)))
        require(found.shape == (0, self.expected.shape[1]), "No rows in must give no rows out, and the same columns.")

    def check_saving(self) -> None:
        state, arrays = pack(self.fitted)
        np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
        file.seek(0)
        reopened = unpack(json.loads(json.dumps(state, allow_nan=False)), np.load(file), fitted_class(self.plugin))
        require(
            np.array_equal(self.output(reopened, self.unseen), self.expected),
            "Saved and opened again, the fitted object gives other output.",
        )


def _global_random_state() -> bytes:
    torch = sys.modules.get("torch")
    return pickle.dumps([np.random.get_state(), torch and torch.get_rng_state().numpy()])  # noqa: NPY002
