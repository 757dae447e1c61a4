"""A model's forward and backward passes run as two CUDA graphs, with the loss between them."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

import torch
from schnetpack.model import NeuralNetworkPotential
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..compiler import autocasting, full_precision
from ..data.cache import Batch
from ..keys import PROGRESS
from ..replay.graph import N_CHECKS, FastPath, Graph
from ..replay.padding import Padded, Sizes


class _Passes:
    """This holds the two graphs, for batches that fit in `room`."""

    def __init__(
        self, model: NeuralNetworkPotential, names: Sequence[str], batch: Batch, room: Sizes
    ) -> None:
        self.padded = Padded(batch, room, model.representation.cutoff)
        self.n_checks = 0
        self.progress = {PROGRESS: batch[PROGRESS].clone()} if PROGRESS in batch else {}
        self.cotangents: list[Tensor] = []
        named = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.parameters = list(named.values())
        # The steps must not refer to `self`, or only the garbage collector could free the graphs.
        forward = partial(_forward, model, named, names, self.padded.tensors | self.progress)
        self.graph = Graph(self.parameters[0].device, forward, partial(_backward, self.cotangents))

    def load(self, batch: Batch) -> None:
        """Copy `batch` into the graphs' inputs. The first batches also check the graphs."""
        self.padded.load(batch)
        for key, value in self.progress.items():
            value.copy_(batch[key])
        if self.n_checks < N_CHECKS:
            self.n_checks += 1
            for each in self.cotangents:
                # Equal cotangents would test nothing of the forces, whose sum is always zero.
                ramp = torch.arange(each.numel(), device=each.device).view_as(each)
                each.copy_(torch.cos(ramp * self.n_checks))
            # In half precision, the last bit of a sum can tip a rounding.
            tolerance = 5e-2 if autocasting(self.graph.device) else 1e-3
            self.graph.verify(lambda results: [*results[0][0], results[1][0]], tolerance)


def _forward(
    model: NeuralNetworkPotential,
    named: dict[str, Tensor],
    names: Sequence[str],
    inputs: Batch,
    _: None,
) -> tuple[list[Tensor], list[Tensor]]:
    # These are new leaves on the same memory, since DDP has tied the parameters to another stream.
    leaves = {name: parameter.detach().requires_grad_() for name, parameter in named.items()}
    device = next(iter(leaves.values())).device
    with torch.autocast(device.type, enabled=autocasting(device), cache_enabled=False):
        fresh = {key: value.detach() for key, value in inputs.items()}
        outputs = torch.func.functional_call(model, leaves, (fresh,))
    return [outputs[name] for name in names], list(leaves.values())


def _backward(
    cotangents: list[Tensor], forward: tuple[list[Tensor], list[Tensor]]
) -> tuple[Tensor, list[bool]]:
    """Return the gradients in one tensor, and which parameters have one."""
    outputs, leaves = forward
    if not cotangents:  # in the run that comes before the recording
        cotangents += [torch.zeros_like(output) for output in outputs]
    with full_precision(leaves[0]):
        grads = torch.autograd.grad(outputs, leaves, cotangents, allow_unused=True)
    joined = torch.cat([grad.flatten() for grad in grads if grad is not None])
    return joined, [grad is not None for grad in grads]


class _Replay(torch.autograd.Function):
    """This makes the two graphs one operation of autograd."""

    @staticmethod
    def forward(ctx: Any, passes: _Passes, *parameters: Tensor) -> tuple[Tensor, ...]:
        ctx.passes = passes
        outputs, _ = passes.graph.play(0)
        return tuple(passes.padded.trim(each.detach()).clone() for each in outputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        passes = ctx.passes
        for fixed, given in zip(passes.cotangents, cotangents, strict=True):
            passes.padded.trim(fixed.zero_()).copy_(given)
        joined, used = passes.graph.play(1)
        sizes = [parameter.numel() for parameter in compress(passes.parameters, used)]
        # It is copied, since a parameter keeps its gradient while those of several batches add up.
        pieces = iter(joined.clone().split(sizes))
        grads = []
        for parameter, is_used in zip(passes.parameters, used, strict=True):
            grads.append(next(pieces).view_as(parameter) if is_used else None)
        return None, *grads


class ReplayedModel:
    """This gives the outputs `names` of a `replayable` model, by CUDA graphs.

    Each call needs its backward pass before the next. A batch that outgrows the graphs, or the end
    of the direction noise, records new ones.
    """

    def __init__(self, model: NeuralNetworkPotential, names: Sequence[str]) -> None:
        self.model, self.names = model, names
        self.path = FastPath("Replaying the training step as a CUDA graph")
        self._passes: _Passes | None = None
        self._room = Sizes(0, 0, 0)

    def __call__(self, batch: Batch) -> Batch:
        if self.path.works:
            with self.path.attempt():
                passes = self._passes_for(batch)
                passes.load(batch)
                return dict(zip(self.names, _Replay.apply(passes, *passes.parameters), strict=True))
            self._passes = None
        outputs: Batch = self.model(batch)
        return outputs

    def _passes_for(self, batch: Batch) -> _Passes:
        sizes = Sizes.of(batch)
        if not sizes.fits(self._room):
            self._passes = None
            self._room = Sizes(*map(max, sizes.with_room(), self._room))
        if self._passes is None or bool(self._passes.progress) != (PROGRESS in batch):
            self._passes = None  # frees the old graphs first
            self._passes = _Passes(self.model, self.names, batch, self._room)
        return self._passes
