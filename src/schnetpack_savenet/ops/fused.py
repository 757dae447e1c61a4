"""The operators of `definition`, each as one kernel that stores no per-pair features.

The formulas here describe one channel of one pair or atom; `program` derives their gradients.
"""

from collections.abc import Sequence
from functools import cache
from itertools import batched
from types import ModuleType

import torch
from torch import Tensor, nn

from . import spline
from .autograd import run
from .definition import NEIGHBOR_VECTOR_SCALE
from .expression import ZERO, Expr, dot
from .loop import Loop, Shapes
from .precision import autocasting, full_precision
from .program import Operand, Output, Place, Program, trace

type Values = Sequence[Expr]

_SCALAR, _TWO_SCALARS, _VECTOR = (Operand(Place.ATOM, width) for width in (1, 2, 3))
_BIAS = Operand(Place.SHARED, 1)


@cache
def _interact(span: int, n_frame: int, n_directions: int, with_vectors: bool) -> Program:
    """Operands at the ends of a pair hold atom i's components, then atom j's."""

    def formula(
        s: Values, v: Values, x: Values, table: Values, geometry: Values, mix: Values
    ) -> list[Output]:
        basis, frames = geometry[:span], batched(geometry[span:], 3 * n_frame)
        eta_s, eta_d, eta_r = (dot(basis, table[k::3]) for k in range(3))
        eta_r = eta_r * NEIGHBOR_VECTOR_SCALE
        e_s, e_v = [ZERO] * 2, [ZERO] * 6
        for receiver, frame in enumerate(frames):
            sender = slice(3, 6) if receiver == 0 else slice(0, 3)
            phi_s, phi_d, phi_v = x[sender]
            e_s[receiver] = phi_s * eta_s
            along_frame = [weight * (phi_d * eta_d) for weight in mix]
            for axis, neighbor in enumerate(v[sender]):
                message = dot(frame[axis * n_frame : (axis + 1) * n_frame], along_frame)
                if with_vectors:
                    message = message + neighbor * (phi_v * eta_r)
                e_v[3 * receiver + axis] = message
        return [
            Output(scalars, tuple(e_s), base=0),
            Output(triples, tuple(e_v), base=1 if with_vectors else None),
        ]

    scalars, triples = Operand(Place.ENDS, 1, span=2), Operand(Place.ENDS, 3, span=2)
    per_pair = Operand(Place.PAIR, span + n_directions * 3 * n_frame)
    table, mix = Operand(Place.TABLE, 3, span), Operand(Place.SHARED, n_frame)
    return trace(formula, scalars, triples, triples, table, per_pair, mix)


def _norm(u: Values, epsilon: float) -> Expr:
    square = dot(u, u) + epsilon
    return square * square.rsqrt()


@cache
def _invariants(epsilon: float) -> Program:
    def formula(s: Values, u: Values) -> list[Output]:
        return [
            Output(_TWO_SCALARS, (s[0], _norm(u, epsilon))),
            Output(_SCALAR, (ZERO,), base=0),
            Output(_VECTOR, (ZERO,) * 3, base=1),
        ]

    return trace(formula, _SCALAR, _VECTOR)


@cache
def _update(with_activation: bool, epsilon: float) -> Program:
    def formula(s: Values, v: Values, u: Values, gates: Values, bias: Values) -> list[Output]:
        change, gate = gates
        if with_activation:
            gate = gate * (_norm(u, epsilon) + bias[0]).sigmoid()
        return [
            Output(_SCALAR, (change,), base=0),
            Output(_VECTOR, tuple(gate * component for component in u), base=1),
        ]

    return trace(formula, _SCALAR, _VECTOR, _VECTOR, _TWO_SCALARS, _BIAS)


class Operators:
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

    def interact(
        self, s: Tensor, v: Tensor | None, x: Tensor, filter_weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        table = filter_weight.T
        if self.spline is not None:
            with full_precision(table):
                table = self.spline.coefficients @ table
        program = _interact(*self.layout, v is not None)
        shapes = s.shape, (s.shape[0], 3, s.shape[1])
        s, v = self._run(program, self.pairs, shapes, s, v, x, table, self.geometry, self.mix)
        return s, v

    def invariants(self, s: Tensor, u: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        shapes = (s.shape[0], 2 * s.shape[1]), s.shape, u.shape
        invariants, s, u = self._run(_invariants(self.epsilon), self.atoms, shapes, s, u)
        return invariants, s, u

    def update(
        self, s: Tensor, v: Tensor, u: Tensor, gates: Tensor, bias: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        program = _update(bias is not None, self.epsilon)
        s, v = self._run(program, self.atoms, (s.shape, v.shape), s, v, u, gates, bias)
        return s, v

    def _run(
        self, program: Program, loop: Loop, shapes: Shapes, *inputs: Tensor | None
    ) -> tuple[Tensor, ...]:
        if self.widen:
            inputs = tuple(each if each is None else each.to(self.mix.dtype) for each in inputs)
        return run(program, loop, shapes, *inputs)
