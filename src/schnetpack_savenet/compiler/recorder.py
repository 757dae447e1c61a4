"""The recorder collects the steps of a graph while a function is traced, and fuses them.

Formulas stay unevaluated for as long as they can. Only when a matrix product or another atom needs
one is it stored, by a kernel. That kernel joins an earlier one that reads the same memory.

A load in these formulas is `(source, offset)`, where the offset counts values from the start of
what an item sees. It does not depend on the number of channels, which only the kernel settles.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .expression import ZERO, Expr, loads_in, node, replace_loads
from .graph import Extent, Graph, Product, Size, Step, Value
from .program import Operand, Output, Place, program_of

type Terms = NDArray[np.object_]  # an array of expressions


class TraceError(TypeError):
    """The function does something that the compiler cannot express."""


class Source(NamedTuple):
    """A source is a value, as the items of a kernel see it."""

    value: Value
    place: Place
    span: int = 1

    def operand(self, n_channels: int) -> Operand:
        return Operand(self.place, self.value.size.factor // self.stride(n_channels), self.span)

    def stride(self, n_channels: int) -> int:
        """Return the number of values from one component to the next."""
        return 1 if self.place is Place.PAIR else n_channels


@dataclass
class _Kernel:
    """This is a step that further outputs may still join."""

    over_atoms: bool
    n_channels: int
    targets: dict[Source, list[Expr]] = field(default_factory=dict)
    reads: set[Value] = field(default_factory=set)


def terms_like(terms: Terms, expressions: Sequence[Expr]) -> Terms:
    """Return `expressions` as an array of the same shape as `terms`."""
    return np.array(expressions, object).reshape(terms.shape)


class Recorder:
    """This builds one graph."""

    def __init__(self) -> None:
        self._sources: list[Source] = []
        self._steps: list[Step | _Kernel] = []
        self._made_by: dict[Value, int] = {}  # the number of the step; inputs have none
        self._stored_on_pairs: dict[Expr, Expr] = {}

    def loads(self, source: Source, shape: Sequence[int], n_channels: int, start: int = 0) -> Terms:
        """Return loads of consecutive components from the offset `start` on, in that shape."""
        if source not in self._sources:
            self._sources.append(source)
        number, stride = self._sources.index(source), source.stride(n_channels)
        offsets = start + stride * np.arange(math.prod(shape))
        return np.array([node("load", number, each) for each in offsets.tolist()]).reshape(shape)

    def shifted(self, terms: Terms, n_channels: int) -> Terms:
        """Return the same formulas for the channel that is `n_channels` further on."""

        def shift(number: int, offset: int) -> Expr:
            has_channels = self._sources[number].place is not Place.PAIR
            return node("load", number, offset + n_channels if has_channels else offset)

        return terms_like(terms, replace_loads(terms.flat, shift))

    def store_on_atoms(self, terms: Terms, n_channels: int) -> Value:
        """Return a value that holds `terms` for every atom."""
        formulas, size = list(terms.flat), Size(Extent.ATOMS, terms.size * n_channels)
        if stored := self._whole_value(formulas, size, n_channels):
            return stored
        # The sum of a stored value and something else can be formed in that value's memory.
        addends: tuple[Value, ...] = ()
        if all(each.op in ("add", "sub") for each in formulas):
            first_operands = [each.args[0] for each in formulas]
            if addend := self._whole_value(first_operands, size, n_channels):
                addends = (addend,)
                formulas = [-x.args[1] if x.op == "sub" else x.args[1] for x in formulas]
        return self._emit(Source(Value(size, addends), Place.ATOM), formulas, n_channels)

    def store_on_pairs(self, terms: Terms) -> Terms:
        """Store formulas without channels, so that all channels share them. Return their loads."""
        unsigned = [-each if each.op == "neg" else each for each in terms.flat]
        stored = self._stored_on_pairs
        if new := [x for x in dict.fromkeys(unsigned) if x not in stored and not self._is_ready(x)]:
            target = Source(Value(Size(Extent.PAIRS, len(new))), Place.PAIR)
            self._emit(target, new, n_channels=1)
            stored |= zip(new, self.loads(target, [len(new)], 1), strict=True)
        return terms_like(
            terms, [-stored.get(-x, -x) if x.op == "neg" else stored.get(x, x) for x in terms.flat]
        )

    def sum_over_pairs(self, terms: Terms, n_channels: int, onto: Value | None) -> Value:
        """Return the sums in which `terms[0]` goes to atom i, and `terms[1]`, if any, to atom j."""
        width = terms.size // len(terms)
        value = Value(Size(Extent.ATOMS, width * n_channels), (onto,) if onto else ())
        formulas = list(terms.flat) if len(terms) == 2 else [*terms.flat, *[ZERO] * width]
        return self._emit(Source(value, Place.ENDS, span=2), formulas, n_channels)

    def multiply(
        self, x: Value, weight: Value, n_in: int, precision: torch.dtype | None = None
    ) -> Value:
        """Return x times the transpose of `weight`, where the rows of both have `n_in` values."""
        rows, n_out = Size(x.size.extent, x.size.factor // n_in), weight.size.factor // n_in
        sizes = {"r": rows, "i": Size(Extent.ONE, n_in), "o": Size(Extent.ONE, n_out)}
        result = Value(Size(rows.extent, rows.factor * n_out))
        self._append(Step.of(Product("ri", "oi", "ro", sizes, precision), (x, weight), [result]))
        return result

    def finish(self, inputs: Sequence[Value], results: Sequence[Value]) -> Graph:
        """Return the graph. Its inputs are those of `inputs` that it uses."""
        distinct: list[Value] = []
        for value in results:
            if value in distinct or value in inputs:  # Each result needs memory of its own.
                value = Value(value.size, (value,))
                self._append(Step.of(None, (), [value]))
            distinct.append(value)
        steps = tuple(self._step_of(x) if isinstance(x, _Kernel) else x for x in self._steps)
        used = Graph((), steps, ()).last_uses
        return Graph(tuple(value for value in inputs if value in used), steps, tuple(distinct))

    def _is_ready(self, formula: Expr) -> bool:
        """Say whether a kernel with any number of channels can use `formula` as it is."""
        if formula.op == "load":
            return self._sources[formula.args[0]].place is Place.PAIR
        return formula.op == "constant"

    def _whole_value(self, formulas: list[Expr], size: Size, n_channels: int) -> Value | None:
        """Return the value of which `formulas` are just the loads, in order, if there is one."""
        if formulas[0].op != "load":
            return None
        source = self._sources[formulas[0].args[0]]
        if source.value.size != size:
            return None
        is_whole = formulas == list(self.loads(source, [len(formulas)], n_channels))
        return source.value if is_whole else None

    def _append(self, step: Step) -> None:
        self._made_by |= dict.fromkeys(step.outputs, len(self._steps))
        self._steps.append(step)

    def _emit(self, target: Source, formulas: list[Expr], n_channels: int) -> Value:
        """Compute `target` in the latest kernel that can take it and shares a read, if any does."""
        over_atoms = target.place is Place.ATOM
        sources = [self._sources[load.args[0]] for load in loads_in(formulas)]
        reads = {source.value for source in sources if source.place is not Place.SHARED}
        needs = [*(source.value for source in sources), *target.value.addends]
        earliest = 1 + max((self._made_by.get(value, -1) for value in needs), default=-1)

        for number in reversed(range(earliest, len(self._steps))):
            kernel = self._steps[number]
            if not isinstance(kernel, _Kernel) or kernel.reads.isdisjoint(reads):
                continue
            if (kernel.over_atoms, kernel.n_channels) == (over_atoms, n_channels):
                break
        else:
            number, kernel = len(self._steps), _Kernel(over_atoms, n_channels)
            self._steps.append(kernel)
        kernel.targets[target] = formulas
        kernel.reads |= reads
        self._made_by[target.value] = number
        return target.value

    def _step_of(self, kernel: _Kernel) -> Step:
        """Give the kernel's loads the numbers and positions of a program."""
        n_channels, numbers = kernel.n_channels, dict[Source, int]()

        def renumber(number: int, offset: int) -> Expr:
            source = self._sources[number]
            position = offset // source.stride(n_channels)
            return node("load", numbers.setdefault(source, len(numbers)), position)

        outputs = tuple(
            Output(target.operand(n_channels), tuple(replace_loads(formulas, renumber)))
            for target, formulas in kernel.targets.items()
        )
        inputs = tuple(source.operand(n_channels) for source in numbers)
        return Step.of(
            program_of(kernel.over_atoms, n_channels, inputs, outputs),
            tuple(source.value for source in numbers),
            [target.value for target in kernel.targets],
        )
