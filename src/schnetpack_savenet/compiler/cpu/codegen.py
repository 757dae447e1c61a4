"""This writes a program as an LLVM function.

    kernel(arguments):                  # called by every thread
        while (task := next unclaimed) < n_tasks:
            for item in bounds[task] .. bounds[task + 1]:
                for channel in 0, lanes, .. C:
                    outputs += formulas(inputs)

`arguments` is an array of 64-bit words: the `HEADER`, the address of each input, then of each
output. Where items of different tasks would add to the same place, each has a copy of its own.
A program on pairs that has no channels fills its vectors with pairs instead.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from ..expression import ZERO, Expr
from ..program import Operand, Output, Place, Program
from .function import Function
from .threads import ITEMS_PER_COPY
from .vectors import I64, Vectors

HEADER = ("next_task", "n_tasks", "bounds", "items", "n_rows")

# For each tensor, this says where each of an item's values begins: at a row and an offset.
type Starts = list[list[tuple[Any, int]]]


def generate(program: Program, bits: int, lanes: int) -> str:
    """Return the LLVM source of a module with one function, `kernel`."""
    kind = _AcrossPairs if has_pairs_in_lanes(program) else _AcrossChannels
    return kind(program, bits, lanes).emit()


def has_pairs_in_lanes(program: Program) -> bool:
    """Say whether a vector holds several pairs, for want of channels to fill it with."""
    return program.n_channels == 1 and not program.over_atoms


class _Kernel(Function, ABC):
    def __init__(self, program: Program, bits: int, lanes: int) -> None:
        super().__init__(bits, lanes)
        builder, n_tensors = self.builder, len(program.inputs) + len(program.outputs)
        self.program, self.n_channels = program, program.n_channels
        words = [self.at(self.arguments, n) for n in range(1, len(HEADER) + n_tensors)]
        self.n_tasks, bounds, items, self.n_rows, *tensors = words
        self.bounds, self.items = (builder.inttoptr(x, I64.as_pointer()) for x in (bounds, items))
        tensors = [builder.inttoptr(x, self.vectors.scalar.as_pointer()) for x in tensors]
        self.input_tensors = tensors[: len(program.inputs)]
        self.output_tensors = tensors[len(program.inputs) :]
        self.values: dict[Expr, Any] = {}

    def emit(self) -> str:
        with self.tasks(self.n_tasks) as task:
            self._task(task, self.at(self.bounds, task), self.at(self.bounds, self.plus(task, 1)))
        self.builder.ret_void()
        return self.source()

    @abstractmethod
    def _task(self, task: Any, first: Any, last: Any) -> None:
        """Handle the items from `first` up to `last`."""

    @abstractmethod
    def _load(self, number: int, component: int) -> Any:
        """Return a vector of an input's values."""

    def _value(self, expr: Expr) -> Any:
        if expr not in self.values:
            if expr.op == "load":  # To load it again costs less than to spill it.
                return self._load(*expr.args)
            args = [self._value(arg) if isinstance(arg, Expr) else arg for arg in expr.args]
            self.values[expr] = getattr(self.vectors, expr.op)(*args)
        return self.values[expr]

    def _counts(self, item: Any) -> Any:
        """Return whether the item is to be handled, which a pair past the cutoff is not."""
        return self.builder.icmp_signed(">=", self._rows(item)[Place.TABLE][0], I64(0))

    def _sources(self, item: Any) -> Starts:
        return self._starts(self.input_tensors, self.program.inputs, self._rows(item))

    def _targets(self, task: Any, item: Any) -> Starts:
        builder, rows = self.builder, self._rows(item)
        rows[Place.SHARED] = [builder.add(task, builder.udiv(item, I64(ITEMS_PER_COPY)))]
        rows[Place.TABLE] = [builder.add(rows[Place.TABLE][0], builder.mul(task, self.n_rows))]
        operands = [output.operand for output in self.program.outputs]
        return self._starts(self.output_tensors, operands, rows)

    def _rows(self, item: Any) -> dict[Place, list[Any]]:
        if self.program.over_atoms:
            return {Place.ATOM: [item], Place.TABLE: [I64(0)], Place.SHARED: [I64(0)]}
        record = self.builder.gep(self.items, [self.builder.mul(item, I64(3))])
        i, j, row = (self.at(record, n) for n in range(3))
        return {Place.PAIR: [item], Place.ENDS: [i, j], Place.TABLE: [row], Place.SHARED: [I64(0)]}

    def _starts(
        self, tensors: list[Any], operands: Sequence[Operand], rows: dict[Place, list[Any]]
    ) -> Starts:
        starts = []
        for tensor, operand in zip(tensors, operands, strict=True):
            step = 1 if operand.place is Place.PAIR else self.n_channels
            own = [self.builder.mul(row, I64(operand.width * step)) for row in rows[operand.place]]
            offsets = range(0, operand.size // len(own) * step, step)
            starts.append([(self.builder.gep(tensor, [row]), n) for row in own for n in offsets])
        return starts


class _AcrossChannels(_Kernel):
    """A vector holds consecutive channels of one item."""

    sources: Starts
    channel: Any

    def _task(self, task: Any, first: Any, last: Any) -> None:
        with self.range(first, last) as item, self.builder.if_then(self._counts(item)):
            self.sources = self._sources(item)
            self._item(self._targets(task, item))

    def _item(self, targets: Starts) -> None:
        builder, vectors, program = self.builder, self.vectors, self.program
        # What all channels share is broadcast once.
        for load in program.loads:
            if program.inputs[load.args[0]].place is Place.PAIR:
                self.values[load] = self._load(*load.args)
        # An output without a channel axis gets the sum over the channels.
        sums = {
            number: [self.variable(vectors.constant(0)) for _ in output.terms]
            for number, output in enumerate(program.outputs)
            if output.operand.place is Place.PAIR
        }
        with self.range(I64(0), I64(self.n_channels), vectors.lanes) as self.channel:
            for number, output in enumerate(program.outputs):
                for component, start in enumerate(targets[number]):
                    address = sums[number][component] if number in sums else self._lane(*start)
                    self._write(output, component, address)
        for number, variables in sums.items():
            for first in range(0, len(variables), vectors.lanes):
                parts = [builder.load(each) for each in variables[first : first + vectors.lanes]]
                address = self.place(*targets[number][first])
                Vectors(builder, vectors.bits, len(parts)).add_to(address, vectors.totals(parts))

    def _write(self, output: Output, component: int, address: Any) -> None:
        vectors, term = self.vectors, output.terms[component]
        if output.operand.place is Place.ATOM:  # It has one writer, so needs no clearing.
            value = self._value(term)
            if output.base is not None:
                value = vectors.add(self._load(output.base, component), value)
            vectors.store(value, address)
        elif term is not ZERO:
            vectors.add_to(address, self._value(term))

    def _load(self, number: int, component: int) -> Any:
        start = self.sources[number][component]
        if self.program.inputs[number].place is Place.PAIR:
            return self.vectors.broadcast(self.at(*start))
        return self.vectors.load(self._lane(*start))

    def _lane(self, row: Any, offset: int) -> Any:
        return self.place(self.place(row, self.channel), offset)


class _AcrossPairs(_Kernel):
    """Pairs queue up with their inputs, until they fill a vector."""

    inputs: dict[tuple[int, int], Any]

    def _task(self, task: Any, first: Any, last: Any) -> None:
        builder, lanes = self.builder, self.vectors.lanes
        zero = self.vectors.constant(0)  # An unused lane must not hold a subnormal, which is slow.
        self.inputs = {load.args: self._column(zero) for load in self.program.loads}
        queue, length = self.array(I64, lanes), self.variable(I64(0))
        with self.range(first, last) as item:
            with builder.if_then(self._counts(item)):
                lane, sources = builder.load(length), self._sources(item)
                for (number, component), column in self.inputs.items():
                    builder.store(self.at(*sources[number][component]), self.place(column, lane))
                builder.store(item, self.place(queue, lane))
                builder.store(self.plus(lane, 1), length)
            is_full = builder.icmp_signed("==", builder.load(length), I64(lanes))
            is_last = builder.icmp_signed("==", self.plus(item, 1), last)
            with builder.if_then(builder.or_(is_full, is_last)):
                self._serve(task, queue, builder.load(length))
                builder.store(I64(0), length)

    def _serve(self, task: Any, queue: Any, length: Any) -> None:
        builder, results = self.builder, {}
        for number, output in enumerate(self.program.outputs):
            for component, term in enumerate(output.terms):
                if term is not ZERO:
                    results[number, component] = self._column(self._value(term))
        with self.range(I64(0), length) as lane:
            targets = self._targets(task, self.at(queue, lane))
            for (number, component), column in results.items():
                address = self.place(*targets[number][component])
                builder.store(builder.fadd(builder.load(address), self.at(column, lane)), address)

    def _column(self, vector: Any) -> Any:
        """Return an array that holds the vector, with a value for each pair."""
        column = self.array(self.vectors.scalar, self.vectors.lanes)
        self.vectors.store(vector, column)
        return column

    def _load(self, number: int, component: int) -> Any:
        return self.vectors.load(self.inputs[number, component])
