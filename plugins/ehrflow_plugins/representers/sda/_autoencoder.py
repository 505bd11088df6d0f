"""One denoising autoencoder with tied weights, whose cost follows the non-zeros and not the width.

With logits a, the cross-entropy of a clean row x is the sum of softplus(a) - x a. The second term needs only the
non-zeros. The first is estimated without bias from a sample of columns. Gradients are written out, since autograd
would build them for every column.
"""

from collections.abc import Iterator
from itertools import pairwise

import torch
from attrs import frozen
from torch import Tensor
from torch.nn.functional import embedding_bag, softplus

from ehrflow_plugins.representers.sda._inputs import Batch, Entries, Inputs

_CACHED_VALUES = 1 << 19
_RAREST = 1e-6


@frozen(eq=False)
class Noisy:
    """A batch, with what masking left of it."""

    clean: Batch
    head: Tensor
    masked: Tensor  # for each entry of the tail


@frozen(eq=False)
class Sample:
    """Columns of the tail, in order, and the inverse of each one's chance of being drawn."""

    columns: Tensor
    weights: Tensor


@frozen(eq=False)
class Gradient:
    """Of the loss summed over a batch. The tail's comes in pieces (columns, gradient), for touched columns only."""

    head: Tensor
    tail: Iterator[tuple[Tensor, Tensor]]
    hidden_bias: Tensor
    visible_bias: Tensor
    mean_code: Tensor


def corrupt(batch: Batch, noise: float, generator: torch.Generator) -> Noisy:
    def uniform(like: Tensor) -> Tensor:
        return torch.rand(like.shape, generator=generator, device=like.device)

    return Noisy(batch, uniform(batch.head).ge_(noise).mul_(batch.head), uniform(batch.tail.values) < noise)


@frozen(eq=False)
class Autoencoder:
    """code = s((x - input_centre) W + hidden_bias), and logits = (code - code_centre) W' + visible_bias.

    The centres only move the biases. They keep what all rows have in common out of the weights' gradient.
    """

    weights: Tensor  # (columns, units)
    hidden_bias: Tensor
    visible_bias: Tensor
    input_centre: Tensor  # of the head; centring the tail would fill it
    code_centre: Tensor

    @classmethod
    def start(
        cls, inputs: Inputs, units: int, noise: float, activity: float, generator: torch.Generator
    ) -> "Autoencoder":
        """A model that already knows how frequent each column is."""
        weights = torch.randn(len(inputs.means), units, generator=generator, device=inputs.means.device)
        # Glorot's rule, widened for sigmoids. From smaller weights most units learn one thing: the record's length.
        weights *= (10 / sum(weights.shape)) ** 0.5
        bias = weights.new_full((units,), activity).logit()
        visible = torch.logit(inputs.means, eps=_RAREST)
        return cls(weights, bias, visible, inputs.means[: inputs.head] * (1 - noise), bias.sigmoid())

    @property
    def _head(self) -> int:
        return len(self.input_centre)

    def encode(self, batch: Batch) -> Tensor:
        return self._activate(batch.head - self.input_centre, self._project(batch.tail, len(batch.head)))

    def loss(self, noisy: Noisy, sample: Sample | None = None) -> Tensor:
        """Summed over the batch; exact without a sample."""
        _, code, tail_sum = self._forward(noisy)
        centred, clean, head = code - self.code_centre, noisy.clean, self._head
        logits = torch.addmm(self.visible_bias[:head], centred, self.weights[:head].T)
        total = (softplus(logits) - clean.head * logits).sum(dtype=torch.float64) - (centred * tail_sum).sum()
        weights, biases = self.weights[head:], self.visible_bias[head:]
        total -= clean.tail.values @ biases[clean.tail.columns]
        if sample is not None:
            logits = torch.addmm(biases[sample.columns], centred, weights[sample.columns].T)
            return total + softplus(logits).sum(dim=0) @ sample.weights
        size = max(1, _CACHED_VALUES // len(code))
        for some_weights, some_biases in zip(torch.split(weights, size), torch.split(biases, size), strict=True):
            total += softplus(torch.addmm(some_biases, centred, some_weights.T)).sum()
        return total

    def gradient(self, noisy: Noisy, sample: Sample) -> Gradient:
        """The gradient of `loss`, with the batch's own mean code as the centre.

        Centred exactly, a sampled column's weight cancels out of most of its gradient, and so does most of the noise.
        """
        seen, code, tail_sum = self._forward(noisy)
        mean, tail, head = code.mean(dim=0), noisy.clean.tail, self._head
        centred = code - mean
        decoded = torch.cat([torch.arange(head, device=code.device), sample.columns + head])
        weights = self.weights.index_select(0, decoded)
        errors = torch.addmm(self.visible_bias[decoded], centred, weights.T).sigmoid_()
        errors[:, :head] -= noisy.clean.head
        errors[:, head:] *= sample.weights
        back = torch.addmm(tail_sum, errors, weights, beta=-1)
        back.sub_(back.mean(dim=0)).mul_(torch.addcmul(code, code, code, value=-1))
        decoder = errors.T @ centred
        visible = torch.zeros_like(self.visible_bias).index_copy_(0, decoded, errors.sum(dim=0))
        visible[head:].index_add_(0, tail.columns, tail.values, alpha=-1)
        pieces = self._tail_gradient(noisy, sample, decoder[head:], back, centred)
        return Gradient(decoder[:head].addmm_(seen.T, back), pieces, back.sum(dim=0), visible, mean)

    def _tail_gradient(
        self, noisy: Noisy, sample: Sample, decoder: Tensor, back: Tensor, centred: Tensor
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """In pieces that stay in the cache until they have been applied."""
        tail, width = noisy.clean.tail, len(self.weights) - self._head
        if not width:
            return
        # Every non-zero pulls on its column through the decoder, and one left unmasked through the encoder too.
        pulls = torch.cat([back - centred, -centred])
        by_column = Entries(tail.rows + noisy.masked * len(back), tail.columns, tail.values)
        by_column = by_column[tail.columns.int().argsort(stable=True)]
        counts = torch.bincount(tail.columns, minlength=width)
        touched = counts.index_fill(0, sample.columns, 1).nonzero()[:, 0]
        offsets = torch.cat([counts.new_zeros(1), counts[touched].cumsum(0)])
        sampled = torch.searchsorted(touched, sample.columns)
        size = max(1, _CACHED_VALUES // back.shape[1]) if back.is_cpu else width
        edges = torch.arange(0, len(touched) + size, size, device=back.device).clamp_(max=len(touched))
        ends = torch.stack([edges, offsets[edges], torch.searchsorted(sampled, edges)], dim=1).tolist()
        for (start, first, first_sampled), (stop, last, last_sampled) in pairwise(ends):
            rows, values = by_column.rows[first:last], by_column.values[first:last]
            piece = embedding_bag(rows, pulls, offsets[start:stop] - first, mode="sum", per_sample_weights=values)
            piece.index_add_(0, sampled[first_sampled:last_sampled] - start, decoder[first_sampled:last_sampled])
            yield touched[start:stop] + self._head, piece

    def _forward(self, noisy: Noisy) -> tuple[Tensor, Tensor, Tensor]:
        """The centred head as the encoder sees it, the code, and the clean tail times the weights."""
        tail, rows = noisy.clean.tail, len(noisy.head)
        kept, masked = (self._project(tail[flags.nonzero()[:, 0]], rows) for flags in (~noisy.masked, noisy.masked))
        seen = noisy.head - self.input_centre
        return seen, self._activate(seen, kept), masked.add_(kept)

    def _activate(self, head: Tensor, projected_tail: Tensor) -> Tensor:
        return (projected_tail + self.hidden_bias).addmm_(head, self.weights[: self._head]).sigmoid_()

    def _project(self, tail: Entries, rows: int) -> Tensor:
        offsets = torch.searchsorted(tail.rows, torch.arange(rows, device=tail.rows.device))
        columns = tail.columns + self._head
        return embedding_bag(columns, self.weights, offsets, mode="sum", per_sample_weights=tail.values)
