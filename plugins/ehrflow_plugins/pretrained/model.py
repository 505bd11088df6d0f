"""A pretrained model. It needs neither its folder nor torch."""

import numpy as np
from attrs import evolve, frozen

from ehrflow_core import Curve, Features, Forecasts, Histories, ModelError, dense
from ehrflow_core.codes import in_vocabulary
from ehrflow_core.questions import Pretraining
from ehrflow_plugins.predictors.hazards import cumulative_risks
from ehrflow_plugins.predictors.multitask.model import Inputs, Network
from ehrflow_plugins.representers.counts import FittedCounts
from ehrflow_plugins.representers.event2vec import FittedEvent2Vec
from ehrflow_plugins.representers.row_batches import numbered
from ehrflow_plugins.representers.sda import FittedSda
from ehrflow_plugins.representers.timeline.columns import FittedTimeline

_SUREST = 1e-6


@frozen(eq=False)
class Forecaster:
    timeline: FittedTimeline
    inputs: Inputs
    network: Network
    targets: tuple[str, ...]
    horizons: tuple[float, ...]  # days
    curve: Curve

    def transform(self, histories: Histories) -> Features:
        rows = self.inputs.of(self.timeline.transform(histories).matrix)
        *layers, margins = self.network.forward(rows)
        units = np.hstack(layers, dtype=np.float32)
        risks = cumulative_risks(margins, len(self.horizons)).clip(_SUREST, 1 - _SUREST)
        log_odds = np.log(risks / (1 - risks)).reshape(len(risks), len(self.targets), len(self.horizons))
        forecasts = Forecasts(np.arange(units.shape[1]), self.targets, log_odds)
        return Features(units, numbered("pretrained", units.shape[1]), forecasts=forecasts)


@frozen(eq=False)
class FittedPretrained:
    """It has a forecaster, or counts and an autoencoder, or event vectors."""

    pretraining: Pretraining
    forecaster: Forecaster | None = None
    counts: FittedCounts | None = None
    sda: FittedSda | None = None
    event2vec: FittedEvent2Vec | None = None

    def transform(self, inputs: Histories) -> Features:
        inputs = inputs.with_codes(in_vocabulary(inputs.codes, self.pretraining.known_codes))
        if self.forecaster:
            return self.forecaster.transform(inputs)
        if self.counts and self.sda:
            features = self.sda.transform(self.counts.transform(inputs))
        elif self.event2vec:
            features = self.event2vec.transform(inputs)
        else:
            raise ModelError("This pretrained model is empty. Pretrain it again.")
        none = Forecasts(np.arange(len(features.names)), (), np.zeros((len(features), 0, 1), np.float32))
        return evolve(features, matrix=dense(features.matrix), forecasts=none)

    @property
    def curves(self) -> tuple[Curve, ...]:
        return (self.forecaster.curve,) if self.forecaster else self.sda.curves if self.sda else ()

    @property
    def card_note(self) -> str:
        seen = self.pretraining
        if self.forecaster:
            what = f"a network that forecasts {len(self.forecaster.targets)} kinds of event"
        else:
            what = "an autoencoder" if self.sda else "event vectors"
        when = f"records up to {seen.until:%Y-%m-%d}" if seen.until else "shifted dates"
        return (
            f"It holds {what}, pretrained on {seen.patients:,} {'synthetic ' * seen.synthetic}patients with {when}. "
            f"{seen.reserve:.0%} of all patients were reserved."
        )
