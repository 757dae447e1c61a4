"""A potential is a compiled energy with fixed weights, whose gradient is part of the same graph.

Nothing goes through autograd, what follows from the weights alone is computed once, and what no
result needs is left out.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter, is_
from typing import Any

import torch
from torch import Tensor

from . import gpu, stepwise
from .graph import Extent, Graph, Value
from .inputs import Argument, Call
from .loop import Sizes
from .pairs import Pairs
from .rewrite import hoisted, pruned, with_gradients
from .state import NoKernelsError, State
from .tracing import Trace

_VERSION = attrgetter("_version")


@dataclass(frozen=True)
class Pass:
    """This graph gives some of a function's results, and then the gradients of the energy."""

    trace: Trace
    graph: Graph
    constants: dict[Value, Tensor]  # the inputs that follow from the weights
    row_shapes: list[tuple[int, ...]]  # of the function's results
    cotangent: Value | None  # the input that is 1 for each atom, if there are gradients
    owners: list[Value]  # the inputs that the gradients belong to

    def input(self, value: Value, call: Call) -> Tensor:
        """Return an input of the graph."""
        if value is self.cotangent:
            return call.pairs.vectors.new_ones(call.pairs.n_atoms)
        return self.constants[value] if value in self.constants else self.trace.fetch(value, call)

    def shapes(self, n_atoms: int, n_pairs: int) -> list[tuple[int, ...]]:
        """Return the shapes of the graph's results."""
        shapes = [(n_atoms, *row_shape) for row_shape in self.row_shapes]
        return shapes + [(n_pairs, each.size.factor) for each in self.owners]

    def by_torch(self, call: Call) -> dict[Value, Tensor]:
        """Return the functions of the distances that are left to torch, for `pair_gradient`."""
        with torch.set_grad_enabled(self.cotangent is not None):
            return {value: self.trace.fetch(value, call) for value in self.trace.by_torch}

    def pair_gradient(
        self, vectors: Tensor, by_torch: dict[Value, Tensor], gradients: Sequence[Tensor]
    ) -> Tensor:
        """Add the graph's other gradients to that by the pair vectors, in place, and return it."""
        found = dict(zip(self.owners, gradients, strict=True))
        total = found.pop(self.trace.vectors)
        if found:
            outputs = [by_torch[value] for value in found]
            cotangents = [x.view_as(y) for x, y in zip(found.values(), outputs, strict=True)]
            total += torch.autograd.grad(outputs, vectors, cotangents)[0]
        return total


class Potential:
    """This wraps `method(pairs, *arguments)` of a module, which returns tensors on atoms.

    The first of them is each atom's energy. A call returns some of them, and the gradient of the
    total energy by the pair vectors. On a CPU, `cpu.Evaluator` runs a `Pass` from the positions.
    """

    def __init__(self, method: Any) -> None:
        self._method = method
        self._state: State | None = None
        self._tables: list[dict[str, Any]] = []  # the live dictionaries of weights and submodules
        self._members: list[Any] = []  # their contents, when the passes were made
        self._weights: list[Tensor] = []
        self._version = 0
        self._passes: dict[Hashable, Pass] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(Potential(self._method))  # Traces refer to the modules of the original.

    @property
    def is_unchanged(self) -> bool:
        """This says quickly that no pass is outdated by a new weight, submodule or hook."""
        if self._state is None:
            return True
        if any(self._state.hooks):
            return False
        members = chain.from_iterable(map(dict.values, self._tables))
        is_same = all(map(is_, members, self._members))
        return is_same and sum(map(_VERSION, self._weights)) == self._version

    def _current_state(self) -> State:
        if self._state is None or not self.is_unchanged or not self._state.is_current():
            module = self._method.__self__
            self._state, self._passes = State.of(module), {}
            children = [each._modules for each in self._state.modules]
            self._tables = [table for table in (*self._state.weights, *children) if table]
            self._members = [each for table in self._tables for each in table.values()]
            self._weights = [*module.parameters(), *module.buffers()]
            self._version = sum(map(_VERSION, self._weights))
        return self._state

    def pass_for(
        self,
        pairs: Pairs,
        arguments: Sequence[Argument],
        n_directions: int,
        n_results: int,
        differentiate: bool,
    ) -> Pass:
        """Return the pass for such a call, or raise a `NoKernelsError`.

        Args:
            pairs: an example.
            arguments: examples.
            n_directions: 2 if each of the pairs also stands for its reverse, else 1.
            n_results: how many of the method's results are wanted.
            differentiate: whether the gradient is wanted.
        """
        state = self._current_state()
        if any(state.hooks):
            raise NoKernelsError("they would skip a hook")
        trace = state.traced(self._method, pairs, arguments, n_directions)
        if (key := (trace, n_results, differentiate)) not in self._passes:
            call = Call(pairs, arguments, None, pairs.i)
            self._passes[key] = _pass_of(trace, call, n_results, differentiate)
        return self._passes[key]

    def __call__(
        self, pairs: Pairs, arguments: Sequence[Argument], n_results: int, differentiate: bool
    ) -> tuple[list[Tensor], Tensor | None]:
        """Run Triton's kernels. Return the first results, and the gradient if it is wanted."""
        if fault := gpu.fault_on(pairs.vectors.device):
            raise NoKernelsError(fault)
        job = self.pass_for(pairs, arguments, 1, n_results, differentiate)
        table = job.trace.table
        atom_loop, pair_loop = gpu.loops(pairs, table.n_rows, table.spline, _refuse)
        call = Call(pairs, arguments, None, pair_loop.first_rows)
        by_torch = job.by_torch(call)
        inputs = [by_torch[x] if x in by_torch else job.input(x, call) for x in job.graph.inputs]
        shapes = job.shapes(pairs.n_atoms, len(pairs.i))
        results = stepwise.execute(job.graph, atom_loop, pair_loop, shapes, inputs)
        if not differentiate:
            return results, None
        return results[:n_results], job.pair_gradient(pairs.vectors, by_torch, results[n_results:])


def _refuse(fault: str) -> None:
    raise NoKernelsError(fault)


def _pass_of(trace: Trace, call: Call, n_results: int, differentiate: bool) -> Pass:
    graph = pruned(trace.graph, trace.graph.results[:n_results])
    cotangent, owners = None, list[Value]()
    if differentiate:
        graph, cotangent, owners = with_gradients(graph, {trace.vectors, *trace.by_torch})
    varying = {x for x in graph.inputs if x.size.extent in (Extent.ATOMS, Extent.PAIRS)}
    first, rest = hoisted(graph, varying)

    with torch.no_grad():
        weights = [x for x in graph.inputs if x not in varying]
        constants = {x: trace.fetch(x, call).detach().contiguous() for x in weights}
        if first.steps:
            sizes = Sizes(0, 0, trace.table.n_rows)
            inputs = [constants[value] for value in first.inputs]
            tables = stepwise.execute(first, sizes, sizes, [(-1,)] * len(first.results), inputs)
            constants |= zip(first.results, tables, strict=True)
    return Pass(trace, rest, constants, trace.row_shapes[:n_results], cotangent, owners)
