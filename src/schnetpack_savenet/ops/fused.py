"""The operators of `definition`, each as one kernel that stores no per-pair features."""

from collections.abc import Callable
from types import ModuleType

import torch
from torch import Tensor, nn

from . import cpu, definition, spline, tracing
from .autograd import run, run_chain
from .formulas import Steps
from .precision import autocasting, full_precision
from .program import Program


class Operators(Steps[Tensor], definition.Dense):
    """The fused counterpart of `definition.Operators`, which documents the arguments."""

    def __init__(
        self,
        n_atoms: int,
        idx_i: Tensor,
        idx_j: Tensor,
        distances: Tensor,
        envelope: Tensor,
        frame: Tensor,
        frame_weight: Tensor,
        radial_basis: nn.Module,
        epsilon: float,
        cutoff: float,
        backend: ModuleType,
        mirrored: bool = False,
    ) -> None:
        """`envelope` is zero from `cutoff` on. `backend` is the package `cpu` or `gpu`.
        `mirrored` says that the pairs are in the order of `pairs.mirrored`.
        """
        frames = frame.flatten(1).chunk(2 if mirrored and len(frame) else 1)
        own = slice(len(frames[0]))
        idx_i, idx_j, distances, envelope = idx_i[own], idx_j[own], distances[own], envelope[own]

        # A filter is a weighted sum of consecutive table rows: in float32, a few rows of its
        # spline; otherwise the table is the filter's weight and the basis weighs all its rows.
        single = distances.dtype == torch.float32
        self.spline = spline.spline_of(radial_basis, cutoff, distances.device) if single else None
        if self.spline is None:
            rows, basis = torch.zeros_like(idx_i), radial_basis(distances) * envelope[:, None]
            n_rows = basis.shape[1]
        else:
            rows, basis = spline.locate(
                distances, envelope, cutoff, self.spline.n_intervals, backend
            )
            n_rows = len(self.spline.coefficients)

        self.geometry, self.mix = torch.cat([basis, *frames], dim=1), frame_weight.T.contiguous()
        self.layout, table = (basis.shape[1], len(self.mix), len(frames)), (n_rows, basis.shape[1])
        n_channels, skipped = len(frame_weight), distances >= cutoff  # a list's skin, or padding
        self.pairs = backend.over_pairs(n_atoms, n_channels, idx_i, idx_j, rows, table, skipped)
        self.atoms, self.epsilon = backend.over_atoms(n_atoms, n_channels), epsilon
        # Autocast narrows what the matrix products give. Sums and geometry keep their precision.
        self.widen = autocasting(distances.device)

    def apply(
        self, layers: Callable[..., tuple[Tensor, Tensor]], *inputs: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """On a CPU, as one chain."""
        if self.widen or not cpu.runs_chains(self.atoms):
            return layers(self, *inputs)
        n_atoms, n_channels = self.atoms.n_atoms, self.atoms.n_channels
        if self.spline is None:
            coefficients = torch.eye(self.layout[0], dtype=self.mix.dtype, device="cpu")
        else:
            coefficients = self.spline.coefficients
        shapes = [x if x is None else x.shape[n < 3 :] for n, x in enumerate(inputs)]
        chain = tracing.chain_of(layers, self.layout, self.epsilon, coefficients.shape[1], *shapes)
        tensors = [self.geometry, self.mix, coefficients, *[x for x in inputs if x is not None]]
        results = (n_atoms, n_channels), (n_atoms, 3, n_channels)
        s, v = run_chain(chain, (self.atoms, self.pairs), results, tensors)
        return s, v

    def _table(self, filter_weight: Tensor) -> Tensor:
        if self.spline is None:
            return filter_weight.T
        with full_precision(filter_weight):
            return self.spline.coefficients @ filter_weight.T

    def _run(self, program: Program, *inputs: Tensor | None) -> tuple[Tensor, ...]:
        if self.widen:
            inputs = tuple(each if each is None else each.to(self.mix.dtype) for each in inputs)
        n, c = self.atoms.n_atoms, self.atoms.n_channels
        widths = [output.operand.width for output in program.outputs]
        shapes = [(n, 3, c) if width == 3 else (n, width * c) for width in widths]
        return run(program, self.atoms if program.over_atoms else self.pairs, shapes, *inputs)
