"""One denoising autoencoder with tied weights, whose cost follows the non-zeros and not the width.

With logits a, the cross-entropy of a clean row x is the sum of softplus(a) - x a. The second term needs only the
non-zeros. The first is estimated without bias from a sample of columns. Gradients are written out, since autograd
would build them for every column.

The work of a step comes in blocks of rows or columns that depend on the data alone, and their results are added in
order. So any number of threads gives the same model.
"""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from attrs import frozen
from torch import Tensor
from torch.nn.functional import embedding_bag, softplus

from ehrflow_plugins.representers.sda._inputs import Batch, Entries, Inputs

_CACHED_VALUES = 1 << 19
_BLOCK_ROWS, _BLOCK_COLUMNS = 128, 256
_RAREST = 1e-6

type Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]  # the built-in, or a thread pool's
type Piece = Callable[[], tuple[Tensor | slice, Tensor]]  # computes some columns' gradient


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
    """Of the loss summed over a batch. The weights' comes in pieces that share no column, for touched columns only."""

    weights: list[Piece]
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
    ) -> Autoencoder:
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
        return self._activate(batch.head - self.input_centre, self._project(batch.tail, slice(0, len(batch.head))))

    def loss(self, noisy: Noisy, each: Map = map) -> Tensor:
        """Summed over the batch, and exact."""
        _, code, tail_sum = self._forward(noisy, each)
        centred, clean, head = code - self.code_centre, noisy.clean, self._head

        def of_zeros(block: slice) -> Tensor:
            logits = torch.addmm(self.visible_bias[block], centred, self.weights[block].T)
            return softplus(logits).sum(dim=0).sum(dtype=torch.float64)

        total = torch.stack(list(each(of_zeros, _blocks(len(self.weights), _BLOCK_COLUMNS, code)))).sum()
        total -= (centred * tail_sum.addmm_(clean.head, self.weights[:head])).sum(dtype=torch.float64)
        total -= clean.head.sum(dim=0) @ self.visible_bias[:head]
        return total - clean.tail.values @ self.visible_bias[head:][clean.tail.columns]

    def gradient(self, noisy: Noisy, sample: Sample, each: Map = map) -> Gradient:
        """An unbiased estimate of the gradient of `loss`, with the batch's own mean code as the centre.

        Centred exactly, a sampled column's weight cancels out of most of its gradient, and so does most of the noise.
        """
        seen, code, tail_sum = self._forward(noisy, each)
        mean, tail, head = code.mean(dim=0), noisy.clean.tail, self._head
        centred, visible = code - mean, torch.zeros_like(self.visible_bias)
        of_head, of_sample = (code.new_empty(count, code.shape[1]) for count in (head, len(sample.columns)))

        def decode(part: tuple[bool, slice]) -> Tensor:
            """Fill in the decoder's gradient for these columns, and return their part of the code's."""
            in_head, block = part
            columns = block if in_head else sample.columns[block] + head
            weights = self.weights[columns] if isinstance(columns, slice) else self.weights.index_select(0, columns)
            errors = torch.addmm(self.visible_bias[columns], centred, weights.T).sigmoid_()
            errors = errors.sub_(noisy.clean.head[:, block]) if in_head else errors.mul_(sample.weights[block])
            visible[columns] = errors.sum(dim=0)
            torch.mm(errors.T, centred, out=(of_head if in_head else of_sample)[block])
            return errors @ weights

        head_blocks = _blocks(head, _BLOCK_COLUMNS, code)
        parts = [(True, block) for block in head_blocks]
        parts += [(False, block) for block in _blocks(len(of_sample), _BLOCK_COLUMNS, code)]
        back = tail_sum.neg_()
        for part in each(decode, parts):
            back += part
        back.sub_(back.mean(dim=0)).mul_(torch.addcmul(code, code, code, value=-1))
        visible[head:].index_add_(0, tail.columns, tail.values, alpha=-1)

        def head_piece(block: slice) -> tuple[slice, Tensor]:
            return block, of_head[block].addmm_(seen[:, block].T, back)

        pieces: list[Piece] = [partial(head_piece, block) for block in head_blocks]
        return Gradient(
            pieces + self._tail_gradient(noisy, sample, of_sample, back, centred), back.sum(dim=0), visible, mean
        )

    def _tail_gradient(
        self, noisy: Noisy, sample: Sample, decoder: Tensor, back: Tensor, centred: Tensor
    ) -> list[Piece]:
        """In pieces that stay in the cache until they have been applied."""
        tail, width = noisy.clean.tail, len(self.weights) - self._head
        if not width:
            return []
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

        def piece(before: list[int], after: list[int]) -> tuple[Tensor, Tensor]:
            columns, entries, drawn = map(slice, before, after, strict=True)
            starts, values = offsets[columns] - entries.start, by_column.values[entries]
            sums = embedding_bag(by_column.rows[entries], pulls, starts, mode="sum", per_sample_weights=values)
            return touched[columns] + self._head, sums.index_add_(0, sampled[drawn] - columns.start, decoder[drawn])

        return [partial(piece, *pair) for pair in pairwise(ends)]

    def _forward(self, noisy: Noisy, each: Map) -> tuple[Tensor, Tensor, Tensor]:
        """The centred head as the encoder sees it, the code, and the clean tail times the weights."""
        tail, seen = noisy.clean.tail, noisy.head - self.input_centre
        kept, masked = (tail[flags.nonzero()[:, 0]] for flags in (~noisy.masked, noisy.masked))

        def of_rows(rows: slice) -> tuple[Tensor, Tensor]:
            projected = self._project(kept, rows)
            return self._activate(seen[rows], projected), self._project(masked, rows).add_(projected)

        codes, sums = zip(*each(of_rows, _blocks(len(seen), _BLOCK_ROWS, seen)), strict=True)
        return seen, torch.cat(codes), torch.cat(sums)

    def _activate(self, head: Tensor, projected_tail: Tensor) -> Tensor:
        return (projected_tail + self.hidden_bias).addmm_(head, self.weights[: self._head]).sigmoid_()

    def _project(self, tail: Entries, rows: slice) -> Tensor:
        offsets = torch.searchsorted(tail.rows, torch.arange(rows.start, rows.stop + 1, device=tail.rows.device))
        some = slice(int(offsets[0]), int(offsets[-1]))
        columns, values = tail.columns[some] + self._head, tail.values[some]
        return embedding_bag(columns, self.weights, offsets[:-1] - some.start, mode="sum", per_sample_weights=values)


def _blocks(count: int, size: int, like: Tensor) -> list[slice]:
    """About equal ranges of about this size. A GPU does best with one."""
    parts = max(round(count / size), 1) if like.is_cpu else 1
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts if count else 0)]
