"""The contract of a predictor."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from attrs import evolve

from ehrflow.config.pipelines import gives_of, needs_of
from ehrflow.testing.data import midway_cases
from ehrflow.testing.inputs import features_for, histories_for
from ehrflow.testing.shared import FittedChecks, require
from ehrflow_core import Bools, Context, EhrflowError, Features, Floats, Form, Labels, OptionError, ScoresHeldOut, dense

# Two ordinary diseases; then those with one positive, no positive, no negative and no eligible case.
_DISEASES = ("428", "250", "401", "584", "486", "999")


class PredictorChecks(FittedChecks):
    @cached_property
    def variants(self) -> list[Features]:
        histories = histories_for(self.plugin, self.records, midway_cases(self.records))
        return features_for(needs_of(self.plugin), histories)

    @cached_property
    def marked(self) -> Bools:
        """About half of the cases, told from the rest by the columns that vary most."""
        values = dense(self.variants[0].matrix)
        leading = values[:, np.argsort(-values.std(axis=0), kind="stable")[:2]].sum(axis=1)
        marked: Bools = leading > np.median(leading)
        return marked

    @cached_property
    def labels(self) -> Labels:
        count, rng = len(self.marked), np.random.default_rng(0)
        rows = np.arange(count)
        chances = np.where(self.marked, 0.7, 0.15)
        values = np.column_stack([rng.random(count) < chances, rows % 5 == 0, rows == 1, rows < 0, rows >= 0, rows < 0])
        present = rng.random(values.shape) < np.array([0.1, 0.1, 0, 0.1, 0.1, 1])
        extra = (rows % 6 == 5) & (Form.EXTRA_ROWS in needs_of(self.plugin))
        eligible = ~present & ~(extra & (rows % 12 == 5))[:, None]
        return Labels(
            values=values & eligible,
            eligible=eligible,
            present=present,
            patients=rows // 2,
            extra=extra,
            diseases=_DISEASES,
            grouping="category",
        )

    @property
    def unseen(self) -> Features:
        return self.variants[0].take(np.arange(0, len(self.marked), 4))

    def fit(self, context: Context) -> Any:
        rows = np.flatnonzero(np.arange(len(self.marked)) % 4)
        return self.plugin.fit(self.variants[0].take(rows), self.labels.take(rows), context)

    def output(self, fitted: Any, inputs: Features, diseases: int = len(_DISEASES)) -> Floats:
        scores: Floats = np.asarray(fitted.predict(inputs))
        require(scores.shape == (len(inputs), diseases), f"Give a score for each case and disease, not {scores.shape}.")
        require(np.isfinite(scores).all(), "The scores hold NaN or infinity, perhaps for a disease with no positive.")
        if Form.PROBABILITIES in gives_of(self.plugin):
            require(((scores >= 0) & (scores <= 1)).all(), "It gives PROBABILITIES, but scores leave 0 to 1.")
        return scores

    def check_output(self) -> None:
        self.output(self.fitted, self.unseen)
        features = self.variants[-1]
        scores = self.output(self.plugin.fit(features, self.labels, Context()), features)
        if isinstance(self.plugin, ScoresHeldOut):
            fitted, held_out = self.plugin.fit_held_out(features, self.labels, Context())
            require(np.allclose(self.output(fitted, features), scores), "`fit_held_out` must fit what `fit` does.")
            require(held_out.shape == scores.shape, "`fit_held_out` must score each row given, with NaN for none.")

    def check_tiny_input(self) -> None:
        """Ten cases must work, unless a size was set too high for them. Fewer may be refused, with a clear message."""
        for rows, allowed in ((np.arange(10), OptionError), (np.arange(1), EhrflowError)):
            with suppress(allowed):
                fitted = self.plugin.fit(self.variants[0].take(rows), self.labels.take(rows), Context())
                self.output(fitted, self.unseen)

    def check_ineligible_pairs(self) -> None:
        """Every marked case gets the disease, but most are ineligible. Read as negatives, they reverse the pattern."""
        rows, marked = np.arange(len(self.marked)), self.marked
        outcomes, doubtful = marked | (rows % 3 == 0), marked & (np.cumsum(marked) % 4 > 0)

        def lead_of_marked(values: Bools, eligible: Bools) -> float:
            nobody = np.zeros_like(marked)
            columns: dict[str, Any] = {
                "values": values[:, None],
                "eligible": eligible[:, None],
                "present": nobody[:, None],
            }
            labels = evolve(self.labels, diseases=_DISEASES[:1], extra=nobody, **columns)
            scores = self.output(self.plugin.fit(self.variants[0], labels, Context()), self.variants[0], 1)[:, 0]
            return float(np.sign(scores[doubtful][:, None] - scores[~marked]).mean())

        as_positives = lead_of_marked(outcomes, rows >= 0)
        as_negatives = lead_of_marked(outcomes & ~doubtful, rows >= 0)
        as_ineligible = lead_of_marked(outcomes & ~doubtful, ~doubtful)
        heeds_labels = as_positives - as_negatives > 0.3
        require(
            not heeds_labels or as_ineligible - as_negatives > 0.1 * (as_positives - as_negatives),
            "Ineligible pairs were learned from as negatives. Train each disease on `labels.eligible` alone.",
        )
