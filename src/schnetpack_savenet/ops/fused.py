"""The operators of `definition`, each as one kernel that stores no per-pair features."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor, nn

from . import cpu, definition, spline, tracing
from .autograd import run, run_chain
from .formulas import Steps
from .geometry import Recipe
from .precision import autocasting
from .program import Program


class LocalFrame(NamedTuple):
    """Asks the CPU's kernels to build the frames, of each pair and of its reverse."""

    r_ij: Tensor
    chiral: bool


class Operators(Steps[Tensor], definition.Dense):
    """The fused counterpart of `definition.Operators`, which documents the arguments."""

    def __init__(
        self,
        n_atoms: int,
        idx_i: Tensor,
        idx_j: Tensor,
        distances: Tensor,
        envelope: Tensor,
        frame: Tensor | LocalFrame,
        frame_weight: Tensor,
        radial_basis: nn.Module,
        epsilon: float,
        cutoff: float,
        backend: ModuleType,
        mirrored: bool = False,
    ) -> None:
        """`envelope` is zero from `cutoff` on. `backend` is the package `cpu` or `gpu`.

        `mirrored` says that the pairs are in the order of `pairs.mirrored`. With a `LocalFrame`,
        only the first half of them is given.
        """
        # A filter is a weighted sum of consecutive table rows: in float32, a few rows of its
        # spline; otherwise the table is the filter's weight and the basis weighs all its rows.
        single = distances.dtype == torch.float32
        self.spline = spline.spline_of(radial_basis, cutoff, distances.device) if single else None
        n_intervals = self.spline.n_intervals if self.spline else 0

        self.recipe, self.sources = None, list[Tensor]()
        if isinstance(frame, LocalFrame):
            if n_intervals:
                radial = spline.first_rows(distances, cutoff, n_intervals)
                rows, span = radial.long(), spline.SPAN
            else:
                radial = radial_basis(distances)
                rows, span = torch.zeros_like(idx_i), radial.shape[1]
            density = spline.density_of(cutoff, n_intervals)
            self.recipe, n_directions = Recipe(frame.chiral, span, density), 2
            self.sources += [frame.r_ij, envelope, radial]
        else:
            frames = frame.flatten(1).chunk(2 if mirrored and len(frame) else 1)
            own = slice(len(frames[0]))
            idx_i, idx_j, distances, envelope = (
                x[own] for x in (idx_i, idx_j, distances, envelope)
            )
            if n_intervals:
                rows, basis = spline.locate(distances, envelope, cutoff, n_intervals, backend)
            else:
                rows, basis = torch.zeros_like(idx_i), radial_basis(distances) * envelope[:, None]
            span, n_directions = basis.shape[1], len(frames)
            self.sources.append(torch.cat([basis, *frames], dim=1))

        self.mix, n_channels = frame_weight.T.contiguous(), len(frame_weight)
        self.layout = span, len(self.mix), n_directions
        table = len(self.spline.coefficients) if self.spline else span, span
        skipped = distances >= cutoff  # a list's skin, or padding
        self.pairs = backend.over_pairs(n_atoms, n_channels, idx_i, idx_j, rows, table, skipped)
        self.atoms, self.epsilon = backend.over_atoms(n_atoms, n_channels), epsilon
        # Autocast narrows what the matrix products give. Sums and geometry keep their precision.
        self.widen = autocasting(distances.device)

    @cached_property
    def geometry(self) -> Tensor:  # type: ignore[override]
        def one_channel(program: Program, *inputs: Tensor) -> tuple[Tensor, ...]:
            loop = replace(self.pairs, n_channels=1)
            return run(program, loop, [(loop.size(program.outputs[0].operand),)], *inputs)

        return self.recipe(one_channel, *self.sources) if self.recipe else self.sources[0]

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
        settings = tracing.Settings(self.layout, self.recipe, self.epsilon, coefficients.shape[1])
        chain = tracing.chain_of(layers, settings, *shapes)
        tensors = [*self.sources, self.mix, coefficients, *[x for x in inputs if x is not None]]
        results = (n_atoms, n_channels), (n_atoms, 3, n_channels)
        s, v = run_chain(chain, (self.atoms, self.pairs), results, tensors)
        return s, v

    def _table(self, filter_weight: Tensor) -> Tensor:
        if self.spline is None:
            return filter_weight.T
        # In float64, which neither autocast nor TF32 rounds. A rounded table has rough slopes.
        table = self.spline.coefficients.double() @ filter_weight.T.double()
        return table.to(self.spline.coefficients.dtype)

    def _run(self, program: Program, *inputs: Tensor | None) -> tuple[Tensor, ...]:
        if self.widen:
            inputs = tuple(each if each is None else each.to(self.mix.dtype) for each in inputs)
        n, c = self.atoms.n_atoms, self.atoms.n_channels
        widths = [output.operand.width for output in program.outputs]
        shapes = [(n, 3, c) if width == 3 else (n, width * c) for width in widths]
        return run(program, self.atoms if program.over_atoms else self.pairs, shapes, *inputs)
