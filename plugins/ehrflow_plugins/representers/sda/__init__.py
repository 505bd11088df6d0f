"""Deep Patient's stacked denoising autoencoder."""

from functools import reduce
from math import ceil
from typing import ClassVar

import numpy as np
from attrs import frozen

from ehrflow_core import Context, Curve, Features, Floats, Form, Matrix, hookimpl, option
from ehrflow_plugins.representers.row_batches import map_rows, numbered, training_matrix

_USUAL_ROWS = 200_000
_MOST_EPOCHS = 15


@frozen(eq=False)
class Layer:
    """An encoder whose inputs are scaled from [low, high] to [0, 1], and its held-out loss as training went on."""

    low: Floats
    high: Floats
    weights: Floats  # (inputs, units)
    bias: Floats
    epochs: tuple[float, ...]
    losses: tuple[float, ...]

    def encode(self, batch: Matrix) -> Floats:
        with np.errstate(divide="ignore", over="ignore"):
            scale = np.nan_to_num(1 / (self.high - self.low), posinf=0)
        if isinstance(batch, np.ndarray):
            sums = ((batch.clip(self.low, self.high) - self.low) * scale) @ self.weights
        else:
            scaled, columns, shifted = batch.copy(), batch.indices, np.flatnonzero(self.low)
            scaled.data = batch.data.clip(self.low[columns], self.high[columns]) * scale[columns]
            sums = scaled @ self.weights - (self.low * scale)[shifted] @ self.weights[shifted]
        sums += self.bias
        # exp overflows to infinity for a unit that is fully off, which gives the right answer.
        with np.errstate(over="ignore"):
            code: Floats = 1 / (1 + np.exp(-sums))
        return code


@frozen(eq=False)
class FittedSda:
    layers: tuple[Layer, ...]

    def transform(self, inputs: Features) -> Features:
        units = len(self.layers[-1].bias)
        return Features(map_rows(self._encode, inputs.matrix, units), numbered("sda", units))

    def _encode(self, batch: Matrix) -> Floats:
        code: Floats = reduce(lambda rows, layer: layer.encode(rows), self.layers, batch)
        return code

    @property
    def curves(self) -> tuple[Curve, ...]:
        return tuple(
            Curve(f"Autoencoder layer {depth}", "Epoch", "Held-out loss", layer.epochs, layer.losses)
            for depth, layer in enumerate(self.layers, 1)
        )


@frozen(kw_only=True)
class Sda:
    """Deep Patient: a stack of denoising autoencoders, trained one after another."""

    needs: ClassVar[Form] = Form.MATRIX
    gives: ClassVar[Form] = Form.MATRIX | Form.NON_NEGATIVE

    layers: int = option(3, "Autoencoders in the stack.", minimum=1, maximum=32)
    units: int = option(500, "Hidden units of each layer.", minimum=1, maximum=10_000)
    noise: float = option(0.5, "Share of the inputs masked to zero. Deep Patient used 0.05.", minimum=0, maximum=0.95)
    activity: float = option(
        0.1, "Each unit's output before training. A plain autoencoder starts at 0.5.", minimum=0.001, maximum=0.999
    )
    epochs: float | None = option(
        None, "Most passes over the patients for each layer. By default from 15 on small data to 1.", minimum=0.001
    )
    batch_size: int = option(256, "Patients in a training step.", minimum=2)
    learning_rate: float = option(0.05, "Adagrad's step size.", minimum=1e-6, maximum=10)
    sampled_columns: int = option(4096, "How many of the rarer columns a training step reconstructs.", minimum=1)

    def most_rows(self, patients: int) -> int:
        """How many rows a layer may be shown, counting repeats."""
        epochs = self.epochs or min(max(_USUAL_ROWS / patients, 1), _MOST_EPOCHS)
        return ceil(epochs * patients)

    def fit(self, inputs: Features, context: Context) -> FittedSda:
        from ehrflow_plugins.representers.sda._training import train_layers

        return FittedSda(train_layers(training_matrix(inputs, "sda"), self, context))


@hookimpl
def ehrflow_representers() -> dict[str, type]:
    return {"sda": Sda}
