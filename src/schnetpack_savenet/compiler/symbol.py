"""A symbol stands in for a tensor while a function is traced. Arithmetic on it builds formulas.

A symbol's `terms` have the axes of the tensor, with two differences. The first axis stands for
all atoms or pairs: it has one entry, or two where a kernel treats both directions of a pair
together. And each entry of the last axis stands for `n_channels` neighbouring values. So a tensor
of shape (n_atoms, 3, 128) has three formulas, which a kernel evaluates on 128 channels.

Each public method does what torch's function of that name does.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .expression import ONE, ZERO, Expr, constant, loads_in, node, select
from .graph import Extent, Value
from .inputs import Inputs
from .precision import autocast_dtype
from .program import Place
from .recorder import Recorder, Source, Terms, TraceError

_MAX_UNROLLED = 64  # A last axis up to this long may get a formula for each of its values.

type Operand = Symbol | Tensor | float


@dataclass
class _Memory:
    """A tensor and its views share one of these."""

    is_overwritten: bool = False


def _in_place(method: Callable[[Symbol, Any], Symbol]) -> Any:
    return lambda symbol, other: symbol._overwritten_by(method(symbol, other))


class Symbol:
    """This is a tensor with a row for each atom or for each pair, as its `extent` says."""

    def __init__(
        self, recorder: Recorder, inputs: Inputs, extent: Extent, terms: Terms, n_channels: int = 1
    ) -> None:
        if not torch.is_grad_enabled():
            raise TraceError("it turns gradients off")
        self.recorder, self.inputs = recorder, inputs
        self.extent, self.n_channels = extent, n_channels
        self._terms, self._memory = terms, _Memory()
        self._is_boolean = False

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, (first, *others) = function.__name__, args
        if function is torch.where:  # The method has the condition second.
            first, others = others[0], [first, *others[1:]]
        if not hasattr(cls, name):
            raise TraceError(f"it calls {name}")
        if isinstance(first, Tensor | float | int):
            first = next(each for each in others if isinstance(each, Symbol))._lift(first)
        return getattr(cls, name)(first, *others, **kwargs or {})

    @property
    def terms(self) -> Terms:
        if self._memory.is_overwritten:
            raise TraceError("it uses a tensor that was changed in place under another name")
        return self._terms

    @property
    def dtype(self) -> torch.dtype:
        return self.inputs.dtype

    @property
    def device(self) -> torch.device:
        return self.inputs.device

    @property
    def row_shape(self) -> tuple[int, ...]:
        """This is the tensor's shape without its first axis."""
        shape = self.terms.shape[1:]
        return (*shape[:-1], shape[-1] * self.n_channels) if shape else ()

    # Storing

    def store(self) -> Value:
        """Return a value that holds this symbol of the atoms. Later uses then load it."""
        if self.extent is not Extent.ATOMS:
            raise TraceError("it has a tensor on pairs where one on atoms is needed")
        value = self.recorder.store_on_atoms(self.terms, self.n_channels)
        source = Source(value, Place.ATOM)
        self._terms = self.recorder.loads(source, self.terms.shape, self.n_channels)
        return value

    def has_loads(self) -> bool:
        """Say whether the symbol is more than constants."""
        return bool(loads_in(self.terms.flat))

    # Arithmetic

    def add(self, other: Operand) -> Symbol:
        if self._is_boolean and self._lift(other)._is_boolean:
            raise TraceError("it adds truth values")
        return self._combine(operator.add, other)

    def sub(self, other: Operand) -> Symbol:
        return self._combine(operator.sub, other)

    def mul(self, other: Operand) -> Symbol:
        product = self._combine(operator.mul, other)
        product._is_boolean = self._is_boolean and self._lift(other)._is_boolean
        return product

    def div(self, other: Operand) -> Symbol:
        return self * (self._lift(other).reciprocal() if _is_array(other) else 1 / other)

    def neg(self) -> Symbol:
        return self._combine(operator.neg)

    def pow(self, exponent: int) -> Symbol:
        if not isinstance(exponent, int) or exponent < 1:
            raise TraceError(f"it raises to the power {exponent}")
        return reduce(operator.mul, [self] * exponent, self.ones_like())

    def lt(self, other: Operand) -> Symbol:
        """A truth value is 1 or 0."""
        result = self._combine(lambda a, b: select(b - a, ONE, ZERO), other)
        result._is_boolean = True
        return result

    def gt(self, other: Operand) -> Symbol:
        return self._lift(other).lt(self)

    def where(self, condition: Symbol, other: Operand) -> Symbol:
        return condition._combine(select, self, other)

    __add__ = __radd__ = add
    __mul__ = __rmul__ = mul
    __sub__, __truediv__, __neg__, __pow__, __lt__, __gt__ = sub, div, neg, pow, lt, gt

    def __rsub__(self, other: Operand) -> Symbol:
        return self._lift(other) - self

    def __rtruediv__(self, other: Operand) -> Symbol:
        return self.reciprocal() * other

    __iadd__, __isub__, __imul__ = _in_place(add), _in_place(sub), _in_place(mul)
    __itruediv__, __ipow__ = _in_place(div), _in_place(pow)

    def _overwritten_by(self, result: Symbol) -> Symbol:
        """An operation in place is traced as any other, provided that only its result is used."""
        self._memory.is_overwritten = True
        return result

    def __eq__(self, other: object) -> bool:
        raise TraceError("it tests values for equality")

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise TraceError("it branches on the values of a tensor")

    def clamp(self, min: Operand | None = None, max: Operand | None = None) -> Symbol:
        result = self
        if min is not None:
            result = result._combine(lambda x, low: select(low - x, low, x), min)
        if max is not None:
            result = result._combine(lambda x, high: select(x - high, high, x), max)
        return result

    def reciprocal(self) -> Symbol:
        return self._function("reciprocal")

    def sqrt(self) -> Symbol:
        return self._function("sqrt")

    def exp(self) -> Symbol:
        return self._function("exp")

    def sin(self) -> Symbol:
        return self._function("sin")

    def cos(self) -> Symbol:
        return self._function("cos")

    def sigmoid(self) -> Symbol:
        return self._function("sigmoid")

    def rsqrt(self) -> Symbol:
        return self.sqrt().reciprocal()

    def square(self) -> Symbol:
        return self * self

    def silu(self, inplace: bool = False) -> Symbol:
        result = self * self.sigmoid()
        return self._overwritten_by(result) if inplace else result

    def zeros_like(self) -> Symbol:
        return self * 0

    def ones_like(self) -> Symbol:
        return self * 0 + 1

    def dropout(self, p: float, training: bool, inplace: bool = False) -> Symbol:
        """Torch draws the mask, which is one more input of the graph."""
        if not (p and training):
            return self
        if self.extent is not Extent.ATOMS:
            raise TraceError("it has dropout on pairs")
        width = math.prod(self.row_shape)

        def draw(call: Any) -> Tensor:
            return torch.dropout(call.pairs.vectors.new_ones(call.pairs.n_atoms, width), p, True)

        mask = Source(self.inputs.add(Extent.ATOMS, width, draw), Place.ATOM)
        result = self * self._with(self.recorder.loads(mask, self.terms.shape, self.n_channels))
        return self._overwritten_by(result) if inplace else result

    # Shapes

    def __getitem__(self, index: Any) -> Symbol:
        index = list(index) if isinstance(index, tuple) else [index]
        if not all(each is ... or isinstance(each, int | slice | None) for each in index):
            raise TraceError("it indexes a tensor by a tensor or a list")
        n_left_out = self.terms.ndim - sum(each not in (None, ...) for each in index)
        place = index.index(...) if ... in index else len(index)
        index[place : place + 1] = [slice(None)] * n_left_out
        if index[0] != slice(None):
            raise TraceError("it picks among the atoms or the pairs")
        if len(index) == 1:
            return self
        if isinstance(index[-1], slice) and index[-1].step is None:
            start, stop, _ = index[-1].indices(self.row_shape[-1])
            split = self._with_channels(math.gcd(start, stop, self.n_channels))
            index[-1] = slice(start // split.n_channels, stop // split.n_channels)
        else:
            split = self._unrolled()
        view = split._with(split.terms[tuple(index)])
        view._memory, view._is_boolean = self._memory, self._is_boolean
        return view

    def chunk(self, chunks: int, dim: int) -> list[Symbol]:
        axis = self._axis(dim)
        length = self.row_shape[axis - 1]
        size, before = -(-length // chunks), [slice(None)] * axis
        return [self[*before, start : start + size] for start in range(0, length, size)]

    def unbind(self, dim: int) -> list[Symbol]:
        axis = self._axis(dim)
        return [self[*[slice(None)] * axis, n] for n in range(self.row_shape[axis - 1])]

    def squeeze(self, dim: int) -> Symbol:
        return self.unbind(dim)[0] if self.row_shape[self._axis(dim) - 1] == 1 else self

    def sum(self, dim: int, keepdim: bool = False) -> Symbol:
        axis = self._axis(dim)
        symbol = self._unrolled() if axis == self.terms.ndim - 1 else self
        sums = symbol.terms.sum(axis, keepdims=True)
        return symbol._with(sums if keepdim else sums.squeeze(axis))

    @staticmethod
    def cat(symbols: Sequence[Symbol], dim: int) -> Symbol:
        n_channels = math.gcd(*(each.n_channels for each in symbols))
        parts = [each._with_channels(n_channels) for each in symbols]
        if len({each.extent for each in parts}) > 1:
            raise TraceError("it joins tensors on atoms and on pairs")
        return parts[0]._with(np.concatenate([each.terms for each in parts], parts[0]._axis(dim)))

    @staticmethod
    def stack(symbols: Sequence[Symbol], dim: int) -> Symbol:
        axis = dim % (symbols[0].terms.ndim + 1)
        return Symbol.cat([each[*[slice(None)] * axis, None] for each in symbols], axis)

    def linalg_cross(self, other: Symbol, dim: int = -1) -> Symbol:
        a, b = self.unbind(dim), other.unbind(dim)
        return Symbol.stack([a[k - 2] * b[k - 1] - a[k - 1] * b[k - 2] for k in range(3)], dim)

    # Linear maps

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> Symbol:
        n_out, n_in = weight.shape
        if self.row_shape[-1] != n_in:
            raise TraceError(f"it gives {self.row_shape[-1]} features to a linear map of {n_in}")
        shape, recorder = self.terms.shape[:-1], self.recorder
        if self.extent is Extent.ATOMS:
            precision = autocast_dtype(self.device) if self.dtype == torch.float32 else None
            product = recorder.multiply(self.store(), self.inputs.weight(weight), n_in, precision)
            terms = recorder.loads(Source(product, Place.ATOM), (*shape, 1), n_out)
            result = self._with(terms, n_out)
        else:
            rows = Source(self.inputs.weight(weight, transposed=True), Place.SHARED)
            result = self.weighted_sum(rows, n_out)
        return result if bias is None else result + bias

    def weighted_sum(self, rows: Source, n_channels: int) -> Symbol:
        """Return for each pair the sum of `rows`, with this symbol's last axis as their weights."""
        weights = self.recorder.store_on_pairs(self._unrolled().terms)
        products = weights * self.recorder.loads(rows, weights.shape[-1:], n_channels)
        return self._with(products.sum(axis=-1, keepdims=True), n_channels)

    # Broadcasting

    def _with(self, terms: Terms, n_channels: int | None = None) -> Symbol:
        return Symbol(self.recorder, self.inputs, self.extent, terms, n_channels or self.n_channels)

    @property
    def _last_length(self) -> int:
        return self.row_shape[-1] if self.row_shape else 1

    def _axis(self, dim: int) -> int:
        if (axis := dim % self.terms.ndim) == 0:
            raise TraceError("it works along the axis of the atoms or the pairs")
        return axis

    def _function(self, name: str) -> Symbol:
        return self._combine(lambda x: node(name, x))

    def _with_channels(self, n_channels: int) -> Symbol:
        """Return the same tensor with fewer channels, and so with more formulas."""
        if n_channels == self.n_channels:
            return self
        if self.n_channels // n_channels > _MAX_UNROLLED:
            raise TraceError(f"it treats {self.n_channels} channels one by one")
        starts = range(0, self.n_channels, n_channels)
        parts = np.stack([self.recorder.shifted(self.terms, start) for start in starts], axis=-1)
        return self._with(parts.reshape(*self.terms.shape[:-1], -1), n_channels)

    def _unrolled(self) -> Symbol:
        return self._with_channels(1)

    def _lift(self, other: Operand) -> Symbol:
        """Return a number, a parameter or a buffer as a symbol that is the same for all rows."""
        if isinstance(other, Symbol):
            return other
        if not isinstance(other, Tensor):
            terms, n_channels = np.array([constant(other)]), 1
        elif other.ndim < self.terms.ndim or other.numel() == 1:
            *outer, n_channels = other.shape or (1,)
            source = Source(self.inputs.weight(other), Place.SHARED)
            terms = self.recorder.loads(source, (*outer, 1), n_channels)
        else:
            raise TraceError("it uses a tensor with rows that is not an argument")
        padding = (1,) * (self.terms.ndim - terms.ndim)
        return Symbol(
            self.recorder, self.inputs, Extent.ONE, terms.reshape(padding + terms.shape), n_channels
        )

    def _combine(self, formula: Callable[..., Expr], *others: Operand) -> Symbol:
        """Apply `formula` to the entries of this symbol and the `others`, which are broadcast."""
        model = next((x for x in (self, *others) if _has_rows(x)), self)
        assert isinstance(model, Symbol)
        symbols = [model._lift(each) for each in (self, *others)]
        kinds = {(x.extent, x.terms.ndim) for x in symbols if x.extent is not Extent.ONE}
        if len(kinds) > 1:
            raise TraceError("it broadcasts along the axis of the atoms or the pairs")

        lengths = {x._last_length for x in symbols} - {1}
        if len(lengths) > 1:
            raise TraceError(f"it broadcasts last axes of the lengths {sorted(lengths)}")
        n_channels = math.gcd(*(x.n_channels for x in symbols if x._last_length > 1)) or 1
        # One number that all channels share can be loaded only from a pair's row.
        narrow = [x for x in symbols if x._last_length == 1 and x.has_loads()]
        if any(each.extent is not Extent.PAIRS for each in narrow):
            n_channels = 1

        def entries(symbol: Symbol) -> Terms:
            if symbol._last_length > 1:
                return symbol._with_channels(n_channels).terms
            if n_channels > 1 and symbol.has_loads():
                return self.recorder.store_on_pairs(symbol.terms)
            return symbol.terms

        terms = np.frompyfunc(formula, len(symbols), 1)(*map(entries, symbols))
        return model._with(terms, n_channels)

    # This comes last, since it hides the built-in name from the annotations above.
    def float(self) -> Symbol:
        return self._with(self.terms) if self._is_boolean else self


def _is_array(operand: object) -> bool:
    return isinstance(operand, Symbol | Tensor)


def _has_rows(operand: object) -> bool:
    return isinstance(operand, Symbol) and operand.extent is not Extent.ONE
