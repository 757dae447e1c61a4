"""A program is what one fused kernel computes, apart from the device that computes it.

A program says: for every item (an atom or a pair) and every channel, read some inputs, evaluate
formulas, and add the results to some outputs. The gradient of a program is again a program, with
reads and writes exchanged, so one formula yields the kernels for derivatives of every order.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum
from functools import cache, cached_property

from .expression import ZERO, Expr, gradients, loads_in, node


class Place(Enum):
    """A place says which part of a tensor an item sees. C is the number of channels."""

    ATOM = "the row of the atom itself, in (n_atoms, width, C)"
    ENDS = "rows i and j of the pair (a span of 2), in (n_atoms, width, C)"
    PAIR = "the row of the pair, in (n_pairs, width); the same for every channel"
    TABLE = "`span` rows from the pair's first row on, in (n_rows, width, C)"
    SHARED = "all of (width, C)"


@dataclass(frozen=True)
class Operand:
    """An operand describes a tensor that a program reads or writes."""

    place: Place
    width: int
    span: int = 1

    @property
    def size(self) -> int:
        """An item sees this many values in each channel."""
        return self.width * self.span


@dataclass(frozen=True)
class Output:
    """An output has one formula for each value that an item sees.

    The results are added to the input with the number `base`, or without one to zeros.
    """

    operand: Operand
    terms: tuple[Expr, ...]
    base: int | None = None


@dataclass(frozen=True, eq=False)
class Program:
    """Make programs with `program_of`, so that equal ones are one object and one kernel."""

    over_atoms: bool  # or else over pairs
    n_channels: int
    inputs: tuple[Operand, ...]
    outputs: tuple[Output, ...]

    @cached_property
    def loads(self) -> list[Expr]:
        """The formulas make these loads."""
        return loads_in(term for output in self.outputs for term in output.terms)

    @cached_property
    def reads(self) -> frozenset[int]:
        """The formulas use the inputs with these numbers."""
        return frozenset(load.args[0] for load in self.loads)


program_of = cache(Program)


@cache
def with_bases(program: Program, marked: tuple[bool, ...]) -> Program:
    """Return `program` with a further input for each marked output to be added to."""
    inputs, outputs = list(program.inputs), []
    for output, is_marked in zip(program.outputs, marked, strict=True):
        outputs.append(replace(output, base=len(inputs)) if is_marked else output)
        if is_marked:
            inputs.append(output.operand)
    return program_of(program.over_atoms, program.n_channels, tuple(inputs), tuple(outputs))


@cache
def backward(
    program: Program, wanted: tuple[bool, ...], given: tuple[bool, ...]
) -> tuple[Program, tuple[int, ...]]:
    """Differentiate a program whose outputs have no bases.

    Args:
        program: the program.
        wanted: which of its inputs need a gradient.
        given: which of its outputs have a cotangent.

    Returns:
        The program for the gradients, whose inputs are those of `program` and then the cotangents;
        and for each of its outputs, the input that it is the gradient of. Gradients that are
        identically zero are left out.
    """
    inputs = list(program.inputs)
    seeds: list[tuple[Expr, Expr]] = []
    for output, has_cotangent in zip(program.outputs, given, strict=True):
        if has_cotangent:
            seeds += zip(output.terms, loads_of(len(inputs), output.operand), strict=True)
            inputs.append(output.operand)

    grads = gradients(seeds)
    outputs = {}
    for number, operand in enumerate(program.inputs):
        terms = tuple(grads.get(load, ZERO) for load in loads_of(number, operand))
        if wanted[number] and any(term is not ZERO for term in terms):
            outputs[number] = Output(operand, terms)
    derived = program_of(
        program.over_atoms, program.n_channels, tuple(inputs), tuple(outputs.values())
    )
    return derived, tuple(outputs)


def loads_of(number: int, operand: Operand) -> list[Expr]:
    """Return the loads of all that an item sees of the input with this number."""
    return [node("load", number, position) for position in range(operand.size)]
