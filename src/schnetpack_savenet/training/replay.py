"""A model's forward and backward passes as two CUDA graphs, with the loss left between them."""

from collections.abc import Sequence
from functools import partial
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
    """The graphs for batches that fit in `room`."""

    def __init__(
        self, model: NeuralNetworkPotential, names: Sequence[str], batch: Batch, room: Sizes
    ) -> None:
        self.padded, self.n_checks = Padded(batch, room, model.representation.cutoff), 0
        self.progress = {PROGRESS: batch[PROGRESS].clone()} if PROGRESS in batch else {}
        self.cotangents: list[Tensor] = []
        named = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.parameters = list(named.values())
        # The steps must not refer to `self`, or only the garbage collector could free the graphs.
        forward = partial(_forward, model, named, names, self.padded.tensors | self.progress)
        self.graph = Graph(self.parameters[0].device, forward, partial(_backward, self.cotangents))

    def load(self, batch: Batch) -> None:
        self.padded.load(batch)
        for key, value in self.progress.items():
            value.copy_(batch[key])
        if self.n_checks < N_CHECKS:
            self.n_checks += 1
            for each in self.cotangents:
                each.fill_(self.n_checks)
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
    # New leaves on the same memory: DDP has tied the parameters themselves to another stream.
    leaves = {name: parameter.detach().requires_grad_() for name, parameter in named.items()}
    device = next(iter(leaves.values())).device
    with torch.autocast(device.type, enabled=autocasting(device), cache_enabled=False):
        fresh = {key: value.detach() for key, value in inputs.items()}
        outputs = torch.func.functional_call(model, leaves, (fresh,))
    return [outputs[name] for name in names], list(leaves.values())


def _backward(
    cotangents: list[Tensor], forward: tuple[list[Tensor], list[Tensor]]
) -> tuple[Tensor, list[bool]]:
    """The gradients in one tensor, and which parameters have one."""
    outputs, leaves = forward
    if not cotangents:  # in the run that comes before the recording
        cotangents += [torch.zeros_like(output) for output in outputs]
    with full_precision(leaves[0]):
        grads = torch.autograd.grad(outputs, leaves, cotangents, allow_unused=True)
    return torch.cat([g.flatten() for g in grads if g is not None]), [g is not None for g in grads]


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: _Passes, *parameters: Tensor) -> tuple[Tensor, ...]:
        ctx.passes = passes
        return tuple(passes.padded.trim(each.detach()).clone() for each in passes.graph.play(0)[0])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        passes = ctx.passes
        for fixed, given in zip(passes.cotangents, cotangents, strict=True):
            passes.padded.trim(fixed.zero_()).copy_(given)
        joined, used = passes.graph.play(1)
        pairs = list(zip(passes.parameters, used, strict=True))
        # Copied, since a parameter keeps its gradient while those of several batches add up.
        pieces = iter(joined.clone().split([p.numel() for p, has in pairs if has]))
        return None, *(next(pieces).view_as(p) if has else None for p, has in pairs)


class ReplayedModel:
    """Gives the outputs `names` of a `replayable` model. Each call needs its backward pass before
    the next. A batch that outgrows the graphs, or the end of the direction noise, records new ones.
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
        if not (sizes := Sizes.of(batch)).fits(self._room):
            self._passes, self._room = None, Sizes(*map(max, sizes.with_room(), self._room))
        if self._passes is None or bool(self._passes.progress) != (PROGRESS in batch):
            self._passes = None  # frees the old graphs first
            self._passes = _Passes(self.model, self.names, batch, self._room)
        return self._passes
