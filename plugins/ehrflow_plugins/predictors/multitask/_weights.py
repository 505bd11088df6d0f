"""One tensor in training."""

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from ehrflow_core import Floats

_MOMENTUM = 0.8


class Weights:
    """A tensor, its running average, and AdamW's state. `torch.optim`'s classes take seconds to import a compiler."""

    def __init__(self, value: Tensor, rate: float, decay: float, epsilon: float) -> None:
        self.average, self.value = value.clone(), value.requires_grad_()
        self._state = [torch.zeros_like(value)], [torch.zeros_like(value)], list[Tensor](), [value.new_zeros(())]
        self._rate, self._decay, self._epsilon = rate, decay, epsilon

    def state(self) -> list[Floats]:
        return [tensor.cpu().numpy().copy() for tensor in self._tensors()]

    def restore(self, state: list[Floats]) -> None:
        for tensor, array in zip(self._tensors(), state, strict=True):
            tensor.copy_(torch.as_tensor(array))

    def _tensors(self) -> list[Tensor]:
        return [self.value.detach(), self.average, *(tensor for part in self._state for tensor in part)]

    @torch.no_grad()
    def descend(self, gradient: Tensor, rate_factor: float, decay_factor: float, share: float) -> None:
        adamw(
            [self.value],
            [gradient.contiguous()],
            *self._state,
            lr=self._rate * rate_factor,
            weight_decay=self._decay * decay_factor,
            beta1=_MOMENTUM,
            beta2=0.99,
            eps=self._epsilon,
            amsgrad=False,
            maximize=False,
            fused=True,
        )
        if share:
            self.average.lerp_(self.value, share)
