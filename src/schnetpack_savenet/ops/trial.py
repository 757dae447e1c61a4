"""Trying a back end's kernels against the definition, on a small random layer."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType

import torch
from torch import Tensor, nn

from . import definition, fused
from .precision import full_precision


@dataclass(frozen=True)
class Trial:
    """Every operator once. `inputs` are differentiable, and in the order of `layer`'s."""

    n_atoms: int
    idx_i: Tensor
    idx_j: Tensor
    inputs: Sequence[Tensor]
    basis: nn.Module
    cutoff: float
    epsilon: float

    @classmethod
    def random(
        cls,
        sizes: tuple[int, int, int, int],
        basis: nn.Module,
        cutoff: float,
        epsilon: float,
        both_ways: bool = False,
    ) -> "Trial":
        """`sizes` counts atoms, pairs, channels and frame vectors. Some inputs are strided."""
        n_atoms, n_pairs, n_channels, n_frame = sizes
        generator = torch.Generator().manual_seed(0)

        def normal(*shape: int) -> Tensor:  # exact in float32
            return torch.randn(shape, generator=generator, device="cpu").float().double()

        i, j = torch.randint(n_atoms, (2, n_pairs), generator=generator, device="cpu")
        if both_ways:
            i, j = torch.cat([i, j]), torch.cat([j, i])
        inputs = [
            (cutoff * (0.56 + 0.4 * normal(n_pairs).sin())).float().double(),
            normal(len(i), 3, n_frame),
            normal(n_channels, n_frame),
            normal(n_atoms, n_channels),
            normal(n_atoms, n_channels, 3).transpose(1, 2),
            normal(n_atoms, 6 * n_channels)[:, ::2],
            normal(3 * n_channels, basis.n_rbf) / 8,  # type: ignore[arg-type]
            normal(n_channels),
        ]
        return cls(n_atoms, i, j, inputs, basis, cutoff, epsilon)

    def layer(self, backend: ModuleType | None, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """By the kernels of `backend`, or with None by the definition."""
        distances, frame, mix, s, v, x, weight, bias = inputs
        both_ways = len(distances) < len(frame)
        distances = distances.repeat(2) if both_ways else distances
        envelope = (1 - distances / self.cutoff).clamp(min=0).pow(3)
        i, j = self.idx_i.to(s.device), self.idx_j.to(s.device)
        basis = copy.deepcopy(self.basis).to(s)
        pairs = (self.n_atoms, i, j, distances, envelope, frame, mix, basis, self.epsilon)
        ops: definition.Operators | fused.Operators = (
            fused.Operators(*pairs, self.cutoff, backend, both_ways)
            if backend
            else definition.Operators(*pairs)
        )
        s, u = ops.interact(s, v, x, weight)
        gates, s, u = ops.invariants(s, u)
        return ops.update(s, v, u, gates, bias)

    def derivatives(
        self, backend: ModuleType | None, device: torch.device | str, dtype: torch.dtype
    ) -> list[Tensor]:
        """Values, gradients, and the gradients of a function of those, on the CPU."""
        inputs = [each.detach().to(device, dtype).requires_grad_() for each in self.inputs]
        with full_precision(inputs[0]):
            outputs = self.layer(backend, *inputs)
            first = torch.autograd.grad(_squares(outputs), inputs, create_graph=True)
            second = torch.autograd.grad(_squares(first), inputs, materialize_grads=True)
        return [each.detach().cpu().double() for each in (*outputs, *first, *second)]


def _squares(tensors: Sequence[Tensor]) -> Tensor:
    return torch.stack([each.square().sum() for each in tensors]).sum()


def fault_of(
    backend: ModuleType, make_trial: Callable[[], Trial], device: torch.device, dtype: torch.dtype
) -> str | None:
    """Why the kernels of `backend` cannot be used there, if they cannot."""
    with torch.inference_mode(False), torch.enable_grad():
        trial = make_trial()
        try:
            results = trial.derivatives(backend, device, dtype)
        except Exception as error:  # from a missing Triton to a missing C compiler
            return f"{type(error).__name__}: {error}"
        exact = trial.derivatives(None, "cpu", torch.float64)
        plain = trial.derivatives(None, device, dtype)  # shows what TF32 costs, if it is on
    floor = 1e-3 if dtype == torch.float32 else 1e-10
    for got, rough, want in zip(results, plain, exact, strict=True):
        if not (got - want).norm() <= floor * want.norm() + 10 * (rough - want).norm():
            return f"they are off the definition by {(got - want).norm() / want.norm():.1e}"
    return None
