"""Tracing runs a function once on symbols, and returns the graph of what it did."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .graph import Extent, Graph, Value
from .inputs import Argument, Call, Fetch, Inputs
from .pairs import OnPairs, Pairs
from .program import Place, Program
from .recorder import Recorder, Source, TraceError
from .spline import SPAN, Spline, row_weights, spline_of
from .symbol import Symbol


@dataclass(frozen=True)
class Table:
    """A linear map of a radial basis is computed as a weighted sum of rows of a table.

    With a spline, a pair reads a few rows that depend on its distance. Without one, the table is
    the map's own matrix, and the basis weighs all its rows.
    """

    n_rows: int = 1
    span: int = 1  # how many consecutive rows a pair reads
    basis: nn.Module | None = None  # if it could have a spline
    spline: Spline | None = None

    def is_current(self, cutoff: float, device: torch.device) -> bool:
        """Say whether the spline is still that of the basis, whose buffers may have changed."""
        return self.basis is None or spline_of(self.basis, cutoff, device) is self.spline


@dataclass(frozen=True, eq=False)
class Trace:
    """A trace is a graph, with what a call needs in order to run it."""

    graph: Graph
    fetches: dict[Value, Fetch]  # for each input of the graph
    row_shapes: list[tuple[int, ...]]  # of each result, which has a row for each atom
    is_tuple: bool  # whether the function returns a tuple, and not one tensor
    table: Table
    # These inputs change with the geometry.
    vectors: Value
    first_rows: Value | None
    by_torch: list[Value]  # the functions of the distances that could not be traced

    def fetch(self, value: Value, call: Call) -> Tensor:
        """Return an input of the graph for one call."""
        return self.fetches[value](call)

    @cached_property
    def n_channels(self) -> int:
        """The widest kernel on pairs has this many channels, which is a measure of the work."""
        programs = [x.operator for x in self.graph.steps if isinstance(x.operator, Program)]
        return max((each.n_channels for each in programs if not each.over_atoms), default=1)


def trace(
    function: Callable[..., Any],
    modules: Sequence[nn.Module],
    pairs: Pairs,
    arguments: Sequence[Argument],
    n_directions: int,
) -> Trace:
    """Trace `function(pairs, *arguments)`, which returns tensors with a row for each atom.

    Args:
        function: the code to trace.
        modules: those whose parameters and buffers it may use.
        pairs: an example, of which only the type, the device and the cutoff count.
        arguments: examples, of which only the shapes count.
        n_directions: 2 if each pair that a kernel visits also stands for its reverse, else 1.
    """
    with torch.enable_grad():  # A symbol can then tell when the function turns them off.
        symbolic = _SymbolicPairs(Inputs(modules, pairs.vectors), pairs, n_directions)
        stand_ins = [symbolic.argument(number, each) for number, each in enumerate(arguments)]
        returned = function(symbolic, *stand_ins)
    symbols = returned if isinstance(returned, tuple) else (returned,)
    results, fetches = [each.store() for each in symbols], symbolic.inputs.fetches
    graph = symbolic.recorder.finish(list(fetches), results)
    return Trace(
        graph,
        fetches,
        [each.row_shape for each in symbols],
        isinstance(returned, tuple),
        symbolic.table or Table(),
        symbolic.vectors_value,
        symbolic.first_rows,
        symbolic.by_torch,
    )


class _SymbolicPairs:
    """This does on symbols what `Pairs` does on tensors."""

    def __init__(self, inputs: Inputs, example: Pairs, n_directions: int) -> None:
        self.inputs, self.recorder = inputs, Recorder()
        self.cutoff = example.cutoff
        self.table: Table | None = None
        self._n_directions = n_directions
        self._pair_arguments: dict[Symbol, tuple[int, OnPairs]] = {}
        self.first_rows: Value | None = None
        self.by_torch: list[Value] = []
        self.vectors_value = inputs.add(Extent.PAIRS, 3, lambda call: call.vectors)
        self.vectors = self._on_pairs(self.vectors_value, (3,), is_odd=True)
        self.distances = self.vectors.square().sum(dim=1).sqrt()

    def argument(self, number: int, example: Argument) -> Symbol | None:
        """Return the symbol for one of the function's arguments."""

        def fetch(call: Call) -> Tensor:
            return call.argument(number)

        if example is None:
            return None
        if isinstance(example, OnPairs):
            row_shape = example.tensor.shape[1:]
            value = self.inputs.add(Extent.PAIRS, math.prod(row_shape), fetch)
            symbol = self._on_pairs(value, row_shape, example.is_odd)
            self._pair_arguments[symbol] = number, example
            return symbol
        row_shape = example.shape[1:]
        return self._on_atoms(self.inputs.add(Extent.ATOMS, math.prod(row_shape), fetch), row_shape)

    def at_receiver(self, features: Symbol) -> Symbol:
        return self._at_ends(features, (0, 1))

    def at_sender(self, features: Symbol) -> Symbol:
        return self._at_ends(features, (1, 0))

    def sum(self, messages: Symbol, onto: Symbol | None = None) -> Symbol:
        if messages.extent is not Extent.PAIRS:
            raise TraceError("it sums a tensor on atoms over pairs")
        if onto is not None and onto.row_shape != messages.row_shape:
            raise TraceError(f"it adds messages of {messages.row_shape} to {onto.row_shape}")
        if onto is not None and not onto.has_loads():
            return onto + self.sum(messages)
        start = None if onto is None else onto.store()
        total = self.recorder.sum_over_pairs(messages.terms, messages.n_channels, start)
        return self._on_atoms(total, messages.row_shape)

    def evaluate(self, function: Callable[[Any], Any]) -> Symbol:
        """A module that cannot be traced is left to torch, and its result becomes an input."""
        try:
            traced: Symbol = function(self.distances)
        except (TypeError, AttributeError, RuntimeError):
            if not isinstance(function, nn.Module):  # It might mean something else by then.
                raise
            return self._left_to_torch((), lambda call: function(call.distances))
        return traced

    def expand(self, basis: Callable[..., Tensor], *more: Symbol) -> "_Expansion":
        if self.table is not None:
            raise TraceError("it has more than one radial basis")
        if isinstance(basis, nn.Module) and not more and self.inputs.dtype == torch.float32:
            self.table = Table(
                basis=basis, spline=spline_of(basis, self.cutoff, self.inputs.device)
            )
            if self.table.spline is not None:
                return self._expand_by_spline(self.table, self.table.spline)
        return self._expand_by_torch(self.table or Table(), basis, more)

    def _expand_by_spline(self, table: Table, spline: Spline) -> "_Expansion":
        n_rows, n_functions = spline.coefficients.shape
        self.table = replace(table, n_rows=n_rows, span=SPAN)
        self.first_rows = self.inputs.add(Extent.PAIRS, 1, lambda call: call.first_rows.float())
        first_rows = self._on_pairs(self.first_rows, ())
        weights = Symbol.stack(row_weights(self.distances * spline.density - first_rows), dim=1)
        coefficients = self.inputs.add(Extent.ROWS, n_functions, lambda _: spline.coefficients)
        return _Expansion(weights, coefficients)

    def _expand_by_torch(
        self, table: Table, basis: Callable[..., Tensor], more: Sequence[Symbol]
    ) -> "_Expansion":
        if any(self._pair_arguments[each][1].is_odd for each in more):
            raise TraceError("its radial basis differs between the two directions of a pair")
        numbers = [self._pair_arguments[each][0] for each in more]
        dtype, device = self.inputs.dtype, self.inputs.device
        with torch.no_grad():  # Only the number of functions is wanted.
            no_rows = [self._pair_arguments[each][1].tensor[:0] for each in more]
            width = basis(torch.empty(0, dtype=dtype, device=device), *no_rows).shape[1]

        def fetch(call: Call) -> Tensor:
            return basis(call.distances, *map(call.argument, numbers)).to(dtype)

        self.table = replace(table, n_rows=width, span=width)
        identity = self.inputs.add(
            Extent.ROWS, width, lambda _: torch.eye(width, dtype=dtype, device=device)
        )
        return _Expansion(self._left_to_torch((width,), fetch), identity)

    def _on_atoms(self, value: Value, row_shape: Sequence[int]) -> Symbol:
        shape, n_channels = ((1, *row_shape[:-1], 1), row_shape[-1]) if row_shape else ((1,), 1)
        terms = self.recorder.loads(Source(value, Place.ATOM), shape, n_channels)
        return Symbol(self.recorder, self.inputs, Extent.ATOMS, terms, n_channels)

    def _left_to_torch(self, row_shape: Sequence[int], fetch: Fetch) -> Symbol:
        self.by_torch.append(self.inputs.add(Extent.PAIRS, math.prod(row_shape), fetch))
        return self._on_pairs(self.by_torch[-1], row_shape)

    def _on_pairs(self, value: Value, row_shape: Sequence[int], is_odd: bool = False) -> Symbol:
        forward = self.recorder.loads(Source(value, Place.PAIR), (1, *row_shape), 1)
        directions = [forward, -forward if is_odd else forward][: self._n_directions]
        return Symbol(self.recorder, self.inputs, Extent.PAIRS, np.concatenate(directions))

    def _at_ends(self, features: Symbol, ends: tuple[int, int]) -> Symbol:
        """`ends` says which end, 0 for i and 1 for j, a pair and its reverse read."""
        if features.has_loads():
            source = Source(features.store(), Place.ENDS, span=2)
            shape, row = features.terms.shape, source.value.size.factor
            directions = [
                self.recorder.loads(source, shape, features.n_channels, start=end * row)
                for end in ends[: self._n_directions]
            ]
        else:
            directions = [features.terms] * self._n_directions
        terms = np.concatenate(directions)
        return Symbol(self.recorder, self.inputs, Extent.PAIRS, terms, features.n_channels)


@dataclass(frozen=True)
class _Expansion:
    """This stands for a radial basis: `weights` times consecutive rows of `coefficients`."""

    weights: Symbol  # (n_pairs, span)
    coefficients: Value  # (n_rows, n_functions)

    def __mul__(self, factor: Symbol) -> "_Expansion":
        if factor.row_shape != (1,):
            raise TraceError("it scales a radial basis by more than one number for each pair")
        return replace(self, weights=self.weights * factor)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Symbol:
        if function is not functional.linear:
            raise TraceError(f"it gives a radial basis to {function.__name__}")
        return cls._linear(*args, **kwargs or {})

    def _linear(self, weight: Tensor, bias: Tensor | None = None) -> Symbol:
        (n_out, n_in), weights = weight.shape, self.weights
        if n_in != self.coefficients.size.factor:
            raise TraceError(f"its radial basis does not fit a linear map of {n_in} features")
        # Neither autocast nor TF32 may round the table, since that would make its slopes rough.
        matrix = weights.inputs.weight(weight)
        table = weights.recorder.multiply(self.coefficients, matrix, n_in, torch.float64)
        result = weights.weighted_sum(Source(table, Place.TABLE, weights.row_shape[0]), n_out)
        return result if bias is None else result + bias
