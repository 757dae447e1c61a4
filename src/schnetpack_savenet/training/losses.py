"""These losses do not depend on how structures are divided among batches and ranks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from schnetpack.task import ModelOutput
from torch import Tensor

from ..data.cache import Batch


@dataclass(frozen=True)
class Losses:
    """This holds each output's mean loss in one batch, and the number of rows in that mean."""

    means: list[Tensor]
    counts: list[int]

    @classmethod
    def of(cls, outputs: Iterable[ModelOutput], predicted: Batch, labels: Batch) -> "Losses":
        """Return the losses of `outputs`, which are SchNetPack's `ModelOutput`s, on one batch."""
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
        # The counts are filled in on the device, since a copy from the host would wait for it.
        return means, torch.stack([means.new_full((), count) for count in self.counts])

    def share(self, strategy: Any) -> Tensor:
        """Return this rank's loss, weighted so that the ranks' mean is their joined batch's."""
        n_ranks = int(strategy.world_size)
        if n_ranks == 1:
            return sum(self.means[1:], self.means[0])
        means, counts = self._as_tensors()
        totals: Tensor = strategy.reduce(counts.clone(), reduce_op="sum")
        return (means * counts / totals.clamp(min=1)).sum() * n_ranks

    def sums(self) -> Tensor:
        """Return totals and counts, (2, n_outputs), to add up over batches and ranks for `mean`."""
        means, counts = self._as_tensors()
        return torch.stack([means.detach() * counts, counts])

    @staticmethod
    def mean(sums: Tensor) -> Tensor:
        """Return the loss of all the batches whose `sums` were added up."""
        totals, counts = sums
        return (totals / counts.clamp(min=1)).sum()


class _Touch(torch.autograd.Function):
    """This passes a loss through, and gives the parameters a gradient of zero."""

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
    """Return `loss` with a gradient, if only zero, for every parameter. DDP waits for them all."""
    touched: Tensor = _Touch.apply(loss, *parameters)
    return touched
