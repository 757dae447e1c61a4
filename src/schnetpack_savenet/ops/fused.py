"""The operators of `definition`, each as one kernel that stores no per-pair features.

The formulas here describe one channel of one pair or atom; `program` derives their gradients.
"""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor, nn

from . import spline
from .autograd import run
from .cpu import Loop
from .definition import NEIGHBOR_VECTOR_SCALE, NORM_EPSILON
from .expression import Expr, dot
from .program import Operand, Output, Place, Program, trace

type Values = Sequence[Expr]

_SCALAR, _TWO_SCALARS, _VECTOR = (Operand(Place.ATOM, width) for width in (1, 2, 3))
_BIAS = Operand(Place.SHARED, 1)


@cache
def _interact(span: int, n_frame: int, with_vectors: bool) -> Program:
    def formula(
        s: Values, v: Values, x: Values, table: Values, basis: Values, frame: Values, mix: Values
    ) -> list[Output]:
        e_s, along_frame, along_neighbor = (x[k] * dot(basis, table[k::3]) for k in range(3))
        along = [weight * along_frame for weight in mix]
        e_v = [dot(frame[axis * n_frame : (axis + 1) * n_frame], along) for axis in range(3)]
        if with_vectors:
            e_v = [e_v[axis] + v[axis] * along_neighbor for axis in range(3)]
        return [
            Output(Operand(Place.CENTER, 1), (e_s,), base=0),
            Output(Operand(Place.CENTER, 3), tuple(e_v), base=1 if with_vectors else None),
        ]

    return trace(
        formula,
        Operand(Place.CENTER, 1),
        Operand(Place.NEIGHBOR, 3),
        Operand(Place.NEIGHBOR, 3),
        Operand(Place.TABLE, 3, span),
        Operand(Place.PAIR, span),
        Operand(Place.PAIR, 3 * n_frame),
        Operand(Place.SHARED, n_frame),
    )


def _norm(u: Values) -> Expr:
    square = dot(u, u) + NORM_EPSILON
    return square * square.rsqrt()


@cache
def _activate() -> Program:
    def formula(hidden: Values, bias: Values) -> list[Output]:
        z = hidden[0] + bias[0]
        return [Output(_SCALAR, (z * z.sigmoid(),))]

    return trace(formula, _SCALAR, _BIAS)


@cache
def _invariants() -> Program:
    return trace(lambda s, u: [Output(_TWO_SCALARS, (s[0], _norm(u)))], _SCALAR, _VECTOR)


@cache
def _update(with_activation: bool) -> Program:
    def formula(s: Values, v: Values, u: Values, gates: Values, bias: Values) -> list[Output]:
        change, gate = gates
        if with_activation:
            gate = gate * (_norm(u) + bias[0]).sigmoid()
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
        cutoff: float,
    ) -> None:
        # A filter is a weighted sum of consecutive table rows: in float32, a few rows of its
        # spline; otherwise the table is the filter's weight and the basis weighs all its rows.
        single = distances.dtype == torch.float32
        self.spline = spline.spline_of(radial_basis, cutoff) if single else None
        if self.spline is None:
            row, basis = torch.zeros_like(idx_i), radial_basis(distances)
            n_rows = basis.shape[1]
        else:
            row, basis = spline.locate(distances, cutoff, self.spline.n_intervals)
            n_rows = len(self.spline.coefficients)
        self.basis = (basis * envelope[:, None]).contiguous()
        self.frame, self.mix = frame.contiguous(), frame_weight.T.contiguous()

        n_channels = len(frame_weight)
        self.loop = Loop(n_atoms, n_channels, (idx_i, idx_j, row), n_rows, basis.shape[1])
        self.filter_scale = frame.new_ones(3 * n_channels)
        self.filter_scale[2 * n_channels :] = NEIGHBOR_VECTOR_SCALE

    def interact(
        self, s: Tensor, v: Tensor | None, x: Tensor, filter_weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        table = filter_weight.T * self.filter_scale
        if self.spline is not None:
            table = self.spline.coefficients @ table
        program = _interact(self.loop.span, len(self.mix), v is not None)
        s, v = run(program, self.loop, s, v, x, table, self.basis, self.frame, self.mix)
        return s.squeeze(1), v

    def activate(self, hidden: Tensor, bias: Tensor) -> Tensor:
        return run(_activate(), self.loop, hidden, bias)[0].squeeze(1)

    def invariants(self, s: Tensor, u: Tensor) -> Tensor:
        return run(_invariants(), self.loop, s, u)[0].flatten(1)

    def update(
        self, s: Tensor, v: Tensor, u: Tensor, gates: Tensor, bias: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        s, v = run(_update(bias is not None), self.loop, s, v, u, gates, bias)
        return s.squeeze(1), v
