"""A trained multitask model. It predicts without torch."""

from typing import Self

import numpy as np
from attrs import frozen

from ehrflow_core import Curve, Features, Floats, Ints, Matrix
from ehrflow_plugins.predictors.hazards import cumulative_risks
from ehrflow_plugins.predictors.linear.solver import Linear, column_scales
from ehrflow_plugins.predictors.multitask.head import Head, own_features
from ehrflow_plugins.predictors.sampling import commonest_columns, filled_rows
from ehrflow_plugins.predictors.trees.gbm import FittedGbm

# Inputs are multiplied by (squared length + _OFFSET) ** _DAMPING, so that a long history does not swamp the units.
_OFFSET, _DAMPING, _GAIN = 4.0, -0.25, 2.4
_MOST_COLUMNS, _LEAST_SHARE, _ENOUGH_ROWS = 8192, 1 / 2500, 40
_ROWS_A_BATCH = 512


def damping(squared_lengths: Matrix) -> Matrix:
    """Each row's factor, for arrays and tensors alike."""
    return _GAIN * (squared_lengths + _OFFSET) ** _DAMPING


@frozen(eq=False)
class Inputs:
    """The columns that the network reads, brought to about the size of a 0/1 column."""

    columns: Ints
    centres: Floats
    scales: Floats

    @classmethod
    def fit(cls, features: Features) -> Self:
        matrix = features.matrix
        rows, width = matrix.shape
        if isinstance(matrix, np.ndarray):
            squares = np.einsum("ij,ij->j", matrix, matrix, dtype=np.float64)
        else:
            squares = np.bincount(matrix.indices, np.square(matrix.data, dtype=np.float64), width)
        filled = filled_rows(matrix)
        # Every column costs time in every step, and among many rows the rarest add nothing.
        common = filled >= min(rows * _LEAST_SHARE, _ENOUGH_ROWS)
        columns = commonest_columns(filled * common, features.origins, _MOST_COLUMNS)
        # Sparse columns keep their zeros, and the weight that the representer gave them, unless they are large.
        centres = np.zeros(len(columns), np.float32)
        scales = np.maximum(np.sqrt(squares[columns] / filled[columns]) / 2, 1).astype(np.float32)
        if len(full := np.flatnonzero(filled[columns] > 0.95 * rows)):
            part = matrix[:, columns[full]]
            centres[full], scales[full] = part.mean(axis=0, dtype=np.float64), column_scales(part)
        return cls(columns, centres, scales)

    def of(self, matrix: Matrix) -> Matrix:
        """As float32 CSR."""
        from scipy import sparse

        chosen = sparse.csr_array(matrix[:, self.columns], dtype=np.float32)
        if self.centres.any():
            ones = sparse.csr_array(np.ones((chosen.shape[0], 1), np.float32))
            chosen = chosen - ones @ sparse.csr_array(self.centres[None])
        chosen.data /= self.scales[chosen.indices]
        return chosen


@frozen(eq=False)
class SecondLayer:
    hidden: Linear  # the first layer's units x this one's
    output: Floats  # units x diseases

    @classmethod
    def mean(cls, members: list[SecondLayer]) -> Self:
        from scipy.linalg import block_diag

        layers = [member.hidden for member in members]
        hidden = Linear(block_diag(*(one.weights for one in layers)), np.hstack([one.intercepts for one in layers]))
        return cls(hidden, np.vstack([member.output for member in members]) / len(members))


@frozen(eq=False)
class Network:
    """Two layers of GELU units, which both feed the outputs, and a direct path.

    An ensemble is one such network with its members' units in a row.
    """

    hidden: Linear  # inputs x units
    output: Linear  # units x diseases
    direct: Matrix  # inputs x diseases, sparse
    second: SecondLayer

    @classmethod
    def mean(cls, members: list[Network]) -> Self:
        hidden, output = [member.hidden for member in members], [member.output for member in members]
        return cls(
            Linear(np.hstack([layer.weights for layer in hidden]), np.hstack([layer.intercepts for layer in hidden])),
            Linear(
                np.vstack([layer.weights for layer in output]) / len(members),
                np.mean([layer.intercepts for layer in output], axis=0),
            ),
            sum((member.direct for member in members[1:]), members[0].direct) / np.float32(len(members)),
            SecondLayer.mean([member.second for member in members]),
        )

    def margins(self, inputs: Matrix) -> Floats:
        margins = np.empty((inputs.shape[0], len(self.output.intercepts)), np.float32)
        for start in range(0, len(margins), _ROWS_A_BATCH):
            margins[start : start + _ROWS_A_BATCH] = self.forward(inputs[start : start + _ROWS_A_BATCH])[2]
        return margins

    def forward(self, rows: Matrix) -> tuple[Floats, Floats, Floats]:
        """Each layer's units, and the log-odds."""
        factors = damping(rows.power(2).sum(axis=1))[:, None]
        first = _gelu(rows @ self.hidden.weights * factors + self.hidden.intercepts)
        second = _gelu(self.second.hidden.margins(first))
        return first, second, self.output.margins(first) + (rows @ self.direct).toarray() + second @ self.second.output


def _gelu(sums: Floats) -> Floats:
    """By its tanh formula, which is within 0.001 of the function used in training."""
    units: Floats = sums * (0.5 + 0.5 * np.tanh(sums * (0.7978846 + 0.03567741 * sums * sums)))
    return units


@frozen(eq=False)
class FittedMultitask:
    """The hazards' log-odds are those of the parts, blended. A part with no share is left out."""

    inputs: Inputs
    network: Network | None
    linear: Linear | None
    linear_share: float
    curves: tuple[Curve, ...]
    trees: FittedGbm | None = None
    tree_share: float = 0.0
    intervals: int = 1
    shifts: Floats | None = None
    head: Head | None = None  # on a pretrained model, whose columns the parts then do not read

    def margins(self, matrix: Matrix) -> Floats:
        parts = []
        if self.network is not None:
            parts.append((1 - self.linear_share - self.tree_share) * self.network.margins(self.inputs.of(matrix)))
        if self.linear is not None:
            parts.append(self.linear_share * self.linear.margins(matrix))
        if self.trees is not None:
            parts.append(self.tree_share * self.trees.margins(matrix))
        margins: Floats = np.sum(parts, axis=0)
        return margins if self.shifts is None else margins + self.shifts

    def predict(self, features: Features) -> Floats:
        margins = self.margins(own_features(features).matrix)
        if self.head and features.forecasts:
            margins += self.head.share * (self.head.margins(features, features.forecasts) - margins)
        return cumulative_risks(margins, self.intervals)
