"""What `lr` and `svm` share: everything but the loss."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
from attrs import evolve, frozen

from ehrflow_core import Context, Curve, Features, Floats, Form, Ints, Labels, option
from ehrflow_plugins.predictors.decay import Decay, Learning, inputs
from ehrflow_plugins.predictors.linear_search import ROUGH, inner_splits, search_penalty
from ehrflow_plugins.predictors.linear_solver import Design, Linear, Loss, solve

_TRIAL_DECAY = 1.0


@frozen(eq=False)
class FittedLinear:
    model: Linear
    decay: Decay
    curves: tuple[Curve, ...]

    def predict(self, features: Features) -> Floats:
        """Margins, which for logistic regression are log-odds."""
        margins = np.empty((len(features), len(self.decay.rates)), np.float32)
        for rate, diseases in self.decay.groups():
            margins[:, diseases] = self.model.margins(inputs(features, self.decay.by, rate))[:, diseases]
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
        given, weights, intercepts, order, curves = self.c and 1 / self.c, [], [], [], []
        with context.progress.task("Fitting linear models") as advance:
            decay = self._decay(features, labels, context, advance)
            for rate, diseases in decay.groups():
                matrix, part = inputs(features, decay.by, rate), _of_diseases(labels, diseases)
                penalty, start = given, None
                if not penalty or hold_out:
                    search = search_penalty(matrix, part, context, loss=self.loss, only=given, advance=advance)
                    held_out[:, diseases] = search.held_out
                    if not penalty:
                        penalty, start = search.penalty, search.start
                        curves.append(search.curve)
                outcomes = part.values, part.eligible
                model = solve(
                    Design.of(matrix), *outcomes, penalty, context, loss=self.loss, start=start, advance=advance
                )
                weights.append(model.weights)
                intercepts.append(model.intercepts)
                order.append(diseases)
        places = np.argsort(np.concatenate(order))
        model = Linear(np.hstack(weights).take(places, axis=1), np.concatenate(intercepts)[places])
        return FittedLinear(model, Decay(decay.by, decay.rates), (*decay.curves, *curves[:1])), held_out

    def _decay(self, features: Features, labels: Labels, context: Context, advance: Callable[[int], None]) -> Decay:
        if features.sequences is None or self.decay is not None:
            return Decay(self.decay_by, np.full(len(labels.diseases), self.decay or 0.0, np.float64))
        trial = inputs(features, self.decay_by, _TRIAL_DECAY)
        penalty = (
            1 / self.c if self.c else search_penalty(trial, labels, context, loss=self.loss, advance=advance).penalty
        )
        fitted, scored = inner_splits(labels, context)[0]
        outcomes = labels.values[fitted], labels.eligible[fitted]

        def score(rate: float) -> Floats:
            matrix = inputs(features, self.decay_by, rate)
            design, alone = Design.of(matrix[fitted]), evolve(context, jobs=1)
            model = solve(design, *outcomes, penalty, alone, loss=self.loss, tolerance=ROUGH, advance=advance)
            return model.margins(matrix[scored])

        return self.choose_decay(score, labels.take(scored), context)


def _of_diseases(labels: Labels, diseases: Ints) -> Labels:
    columns = {name: getattr(labels, name).take(diseases, axis=1) for name in ("values", "eligible", "present")}
    return evolve(labels, diseases=tuple(labels.diseases[disease] for disease in diseases), **columns)
