"""What a fused kernel computes, apart from the device that computes it.

A program says: for every item (an atom or a pair) and every channel, read some inputs, evaluate
formulas, and add the results to some outputs. The gradient of a program is again a program, with
reads and writes exchanged, so one formula yields the kernels for derivatives of every order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache, cached_property

from .expression import ZERO, Expr, gradients, in_order, node


class Place(Enum):
    """Which part of a tensor an item sees."""

    ATOM = "the row of the atom itself, in (n_atoms, width, C)"
    ENDS = "rows i and j of the pair (a span of 2), in (n_atoms, width, C)"
    PAIR = "the row of the pair, in (n_pairs, width); the same for every channel"
    TABLE = "`span` rows from the pair's first row on, in (n_rows, width, C)"
    SHARED = "all of (width, C)"


@dataclass(frozen=True)
class Operand:
    place: Place
    width: int
    span: int = 1

    @property
    def size(self) -> int:
        """How many values one item sees per channel."""
        return self.width * self.span


@dataclass(frozen=True)
class Output:
    """One formula per value that an item sees, summed onto input number `base` or onto zeros."""

    operand: Operand
    terms: tuple[Expr, ...]
    base: int | None = None

    @cached_property
    def is_trivial(self) -> bool:
        """Whether the output is just its base."""
        return all(term is ZERO for term in self.terms)


@dataclass(frozen=True, eq=False)
class Program:
    inputs: tuple[Operand, ...]
    outputs: tuple[Output, ...]

    @cached_property
    def over_atoms(self) -> bool:
        """Whether the items are atoms rather than pairs."""
        return any(operand.place is Place.ATOM for operand in self.inputs)

    @cached_property
    def computed(self) -> Program:
        """Without the outputs that are just an input passed on."""
        return Program(self.inputs, tuple(out for out in self.outputs if not out.is_trivial))

    @cached_property
    def terms(self) -> Program:
        """`computed`, without the bases."""
        return Program(self.inputs, tuple(replace(out, base=None) for out in self.computed.outputs))

    @cached_property
    def reads(self) -> frozenset[int]:
        """The inputs that the formulas use."""
        nodes = in_order(term for output in self.outputs for term in output.terms)
        return frozenset(expr.args[0] for expr in nodes if expr.op == "load")


def loads(number: int, operand: Operand) -> list[Expr]:
    return [node("load", number, component) for component in range(operand.size)]


def trace(formula: Callable[..., Sequence[Output]], *inputs: Operand) -> Program:
    """Call `formula` with one list of components per input."""
    return Program(inputs, tuple(formula(*(loads(*each) for each in enumerate(inputs)))))


@cache
def backward(
    program: Program, wanted: tuple[bool, ...], given: tuple[bool, ...]
) -> tuple[Program, tuple[int, ...]]:
    """The program for the gradients of the `wanted` inputs, given those of the `given` outputs.

    Its inputs are those of `program` followed by the given cotangents. Also returns the input
    that each of its outputs belongs to; gradients that are identically zero are left out.
    """
    inputs = list(program.inputs)
    seeds: list[tuple[Expr, Expr]] = []
    passed_through: dict[int | None, int] = {}
    for output, has_cotangent in zip(program.outputs, given, strict=True):
        if has_cotangent:
            seeds += zip(output.terms, loads(len(inputs), output.operand), strict=True)
            passed_through[output.base] = len(inputs)
            inputs.append(output.operand)

    grads = gradients(seeds)
    outputs = {}
    for number, operand in enumerate(program.inputs):
        terms = tuple(grads.get(load, ZERO) for load in loads(number, operand))
        output = Output(operand, terms, passed_through.get(number))
        if wanted[number] and (output.base is not None or not output.is_trivial):
            outputs[number] = output
    return Program(tuple(inputs), tuple(outputs.values())), tuple(outputs)
