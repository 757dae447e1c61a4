"""The steps of `definition` as programs.

A formula describes one channel of one pair or atom; `program` derives its gradients.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from itertools import batched
from typing import Any

from .definition import NEIGHBOR_VECTOR_SCALE
from .expression import ZERO, Expr, dot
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


@cache
def hidden_layer(width: int) -> Program:
    """SiLU after a bias. It also lays out the next bias, for the next product to add to."""

    def formula(linear: Values, bias: Values, next_bias: Values) -> list[Output]:
        z = linear[0] + bias[0]
        return [
            Output(_SCALAR, (z * z.sigmoid(),)),
            Output(Operand(Place.ATOM, width), tuple(next_bias)),
        ]

    return trace(formula, _SCALAR, _BIAS, Operand(Place.SHARED, width))


class Steps[T](ABC):
    """Those of `definition.Operators`, on tensors or on the values of a chain."""

    layout: tuple[int, int, int]  # table rows, frame vectors and directions of a pair
    epsilon: float
    geometry: T
    mix: T

    @abstractmethod
    def _table(self, filter_weight: T) -> T: ...

    @abstractmethod
    def _run(self, program: Program, *inputs: T | None) -> Any: ...

    def interact(self, s: T, v: T | None, x: T, filter_weight: T) -> tuple[T, T]:
        program = _interact(*self.layout, v is not None)
        s, v = self._run(program, s, v, x, self._table(filter_weight), self.geometry, self.mix)
        return s, v

    def invariants(self, s: T, u: T) -> tuple[T, T, T]:
        invariants, s, u = self._run(_invariants(self.epsilon), s, u)
        return invariants, s, u

    def update(self, s: T, v: T, u: T, gates: T, bias: T | None) -> tuple[T, T]:
        s, v = self._run(_update(bias is not None, self.epsilon), s, v, u, gates, bias)
        return s, v
