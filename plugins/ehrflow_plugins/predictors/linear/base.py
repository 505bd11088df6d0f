"""What `lr` and `svm` share: everything but the loss."""

from typing import Any, ClassVar

import numpy as np
from attrs import evolve, frozen

from ehrflow_core import Context, Curve, Features, Floats, Form, Labels, Matrix, option
from ehrflow_plugins.predictors.decay import Decay, Learning, inputs
from ehrflow_plugins.predictors.labels import of_diseases, weights_of
from ehrflow_plugins.predictors.linear.search import ROUGH, inner_splits, search_penalty
from ehrflow_plugins.predictors.linear.solver import Design, Linear, Loss, column_scales, solve

_TRIAL_DECAY = 1.0


@frozen(eq=False)
class FittedLinear:
    model: Linear
    decay: Decay
    penalty_curves: tuple[Curve, ...]

    @property
    def curves(self) -> tuple[Curve, ...]:
        return (*self.decay.curves, *self.penalty_curves)

    def predict(self, features: Features) -> Floats:
        """Margins, which for logistic regression are log-odds."""
        margins = np.empty((len(features), len(self.decay.rates)), np.float32)
        with_matrix = features.vectors is None or len(self.model.weights) > len(features.vectors.keys)
        for rate, diseases in self.decay.groups():
            matrix = inputs(features, self.decay.by, rate, with_matrix=with_matrix)
            margins[:, diseases] = self.model.margins(matrix)[:, diseases]
        return margins


@frozen(kw_only=True)
class LinearPredictor(Learning):
    needs: ClassVar[Form] = Form.MATRIX
    loss: ClassVar[Loss]

    c: float | None = option(
        None,
        "The inverse strength of the L2 penalty, on columns scaled to vary as a 0/1 column does. "
        "By default it is chosen on the training patients.",
        minimum=1e-12,
        maximum=1e12,
    )

    def fit(self, features: Features, labels: Labels, context: Context) -> FittedLinear:
        return self._fit(features, labels, context, hold_out=False)[0]

    def fit_held_out(self, features: Features, labels: Labels, context: Context) -> tuple[FittedLinear, Floats]:
        fitted, held_out = self._fit(features, labels, context, hold_out=True)
        return fitted, held_out[: len(labels)]

    def _fit(self, features: Features, labels: Labels, context: Context, hold_out: bool) -> tuple[FittedLinear, Floats]:
        features, labels = self.balanced(features, labels, context)
        held_out = np.full(labels.values.shape, np.nan, np.float32)
        models, order, curves = [], [], []
        with context.progress.task("Fitting linear models") as advance:
            how: dict[str, Any] = {"loss": self.loss, "advance": advance}
            decay = self._decay(features, labels, context, how)
            for rate, diseases in decay.groups():
                (matrix, scales), part = self._columns(features, rate), of_diseases(labels, diseases)
                penalty, start = self.c and 1 / self.c, None
                if not penalty or hold_out:
                    search = search_penalty(matrix, part, context, scales=scales, only=penalty, **how)
                    held_out[:, diseases] = search.held_out
                    if not penalty:
                        penalty, start = search.penalty, search.start
                        curves.append(search.curve)
                design = Design.of(matrix, scales)
                models.append(solve(design, part.values, weights_of(part), penalty, context, start=start, **how))
                order.append(diseases)
        places = np.argsort(np.concatenate(order))
        weights = np.hstack([model.weights for model in models]).take(places, axis=1)
        intercepts = np.concatenate([model.intercepts for model in models])[places]
        return FittedLinear(Linear(weights, intercepts), decay, tuple(curves[:1])), held_out

    def _decay(self, features: Features, labels: Labels, context: Context, how: dict[str, Any]) -> Decay:
        if features.sequences is None or self.decay is not None:
            return self.fixed_decay(self.decay or 0, labels)
        trial, scales = self._columns(features, _TRIAL_DECAY)
        penalty = 1 / self.c if self.c else search_penalty(trial, labels, context, scales=scales, **how).penalty
        fitted, scored = inner_splits(labels, context)[0]
        outcomes, alone = (labels.values[fitted], weights_of(labels)[fitted]), evolve(context, jobs=1)

        def score(rate: float) -> Floats:
            matrix, scales = self._columns(features, rate)
            model = solve(Design.of(matrix[fitted], scales), *outcomes, penalty, alone, tolerance=ROUGH, **how)
            return model.margins(matrix[scored])

        return self.choose_decay(score, labels.take(scored), context)

    def _columns(self, features: Features, rate: float) -> tuple[Matrix, Floats]:
        """The matrix to learn from, and its columns' scales."""
        matrix = inputs(features, self.decay_by, rate)
        scales = column_scales(matrix)
        if features.vectors is not None and features.sequences is not None:
            # An event seen only long ago has small values because it has faded, not because its unit is small.
            events = scales[: len(features.vectors.keys)]
            np.maximum(events, 1, out=events)
        return matrix, scales
