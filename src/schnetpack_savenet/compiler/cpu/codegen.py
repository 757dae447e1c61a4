"""This writes a program as an LLVM function.

    kernel(arguments):                  # called by every thread
        while (task := next unclaimed) < n_tasks:
            for item in bounds[task] .. bounds[task + 1]:
                for channel in 0, lanes, .. C:
                    outputs += formulas(inputs)

`arguments` is an array of 64-bit words: the `HEADER`, the address of each input, then of each
output. Where items of different tasks would add to the same place, each has a copy of its own.
"""

from collections.abc import Sequence
from typing import Any

from ..expression import ZERO, Expr
from ..program import Operand, Output, Place, Program
from .function import Function
from .threads import ITEMS_PER_COPY
from .vectors import I64

HEADER = ("next_task", "n_tasks", "bounds", "items", "n_rows")


def generate(program: Program, bits: int, lanes: int) -> str:
    """Return the LLVM source of a module with one function, `kernel`."""
    kernel = _Kernel(program, bits, lanes)
    kernel.emit()
    return kernel.source()


class _Kernel(Function):
    def __init__(self, program: Program, bits: int, lanes: int) -> None:
        super().__init__(bits, lanes)
        self.program, self.n_channels = program, program.n_channels
        # These belong to the item and the channel that are being written.
        self.values: dict[Expr, Any] = {}
        self.sources: list[list[tuple[Any, int]]] = []
        self.channel: Any = None

    def emit(self) -> None:
        builder, program, n_inputs = self.builder, self.program, len(self.program.inputs)
        n_tasks, bounds, items, n_rows = (self.at(self.arguments, n) for n in range(1, 5))
        bounds, items = (builder.inttoptr(word, I64.as_pointer()) for word in (bounds, items))
        tensors = [
            builder.inttoptr(self.at(self.arguments, n), self.vectors.scalar.as_pointer())
            for n in range(len(HEADER), len(HEADER) + n_inputs + len(program.outputs))
        ]
        # An output without a channel axis gets the sum over the channels.
        sums = {
            (number, component): builder.alloca(self.vectors.vector)
            for number, output in enumerate(program.outputs)
            for component, term in enumerate(output.terms)
            if output.operand.place is Place.PAIR and term is not ZERO
        }

        with self.tasks(n_tasks) as task:
            first, last = self.at(bounds, task), self.at(bounds, builder.add(task, I64(1)))
            with self.range(first, last) as item:
                rows = self._rows(items, item)
                [table_row] = rows[Place.TABLE]
                with builder.if_then(builder.icmp_signed(">=", table_row, I64(0))):
                    self.sources = self._starts(tensors[:n_inputs], program.inputs, rows)
                    copy = builder.add(task, builder.udiv(item, I64(ITEMS_PER_COPY)))
                    rows[Place.SHARED] = [copy]
                    rows[Place.TABLE] = [builder.add(table_row, builder.mul(task, n_rows))]
                    operands = [output.operand for output in program.outputs]
                    self._item(self._starts(tensors[n_inputs:], operands, rows), sums)
        builder.ret_void()

    def _rows(self, items: Any, item: Any) -> dict[Place, list[Any]]:
        if self.program.over_atoms:
            return {Place.ATOM: [item], Place.TABLE: [I64(0)], Place.SHARED: [I64(0)]}
        record = self.builder.gep(items, [self.builder.mul(item, I64(3))])
        i, j, row = (self.at(record, n) for n in range(3))
        return {Place.PAIR: [item], Place.ENDS: [i, j], Place.TABLE: [row], Place.SHARED: [I64(0)]}

    def _starts(
        self, tensors: list[Any], operands: Sequence[Operand], rows: dict[Place, list[Any]]
    ) -> list[list[tuple[Any, int]]]:
        """Return where each of an item's values begins in each tensor: a row and an offset."""
        starts = []
        for tensor, operand in zip(tensors, operands, strict=True):
            step = 1 if operand.place is Place.PAIR else self.n_channels
            own = [self.builder.mul(row, I64(operand.width * step)) for row in rows[operand.place]]
            offsets = range(0, operand.size // len(own) * step, step)
            starts.append([(self.builder.gep(tensor, [row]), n) for row in own for n in offsets])
        return starts

    def _item(self, targets: list[Any], sums: dict[Any, Any]) -> None:
        builder, vectors, program = self.builder, self.vectors, self.program
        # What all channels share is broadcast once.
        for load in program.loads:
            if program.inputs[load.args[0]].place is Place.PAIR:
                self._value(load)
        for slot in sums.values():
            builder.store(vectors.constant(0), slot)
        with self.range(I64(0), I64(self.n_channels), vectors.lanes) as self.channel:
            for number, output in enumerate(program.outputs):
                for component, term in enumerate(output.terms):
                    if (number, component) in sums:
                        address = sums[number, component]
                    else:
                        address = self._lane(*targets[number][component])
                    self._write(output, component, term, address)
        for (number, component), slot in sums.items():
            row, offset = targets[number][component]
            address = builder.gep(row, [I64(offset)])
            total = vectors.add(builder.load(address), vectors.total(builder.load(slot)))
            builder.store(total, address)

    def _write(self, output: Output, component: int, term: Expr, address: Any) -> None:
        vectors = self.vectors
        if output.operand.place is Place.ATOM:  # It has one writer, so needs no clearing.
            value = self._value(term)
            if output.base is not None:
                value = vectors.add(self._load(output.base, component), value)
            vectors.store(value, address)
        elif term is not ZERO:
            value = self._value(term)
            vectors.store(vectors.add(vectors.load(address), value), address)

    def _value(self, expr: Expr) -> Any:
        if expr not in self.values:
            if expr.op == "load":
                self.values[expr] = self._load(*expr.args)
            else:
                args = [self._value(arg) if isinstance(arg, Expr) else arg for arg in expr.args]
                self.values[expr] = getattr(self.vectors, expr.op)(*args)
        return self.values[expr]

    def _load(self, number: int, component: int) -> Any:
        start = self.sources[number][component]
        if self.program.inputs[number].place is Place.PAIR:
            return self.vectors.broadcast(self.at(*start))
        return self.vectors.load(self._lane(*start))

    def _lane(self, row: Any, offset: int) -> Any:
        return self.builder.gep(self.builder.gep(row, [self.channel]), [I64(offset)])
