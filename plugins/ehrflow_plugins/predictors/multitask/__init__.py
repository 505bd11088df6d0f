"""The default predictor: small networks for all diseases at once, mixed with logistic regression."""

from typing import ClassVar

import numpy as np
from attrs import frozen

from ehrflow_core import Context, Curve, Features, Floats, Form, Labels, OptionError, hookimpl, option
from ehrflow_plugins.predictors.linear.solver import LOGISTIC, Linear
from ehrflow_plugins.predictors.multitask.ensemble import centre_folds, finish_together, train_together
from ehrflow_plugins.predictors.multitask.families import Families
from ehrflow_plugins.predictors.multitask.linear_path import mix_in_linear
from ehrflow_plugins.predictors.multitask.model import FittedMultitask, Inputs, Network, probabilities
from ehrflow_plugins.predictors.multitask.training_set import TrainingSet, fullest_rows
from ehrflow_plugins.predictors.sampling import sample_rows

_MOST_VALUES = 60_000_000
_FEWEST_FOLDS = 4


@frozen(kw_only=True)
class Multitask:
    """Small networks for all diseases at once, mixed with logistic regression as far as that helps."""

    needs: ClassVar[Form] = Form.MATRIX
    gives_probabilities: ClassVar[bool] = True
    learns_from_extras: ClassVar[bool] = True

    members: int = option(
        4, "Networks to average, each holding other patients aside. 0 leaves the linear model.", minimum=0, maximum=50
    )
    units: int = option(
        128, "Units in each network's first layer. The second has half as many.", minimum=1, maximum=2048
    )
    max_steps: int = option(
        1500, "Stop searching after this many batches, even if the held-out loss still falls.", minimum=1
    )
    earlier_cutoffs: bool = option(True, "Also learn from the training patients' earlier cutoffs.")
    fill_in: bool = option(True, "Also learn to fill in diagnoses hidden from the timelines of all training patients.")
    recall: bool = option(True, "Also learn to tell a patient's earlier diagnoses from later records.")
    other_outputs: int = option(170, "Also learn this many common diagnoses beyond the study's diseases.", minimum=0)
    averaging: bool = option(True, "Use a running average of each network's weights.")
    linear: bool = option(True, "Mix in logistic regression, by a share chosen on the training patients.")

    def __attrs_post_init__(self) -> None:
        if not self.members and not self.linear:
            raise OptionError("--multitask.members 0 with --multitask.linear false leaves no model. Drop one of them.")

    def fit(self, features: Features, labels: Labels, context: Context) -> FittedMultitask:
        return self.fit_held_out(features, labels, context)[0]

    def fit_held_out(self, features: Features, labels: Labels, context: Context) -> tuple[FittedMultitask, Floats]:
        """Each row is scored by the network and the linear model that saw no row of its patient."""
        wanted = self.earlier_cutoffs | ~labels.extra | ~labels.eligible.any(axis=1)
        used = sample_rows(features.matrix, labels, wanted, _MOST_VALUES, context)
        scores = np.full(labels.values.shape, np.nan, np.float32)
        given = (features, labels) if len(used) == len(labels) else (features.take(used), labels.take(used))
        fitted, held_out = self._fit(*given, context)
        scores[used] = probabilities(held_out)
        unseen = np.flatnonzero(~labels.extra & ~np.isin(labels.patients, labels.patients[used]))
        scores[unseen] = fitted.predict(features.take(unseen))
        return fitted, scores

    def _fit(self, features: Features, labels: Labels, context: Context) -> tuple[FittedMultitask, Floats]:
        inputs = Inputs.fit(features.matrix)
        if len(np.unique(labels.patients[labels.eligible.any(axis=1)])) < _FEWEST_FOLDS or not len(inputs.columns):
            return _base_rates(inputs, features, labels), np.full(labels.values.shape, np.nan, np.float32)
        network, held_out, curves = (
            self._networks(features, inputs, labels, context) if self.members else (None, None, ())
        )
        if held_out is not None and not self.linear:
            return FittedMultitask(inputs, network, None, 0.0, curves), held_out
        with context.progress.task("Fitting linear models") as advance:
            linear, share, mixed = mix_in_linear(features.matrix, labels, held_out, context, advance)
        return FittedMultitask(inputs, network, linear, share, curves), mixed

    def _networks(
        self, features: Features, inputs: Inputs, labels: Labels, context: Context
    ) -> tuple[Network, Floats, tuple[Curve, ...]]:
        from ehrflow_plugins.predictors.multitask._batches import Sampler
        from ehrflow_plugins.predictors.multitask._member import Architecture, Member

        matrix = inputs.of(features.matrix)
        origins = [features.origins[column] if features.origins else "" for column in inputs.columns]
        fullest = fullest_rows(matrix, labels)
        links = Families.of(origins, matrix[fullest], labels, self.other_outputs)
        data = TrainingSet.of(matrix, labels, links, np.array(origins) != "", fullest)
        sampler = Sampler(data, links, context.torch_device())

        # A patient with no label has nothing to be tested on, and so teaches every member.
        tested = np.flatnonzero(np.isin(labels.patients, labels.patients[data.labelled]))
        folds = np.full(len(labels), -1)
        folds[tested] = labels.take(tested).inner_folds(max(self.members, _FEWEST_FOLDS), context.rng("multitask"))
        architecture = Architecture(self.units, len(labels.diseases), self.fill_in, self.recall, self.averaging)
        numbers = range(self.members)
        members = [
            Member(sampler, data, folds != fold, architecture, context.rng("multitask", fold)) for fold in numbers
        ]
        held_aside = [data.labelled[folds[data.labelled] == fold] for fold in numbers]
        networks, curve = train_together(members, held_aside, matrix, labels, self.max_steps, context)
        held_out = np.full(labels.values.shape, np.nan, np.float32)
        for network, rows in zip(networks, held_aside, strict=True):
            held_out[rows] = network.margins(matrix[rows])
        return finish_together(members, curve, context), centre_folds(held_out, held_aside), (curve,)


def _base_rates(inputs: Inputs, features: Features, labels: Labels) -> FittedMultitask:
    positives = labels.values.sum(axis=0, dtype=np.float32)
    intercepts = LOGISTIC.constant(positives, labels.eligible.sum(axis=0, dtype=np.float32) - positives)
    weights = np.zeros((features.matrix.shape[1], len(intercepts)), np.float32)
    return FittedMultitask(inputs, None, Linear(weights, intercepts), 1.0, ())


@hookimpl
def ehrflow_predictors() -> dict[str, type]:
    return {"multitask": Multitask}
