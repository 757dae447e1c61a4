"""A graph is a sequence of programs and matrix products, known ahead of its inputs.

As with a program, the gradient of a graph is again a graph. A back end can therefore run a whole
model in one call, for derivatives of every order, and add to results in place.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property, wraps
from typing import Any, NamedTuple, Self

import torch

from . import program
from .program import Program


class Extent(IntEnum):
    """An extent is a count that may change from batch to batch."""

    ONE = 0
    ATOMS = 1
    PAIRS = 2
    ROWS = 3  # of a table


class Size(NamedTuple):
    """A size is an extent times a fixed factor."""

    extent: Extent
    factor: int


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A value is a flat array: an input, or what a step computes plus the `addends`."""

    size: Size
    addends: tuple["Value", ...] = ()


@dataclass(frozen=True, eq=False)
class Product:
    """This multiplies two row-major matrices, whose subscripts are as in einsum.

    `precision` is the type to compute in, where that is not the type of the values.
    """

    left: str
    right: str
    out: str
    sizes: Mapping[str, Size]
    precision: torch.dtype | None = None


type Operator = Program | Product | None  # None computes zero, which leaves the addends
type Operands = tuple[Value | None, ...]


@dataclass(frozen=True)
class Step:
    """A step applies one operator. The outputs of its program have addends, and no bases."""

    operator: Operator
    inputs: Operands
    outputs: tuple[Value, ...]

    @classmethod
    def of(cls, operator: Operator, inputs: Operands, outputs: Sequence[Value]) -> Self:
        """Return the step, with None in place of the inputs that a program does not read."""
        if isinstance(operator, Program):
            inputs = tuple(x if n in operator.reads else None for n, x in enumerate(inputs))
        return cls(operator, inputs, tuple(outputs))


@dataclass(frozen=True, eq=False)
class Graph:
    """Its `steps` compute its `results` from its `inputs`."""

    inputs: tuple[Value, ...]
    steps: tuple[Step, ...]
    results: tuple[Value, ...]
    kept: tuple[Value, ...] = ()  # further outputs, which only the gradient reads
    memo: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def positions(self) -> dict[Value, int]:
        """This numbers the inputs, the results and the kept values, in that order."""
        return {value: n for n, value in enumerate(self.inputs + self.results + self.kept)}

    @cached_property
    def last_uses(self) -> dict[Value, Step]:
        """This gives the last step that reads or writes each value."""
        found: dict[Value, Step] = {}
        for step in self.steps:
            addends = (addend for out in step.outputs for addend in out.addends)
            found |= {value: step for value in (*step.inputs, *addends, *step.outputs) if value}
        return found


def once_per_graph[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Keep a function's results in the graph that is its first argument, so they die with it."""

    @wraps(function)
    def memoized(graph: Graph, *arguments: Hashable) -> Any:
        if (key := (function, arguments)) not in graph.memo:
            graph.memo[key] = function(graph, *arguments)  # type: ignore[arg-type, call-arg]
        return graph.memo[key]

    return memoized  # type: ignore[return-value]


class Gradient(NamedTuple):
    """This is the result of differentiating a graph."""

    graph: Graph  # Its inputs are the `sources`, and then the cotangents.
    sources: tuple[Value, ...]  # These are values of the graph that was differentiated.
    owners: tuple[int, ...]  # Each result is the gradient of the input with this number.


def dependent(graph: Graph, marked: Sequence[bool]) -> set[Value]:
    """Return the marked inputs, and all that is computed from them."""
    found = {value for value, mark in zip(graph.inputs, marked, strict=True) if mark}
    for step in graph.steps:
        fed = not found.isdisjoint(step.inputs)
        found.update([out for out in step.outputs if fed or not found.isdisjoint(out.addends)])
    return found


@once_per_graph
def backward(graph: Graph, wanted: tuple[bool, ...], given: tuple[bool, ...]) -> Gradient:
    """Differentiate by the `wanted` inputs, with cotangents for the `given` outputs."""
    active, steps = dependent(graph, wanted), []
    outputs = zip(graph.results + graph.kept, given, strict=True)
    cotangents = {value: Value(value.size) for value, is_given in outputs if is_given}
    parts = defaultdict(list, {value: [c] for value, c in cotangents.items() if value in active})

    def total(value: Value, avoid: Collection[Value] = ()) -> Value | None:
        """Add up the parts of a value's gradient. One in `avoid` is copied, even if alone."""
        found = parts.pop(value, [])
        if len(found) > 1 or any(each in avoid for each in found):
            found = [Value(value.size, tuple(found))]
            steps.append(Step.of(None, (), found))
        return found[0] if found else None

    for step in reversed(graph.steps):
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
    for number, value in enumerate(graph.inputs):
        if result := total(value, avoid={*cotangents.values(), *results}):
            results[result] = number
    own = {*cotangents.values(), *(out for step in steps for out in step.outputs)}
    sources = tuple({x: None for step in steps for x in step.inputs if x and x not in own})
    derived = Graph((*sources, *cotangents.values()), tuple(steps), tuple(results))
    return Gradient(derived, sources, tuple(results.values()))


def _derivatives(
    step: Step, seeds: Operands, active: Collection[Value]
) -> Iterator[tuple[Operator, Operands, list[Value]]]:
    """Yield operators and their inputs, with the values that they give the gradients of."""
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
