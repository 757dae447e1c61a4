"""Losses that do not depend on how structures are divided among batches and ranks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..data.cache import Batch


@dataclass(frozen=True)
class Losses:
    """For each output, its mean loss in one batch, and the number of rows that this is over."""

    means: list[Tensor]
    counts: list[int]

    @classmethod
    def of(cls, outputs: Iterable[Any], predicted: Batch, labels: Batch) -> "Losses":
        means, counts = [], []
        for output in outputs:
            values = predicted[output.name]
            mean = output.calculate_loss(predicted, labels) if len(values) else 0.0
            # With no label in this batch, or no weight, the output adds an empty sum.
            means.append(mean if isinstance(mean, Tensor) else values[:0].sum())
            counts.append(len(values))
        return cls(means, counts)

    def _as_tensors(self) -> tuple[Tensor, Tensor]:
        means = torch.stack([mean.double() for mean in self.means])
        # Filled in on the device: a copy from the host would wait for it.
        return means, torch.stack([means.new_full((), count) for count in self.counts])

    def share(self, strategy: Any) -> Tensor:
        """This rank's loss, weighted so that the mean over ranks is that of their joined batch."""
        if strategy.world_size == 1:
            return sum(self.means[1:], self.means[0])
        means, counts = self._as_tensors()
        totals: Tensor = strategy.reduce(counts.clone(), reduce_op="sum")
        return (means * counts / totals.clamp(min=1)).sum() * int(strategy.world_size)

    def sums(self) -> Tensor:
        """(2, n_outputs), to be added up over batches and ranks and given to `mean`."""
        means, counts = self._as_tensors()
        return torch.stack([means.detach() * counts, counts])

    @staticmethod
    def mean(sums: Tensor) -> Tensor:
        return (sums[0] / sums[1].clamp(min=1)).sum()


class _Touch(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loss: Tensor, *parameters: Tensor) -> Tensor:
        ctx.parameters = parameters
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, ...]:
        sizes = [each.numel() for each in ctx.parameters]
        zeros = ctx.parameters[0].new_zeros(sum(sizes)).split(sizes)
        return cotangent, *(z.view_as(p) for z, p in zip(zeros, ctx.parameters, strict=True))


def touching(loss: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """`loss`, with a gradient for every parameter, if only zero. DDP waits for all of them."""
    touched: Tensor = _Touch.apply(loss, *parameters)
    return touched
