"""Layers as a chain, by running them once on placeholders."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

from .chain import Chain, Extent, Product, Size, Step, Value
from .formulas import Steps, hidden_layer
from .geometry import Recipe
from .program import Operand, Place, Program

type Shape = tuple[int, ...]


class Settings(NamedTuple):
    layout: tuple[int, int, int]
    recipe: Recipe | None
    epsilon: float
    n_rbf: int


@cache
def chain_of(
    layers: Callable[..., Sequence[Value]], settings: Settings, *shapes: Shape | None
) -> Chain:
    """`layers` takes operators, three features of the atoms, and weights. `shapes` are those of one
    atom's features, scalars first, and of the weights.

    The chain's inputs are the pairs' geometry or what the recipe makes it from, the frame's map,
    the spline's coefficients, and those of `layers` that are not None.
    """
    values = [
        Value(Size(Extent.ATOMS if n < 3 else Extent.ONE, math.prod(shape))) if shape else None
        for n, shape in enumerate(shapes)
    ]
    matrices = {
        value: shape for value, shape in zip(values, shapes, strict=True) if value and shape
    }
    tracer = _Tracer(settings, matrices)
    results = layers(tracer, *values)
    inputs = *tracer.sources, tracer.mix, tracer.coefficients, *matrices
    return Chain(inputs, tuple(tracer.steps), tuple(results))


class _Tracer(Steps[Value]):
    def __init__(self, settings: Settings, shapes: dict[Value, Shape]) -> None:
        self.layout, recipe, self.epsilon, n_rbf = settings
        self.shapes, self.steps = shapes, list[Step]()
        [self.n_channels], (span, n_frame, n_directions) = next(iter(shapes.values())), self.layout
        self.mix = Value(Size(Extent.ONE, n_frame * self.n_channels))
        self.coefficients = Value(Size(Extent.ROWS, n_rbf))
        if recipe:
            self.sources = [
                Value(Size(Extent.PAIRS, n)) for n in (3, 1, 1 if recipe.density else span)
            ]
            self.geometry = recipe(partial(self._run, n_channels=1), *self.sources)
        else:
            self.geometry = Value(Size(Extent.PAIRS, span + n_directions * 3 * n_frame))
            self.sources = [self.geometry]

    def linear(self, x: Value, weight: Value, *addends: Value) -> Value:
        n_out, n_in = self.shapes[weight]
        rows = Size(x.size.extent, x.size.factor // n_in)
        sizes = {"r": rows, "i": Size(Extent.ONE, n_in), "o": Size(Extent.ONE, n_out)}
        result = Value(Size(rows.extent, rows.factor * n_out), addends)
        _require(rows.factor * n_in == x.size.factor)
        _require(all(addend.size == result.size for addend in addends))
        self.steps.append(Step.of(Product("ri", "oi", "ro", sizes), (x, weight), [result]))
        return result

    def perceptron(self, x: Value, weights: Sequence[Value]) -> Value:
        hidden, bias, out, out_bias = weights
        program = hidden_layer(out_bias.size.factor // self.n_channels)
        active, start = self._run(program, self.linear(x, hidden), bias, out_bias)
        return self.linear(active, out, start)

    def _table(self, filter_weight: Value) -> Value:
        return self.linear(self.coefficients, filter_weight)

    def _run(self, program: Program, *inputs: Value | None, n_channels: int = 0) -> list[Value]:
        n_channels = n_channels or self.n_channels
        for operand, value in zip(program.inputs, inputs, strict=True):
            _require(value is None or value.size == _size(operand, n_channels))
        results, computed = [], []
        for output in program.outputs:
            base = [] if output.base is None else list(filter(None, [inputs[output.base]]))
            if output.is_trivial:
                results += base
            else:
                computed.append(Value(_size(output.operand, n_channels), tuple(base)))
                results.append(computed[-1])
        self.steps.append(Step.of(program.terms, inputs, computed))
        return results


def _size(operand: Operand, n_channels: int) -> Size:
    if operand.place is Place.PAIR:
        return Size(Extent.PAIRS, operand.width)
    extent = {Place.SHARED: Extent.ONE, Place.TABLE: Extent.ROWS}.get(operand.place, Extent.ATOMS)
    return Size(extent, operand.width * n_channels)


def _require(fits: bool) -> None:
    """Kernels work on bare addresses, so nothing may be other than they expect."""
    if not fits:
        raise ValueError("the shapes of a layer's weights do not fit each other, or its features")
