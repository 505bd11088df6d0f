"""The default predictor: networks, boosted trees and logistic regression, blended to suit the question."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np
from attrs import evolve, frozen

from ehrflow_core import Context, Features, Floats, Form, Ints, Labels, Matrix, OptionError, hookimpl, option
from ehrflow_plugins.predictors.hazards import Hazards, cumulative_risks
from ehrflow_plugins.predictors.linear.solver import Linear
from ehrflow_plugins.predictors.multitask.blend import centre_folds, shares_of, shifts_to_match
from ehrflow_plugins.predictors.multitask.families import Families
from ehrflow_plugins.predictors.multitask.head import own_features, with_head
from ehrflow_plugins.predictors.multitask.model import FittedMultitask, Inputs
from ehrflow_plugins.predictors.multitask.regression import Regression
from ehrflow_plugins.predictors.multitask.training_set import TrainingSet, fullest_rows
from ehrflow_plugins.predictors.trees.gbm import Gbm

if TYPE_CHECKING:
    from ehrflow_plugins.predictors.multitask.ensemble import Ensemble

_FOLDS = 4
_FEW_OUTCOMES = 8  # Trees and regression cost time for each outcome; a network gains from each.
_FEW_OUTPUTS = 20  # other diagnoses, for a network to learn from beside few outcomes
_CHEAP_TRIAL = 100_000_000  # stored values times outputs
_MANY_CASES = 30_000  # From here, averaging more than two networks adds little.
_MANY_ROWS, _MANY_POSITIVES = 10_000, 4000  # With both, an eighth of the patients is enough to hold aside.
_TREES = Gbm(rounds=2000, min_leaf=30, l2=10, feature_share=0.15, learning_rate=0.13, random_thresholds=True)


@frozen(kw_only=True)
class Multitask:
    """Networks for many outcomes at once, trees and logistic regression for few, blended on the training patients."""

    needs: ClassVar[Form] = Form.MATRIX | Form.EXTRA_ROWS
    gives: ClassVar[Form] = Form.PROBABILITIES

    members: int | None = option(
        None, "Networks to average; 0 leaves the other parts. Unset: 4, or 2 from 30,000 cases.", minimum=0, maximum=50
    )
    units: int = option(
        128, "Units in each network's first layer. The second has half as many.", minimum=1, maximum=2048
    )
    max_steps: int | None = option(
        None, "Stop the networks after this many batches, even if the held-out loss still falls.", minimum=1
    )
    earlier_cutoffs: bool = option(True, "Also learn from the training patients' other cutoffs.")
    fill_in: bool = option(True, "Also learn to fill in diagnoses hidden from the timelines of all training patients.")
    recall: bool = option(True, "Also learn to tell a patient's earlier diagnoses from later records.")
    other_outputs: int = option(120, "Also learn this many common diagnoses beyond the study's outcomes.", minimum=0)
    averaging: bool = option(True, "Use a running average of each network's weights.")
    linear: bool = option(True, "Blend in logistic regression, by a share chosen on the training patients.")
    boosting: bool = option(True, "With at most 8 outcomes, blend in boosted trees likewise.")

    def __attrs_post_init__(self) -> None:
        if self.members == 0 and not self.linear:
            raise OptionError("--multitask.members 0 with --multitask.linear false leaves no model. Drop one of them.")

    def fit(self, features: Features, labels: Labels, context: Context) -> FittedMultitask:
        return self.fit_held_out(features, labels, context)[0]

    def fit_held_out(self, features: Features, labels: Labels, context: Context) -> tuple[FittedMultitask, Floats]:
        """Rows are scored by parts that saw no row of their patient."""
        scores = np.full(labels.values.shape, np.nan, np.float32)
        hazards, used = Hazards.of(labels), np.arange(len(labels))
        if not self.earlier_cutoffs:
            used = np.flatnonzero(~labels.extra | ~hazards.labelled)
            features, labels, hazards = features.take(used), labels.take(used), hazards.take(used)
        fitted, held_out = self._fit(own_features(features), labels, hazards, context)
        if features.forecasts:
            head, held_out = with_head(features, labels, hazards, held_out, context)
            fitted = evolve(fitted, head=head)
        scores[used] = cumulative_risks(held_out, fitted.intervals)
        return fitted, scores

    def _fit(
        self, features: Features, labels: Labels, hazards: Hazards, context: Context
    ) -> tuple[FittedMultitask, Floats]:
        (_, outcomes, intervals), inputs = hazards.values.shape, Inputs.fit(features)
        fitted = FittedMultitask(inputs, None, None, 0.0, (), intervals=intervals)
        blended = np.full(labels.values.shape, np.nan, np.float32)
        rows = np.flatnonzero(hazards.labelled)
        if len(np.unique(labels.patients[rows])) < _FOLDS or not len(inputs.columns):
            base_rates = Linear(
                np.zeros((len(features.names), outcomes * intervals), np.float32), hazards.base_log_odds().ravel()
            )
            return evolve(fitted, linear=base_rates, linear_share=1.0), blended

        # A patient with no label has nothing to be tested on, and so teaches every network.
        tested = np.flatnonzero(np.isin(labels.patients, labels.patients[rows]))
        members = (2 if len(rows) >= _MANY_CASES else 4) if self.members is None else self.members
        plenty = len(rows) >= _MANY_ROWS and hazards.values.sum() >= _MANY_POSITIVES
        count = max(members, _FOLDS * (2 if plenty else 1))
        folds = np.full(len(labels), -1)
        folds[tested] = labels.take(tested).inner_folds(count, context.rng("multitask"))
        matrix, truth, own_folds = features.matrix[rows], hazards.take(rows), folds[rows]
        held_out = {}
        ensemble = self._ensemble(features, inputs, labels, hazards, folds, members, context) if members else None
        if ensemble:
            margins, curve = ensemble.train(self.max_steps)
            held_out["network"] = centre_folds(margins[rows], np.where(own_folds < members, own_folds, -1))
            fitted = evolve(fitted, curves=(curve,))
        if self.boosting and outcomes <= _FEW_OUTCOMES:
            trees, margins = _TREES.boost(evolve(features, matrix=matrix), truth, own_folds % _FOLDS, context)
            held_out["trees"] = centre_folds(margins, own_folds % _FOLDS)
        with context.progress.task("Fitting linear models") as advance:
            # Beside networks for many outcomes it seldom earns a share, so it gets one trial, and only a cheap one.
            trial = ensemble is not None and outcomes > _FEW_OUTCOMES
            if self.linear and not (trial and matrix.size * outcomes * intervals > _CHEAP_TRIAL):
                splits = np.where(own_folds < min(members, count // 2), 0, -1) if trial else own_folds % _FOLDS
                regression = Regression(matrix, truth, splits, context, advance)
                if not trial:
                    regression.adapt(_sources(features))
                held_out["linear"] = centre_folds(regression.held_out(), splits)
            own = ~labels.extra[rows]
            scored = np.isfinite(np.stack([*held_out.values()])).all(axis=(0, 2))
            shares = shares_of(held_out, truth, np.flatnonzero(own & scored))
            if "linear" in shares:
                fitted = evolve(fitted, linear=regression.on_all_rows(), linear_share=shares["linear"])
        if "trees" in shares:
            fitted = evolve(fitted, trees=trees, tree_share=shares["trees"])
        if ensemble and "network" in shares:
            fitted = evolve(fitted, network=ensemble.finish())

        blended[rows] = sum(share * held_out[part] for part, share in shares.items())
        return _levelled(fitted, blended, features.matrix, hazards, rows[own])

    def _ensemble(
        self,
        features: Features,
        inputs: Inputs,
        labels: Labels,
        hazards: Hazards,
        folds: Ints,
        members: int,
        context: Context,
    ) -> Ensemble | None:
        """None where there are too few outputs to share anything, and other parts can do the work."""
        _, outcomes, intervals = hazards.values.shape
        origins = [features.origins[column] if features.origins else "" for column in inputs.columns]
        fullest = fullest_rows(features.matrix, labels)
        codes = labels.codes[::intervals] or [()] * outcomes
        links = Families.of(origins, inputs.of(features.matrix[fullest]), codes, self.other_outputs)
        if self.linear and outcomes <= _FEW_OUTCOMES and links.outputs.shape[1] - outcomes < _FEW_OUTPUTS:
            return None

        from ehrflow_plugins.predictors.multitask._batches import Sampler
        from ehrflow_plugins.predictors.multitask._team import Architecture
        from ehrflow_plugins.predictors.multitask.ensemble import Ensemble

        data = TrainingSet.of(inputs.of(features.matrix), labels, hazards, links, np.array(origins) != "", fullest)
        architecture = Architecture(self.units, self.fill_in, self.recall, self.averaging, context.torch_device())
        return Ensemble(Sampler(data, links), folds, members, architecture, context)


def _sources(features: Features) -> Ints:
    """A number that is equal for the columns made from one code, or from one quantity such as age."""
    origins = features.origins or [""] * len(features.names)
    sources = [origin or name.partition(":")[0] for origin, name in zip(origins, features.names, strict=True)]
    return np.unique(sources, return_inverse=True)[1]


def _levelled(
    fitted: FittedMultitask, held_out: Floats, matrix: Matrix, hazards: Hazards, own: Ints
) -> tuple[FittedMultitask, Floats]:
    """Make the held-out log-odds stand for the finished model, on which their calibration will be used."""
    is_scored = np.isfinite(held_out[own]).all(axis=1)
    if (fitted.network is None and is_scored.all()) or not is_scored.any():
        return fitted, held_out
    scored, margins = own[is_scored], fitted.margins(matrix[own])
    # Finishing spreads a network's log-odds, and calibration must not spread them again.
    spreads = [part.var(axis=0).sum() + 1e-9 for part in (margins[is_scored], held_out[scored])]
    centres = held_out[scored].mean(axis=0)
    held_out = centres + (held_out - centres) * np.sqrt(spreads[0] / spreads[1])
    # The level of risk comes from all the cases, and calibration then finds it right.
    shifts = shifts_to_match(margins, hazards.take(own))
    return evolve(fitted, shifts=shifts), held_out + shifts_to_match(held_out[scored], hazards.take(scored))


@hookimpl
def ehrflow_predictors() -> dict[str, type]:
    return {"multitask": Multitask}
