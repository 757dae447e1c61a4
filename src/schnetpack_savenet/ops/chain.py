"""A sequence of programs and matrix products, known ahead of its inputs.

As with a program, the gradient of a chain is again a chain. A back end can therefore run all layers
in one call, for derivatives of every order, and add to results in place.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache, cached_property
from typing import NamedTuple, Self

from . import program
from .program import Program


class Extent(IntEnum):
    """What changes from batch to batch."""

    ONE = 0
    ATOMS = 1
    PAIRS = 2
    ROWS = 3  # of a table


class Size(NamedTuple):
    extent: Extent
    factor: int


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A flat array: an input, or what a step computes plus the `addends`."""

    size: Size
    addends: tuple["Value", ...] = ()


@dataclass(frozen=True, eq=False)
class Product:
    """Of two row-major matrices, with subscripts as in einsum."""

    left: str
    right: str
    out: str
    sizes: Mapping[str, Size]


type Operator = Program | Product | None  # a program's outputs have no base; None computes zero
type Operands = tuple[Value | None, ...]


@dataclass(frozen=True)
class Step:
    operator: Operator
    inputs: Operands
    outputs: tuple[Value, ...]

    @classmethod
    def of(cls, operator: Operator, inputs: Operands, outputs: Sequence[Value]) -> Self:
        """With None for the inputs that a program does not read."""
        if isinstance(operator, Program):
            inputs = tuple(x if n in operator.reads else None for n, x in enumerate(inputs))
        return cls(operator, inputs, tuple(outputs))


@dataclass(frozen=True, eq=False)
class Chain:
    inputs: tuple[Value, ...]
    steps: tuple[Step, ...]
    results: tuple[Value, ...]
    kept: tuple[Value, ...] = ()  # further outputs, which only the gradient reads

    @cached_property
    def positions(self) -> dict[Value, int]:
        return {value: n for n, value in enumerate(self.inputs + self.results + self.kept)}


class Gradient(NamedTuple):
    chain: Chain  # its inputs are the `sources`, then the cotangents
    sources: tuple[Value, ...]  # of the chain that was differentiated
    owners: tuple[int, ...]  # the input that each result belongs to


def dependent(chain: Chain, marked: Sequence[bool]) -> set[Value]:
    """The marked inputs, and all that is computed from them."""
    found = {value for value, mark in zip(chain.inputs, marked, strict=True) if mark}
    for step in chain.steps:
        fed = not found.isdisjoint(step.inputs)
        found.update([out for out in step.outputs if fed or not found.isdisjoint(out.addends)])
    return found


@cache
def backward(chain: Chain, wanted: tuple[bool, ...], given: tuple[bool, ...]) -> Gradient:
    """The gradients of the `wanted` inputs, given those of the `given` results and kept values."""
    active, steps = dependent(chain, wanted), []
    outputs = zip(chain.results + chain.kept, given, strict=True)
    cotangents = {value: Value(value.size) for value, is_given in outputs if is_given}
    parts = defaultdict(list, {value: [c] for value, c in cotangents.items() if value in active})

    def total(value: Value, avoid: Collection[Value] = ()) -> Value | None:
        found = parts.pop(value, [])
        if len(found) > 1 or any(each in avoid for each in found):
            found = [Value(value.size, tuple(found))]
            steps.append(Step.of(None, (), found))
        return found[0] if found else None

    for step in reversed(chain.steps):
        seeds = tuple(total(out) for out in step.outputs)
        for out, seed in zip(step.outputs, seeds, strict=True):
            for addend in out.addends:
                if seed and addend in active:
                    parts[addend].append(seed)
        for operator, inputs, owners in _derivatives(step, seeds, active):
            grads = [Value(owner.size, tuple(parts.pop(owner, ()))) for owner in owners]
            steps.append(Step.of(operator, inputs, grads))
            for owner, grad in zip(owners, grads, strict=True):
                parts[owner].append(grad)

    results: dict[Value, int] = {}
    for number, value in enumerate(chain.inputs):
        if result := total(value, avoid={*cotangents.values(), *results}):
            results[result] = number
    own = {*cotangents.values(), *(out for step in steps for out in step.outputs)}
    sources = tuple({x: None for step in steps for x in step.inputs if x and x not in own})
    derived = Chain((*sources, *cotangents.values()), tuple(steps), tuple(results))
    return Gradient(derived, sources, tuple(results.values()))


def _derivatives(
    step: Step, seeds: Operands, active: Collection[Value]
) -> Iterator[tuple[Operator, Operands, list[Value]]]:
    """Operators and their inputs, with the values that they give gradients of."""
    operator, wanted = step.operator, tuple(value in active for value in step.inputs)
    if not any(seeds):
        return
    if isinstance(operator, Product):
        left, right = step.inputs
        if left and wanted[0]:
            yield replace(operator, left=operator.out, out=operator.left), (*seeds, right), [left]
        if right and wanted[1]:
            yield replace(operator, right=operator.out, out=operator.right), (left, *seeds), [right]
    elif operator:
        derived, numbers = program.backward(operator, wanted, tuple(map(bool, seeds)))
        if owners := [value for n in numbers if (value := step.inputs[n])]:
            yield derived, (*step.inputs, *filter(None, seeds)), owners
