"""A program as an LLVM function.

    kernel(arguments):                  # called by every thread
        while (task := next unclaimed) < n_tasks:
            for item in bounds[task] .. bounds[task + 1]:
                for channel in 0, lanes, .. C:
                    outputs += formulas(inputs)

`arguments` is an array of 64-bit words: the `HEADER`, the address of each input, then of each
output. Where items of different tasks would add to the same place, each has a copy of its own.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from ..expression import ZERO, Expr
from ..program import Operand, Output, Place, Program
from .vectors import I64, Vectors

HEADER = ("next_task", "n_tasks", "bounds", "items", "n_rows")
# A SHARED output moves to a fresh copy after this many items: short sums keep float32 accurate.
ITEMS_PER_COPY = 256


def generate(program: Program, bits: int, lanes: int, n_channels: int) -> str:
    """The LLVM source of a module with one function, `kernel`."""
    module = ir.Module()
    signature = ir.FunctionType(ir.VoidType(), [I64.as_pointer()])
    _Kernel(ir.Function(module, signature, "kernel"), program, bits, lanes, n_channels).emit()
    return str(module)


class _Kernel:
    def __init__(
        self, function: ir.Function, program: Program, bits: int, lanes: int, n_channels: int
    ) -> None:
        self.program, self.n_channels = program, n_channels
        self.arguments = function.args[0]
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.vectors = Vectors(self.builder, bits, lanes)
        self.values: dict[Expr, Any] = {}

    def emit(self) -> None:
        builder, program = self.builder, self.program
        n_tasks, bounds, items, n_rows = (self._at(self.arguments, n) for n in range(1, 5))
        bounds, items = (builder.inttoptr(word, I64.as_pointer()) for word in (bounds, items))
        tensors = [
            builder.inttoptr(self._at(self.arguments, n), self.vectors.scalar.as_pointer())
            for n in range(len(HEADER), len(HEADER) + len(program.inputs) + len(program.outputs))
        ]
        # Sums over channels, for the outputs that have no channel axis.
        sums = {
            (number, component): builder.alloca(self.vectors.vector)
            for number, output in enumerate(program.outputs)
            for component in range(output.operand.size)
            if output.operand.place is Place.PAIR
        }

        with self._tasks(n_tasks) as task:
            first, last = self._at(bounds, task), self._at(bounds, builder.add(task, I64(1)))
            with self._range(first, last) as item:
                rows = self._rows(items, item)
                sources = [
                    self._row(tensor, operand, rows[operand.place])
                    for tensor, operand in zip(tensors, program.inputs, strict=False)
                ]
                rows[Place.SHARED] = builder.add(task, builder.udiv(item, I64(ITEMS_PER_COPY)))
                if Place.TABLE in rows:
                    rows[Place.TABLE] = builder.add(rows[Place.TABLE], builder.mul(task, n_rows))
                targets = [
                    self._row(tensor, output.operand, rows[output.operand.place])
                    for tensor, output in zip(tensors[len(sources) :], program.outputs, strict=True)
                ]
                self._item(sources, targets, sums)

    def _rows(self, items: Any, item: Any) -> dict[Place, Any]:
        if self.program.over_atoms:
            return {Place.ATOM: item, Place.SHARED: I64(0)}
        record = self.builder.gep(items, [self.builder.mul(item, I64(4))])
        places = (Place.PAIR, Place.CENTER, Place.NEIGHBOR, Place.TABLE)
        return {Place.SHARED: I64(0)} | {p: self._at(record, n) for n, p in enumerate(places)}

    def _item(self, sources: list[Any], targets: list[Any], sums: dict[Any, Any]) -> None:
        builder, vectors = self.builder, self.vectors
        for slot in sums.values():
            builder.store(vectors.constant(0), slot)
        with self._range(I64(0), I64(self.n_channels), vectors.lanes) as channel:
            self.sources, self.channel = sources, channel
            for number, output in enumerate(self.program.outputs):
                for component, term in enumerate(output.terms):
                    if output.operand.place is Place.PAIR:
                        address = sums[number, component]
                    else:
                        address = self._lane(targets[number], component)
                    self._write(output, component, term, address)
        for (number, component), slot in sums.items():
            address = builder.gep(targets[number], [I64(component)])
            builder.store(vectors.total(builder.load(slot)), address)

    def _write(self, output: Output, component: int, term: Expr, address: Any) -> None:
        vectors = self.vectors
        if output.operand.place is Place.ATOM:  # the only writer: no need to clear it first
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
        if self.program.inputs[number].place is Place.PAIR:
            return self.vectors.broadcast(self._at(self.sources[number], component))
        return self.vectors.load(self._lane(self.sources[number], component))

    def _row(self, tensor: Any, operand: Operand, row: Any) -> Any:
        stride = operand.width * (1 if operand.place is Place.PAIR else self.n_channels)
        return self.builder.gep(tensor, [self.builder.mul(row, I64(stride))])

    def _lane(self, row: Any, component: int) -> Any:
        start = self.builder.gep(row, [self.channel])
        return self.builder.gep(start, [I64(component * self.n_channels)])

    def _at(self, array: Any, index: Any) -> Any:
        index = I64(index) if isinstance(index, int) else index
        return self.builder.load(self.builder.gep(array, [index]))

    @contextmanager
    def _tasks(self, n_tasks: Any) -> Iterator[Any]:
        builder = self.builder
        head = builder.append_basic_block()
        builder.branch(head)
        builder.position_at_end(head)
        task = builder.atomic_rmw("add", self.arguments, I64(1), "monotonic")
        with builder.if_then(builder.icmp_signed("<", task, n_tasks)):
            yield task
            builder.branch(head)
        builder.ret_void()

    @contextmanager
    def _range(self, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
        builder = self.builder
        before, head = builder.block, builder.append_basic_block()
        builder.branch(head)
        builder.position_at_end(head)
        index = builder.phi(I64)
        index.add_incoming(start, before)
        with builder.if_then(builder.icmp_signed("<", index, stop)):
            yield index
            index.add_incoming(builder.add(index, I64(step)), builder.block)
            builder.branch(head)
