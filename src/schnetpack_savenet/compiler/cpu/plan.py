"""A plan is a graph as a table of kernel calls, with a place in memory for each of its values.

Every word of the table is a constant times a register. The registers hold what changes from call
to call: sizes, addresses, and the division among threads.
"""

from collections import defaultdict
from enum import IntEnum, auto

import numpy as np

from ..graph import Extent, Graph, Product, Size, Step, Value
from ..program import Place, Program, with_bases
from . import routines, threads
from .jit import compile_kernel
from .packed import PackedProduct, packed_product

type Word = tuple[int, int]  # the number of a register, and its factor
_SHORTEST_ROW = 16  # words, which leaves room for the calls of `geometry`


class Register(IntEnum):
    """These follow the extents. After them come the bounds of each round over the pairs, and the
    addresses of the inputs, the results and the buffers.
    """

    OWN_ATOMS = len(Extent)  # those that features are computed for
    ATOM_COPIES = auto()  # of a SHARED output
    PAIR_COPIES = auto()
    PAIR_TASKS = auto()  # and so the copies of a TABLE output
    TABLE_ROWS = auto()  # of all those copies
    ATOM_TASKS = auto()  # also of products and sums
    ATOM_BOUNDS = auto()
    PAIR_ITEMS = auto()
    WEIGHT_COLUMNS = auto()  # how many parts the tasks cut the columns of a weight's gradient into
    FIRST_ROUND = auto()


def _constant(value: int) -> Word:
    return Extent.ONE, value


_ZERO, _ONE, _TASKS = _constant(0), _constant(1), (Register.ATOM_TASKS, 1)


class Plan:
    """The table is `factors` times the values of `registers`.

    `sizes` has the register and the factor for the size of each input, result and buffer.
    `first_rows` has the row at which each step of the graph begins.
    """

    def __init__(self, graph: Graph, bits: int, n_rounds: int) -> None:
        self._bits = bits
        self._rounds = [(Register.FIRST_ROUND + n, 1) for n in range(n_rounds)]
        self._calls: list[list[Word]] = []
        self.first_rows: list[int] = []

        outside = graph.inputs + graph.results
        first = self._first_address = Register.FIRST_ROUND + n_rounds
        self._address = {value: (first + n, 1) for n, value in enumerate(outside)}
        self._first_buffer = first + len(outside)
        self._buffers: list[Word] = []  # their sizes; the kept values come first
        self._free: dict[Word, list[Word]] = defaultdict(list)
        self._address |= {value: self._reserve(value.size) for value in graph.kept}
        self._place_and_emit(graph)

        self.sizes = np.array([value.size for value in outside] + self._buffers, np.int64).T
        # Threads write to the start of a row, so each has whole cache lines.
        stride = max(_SHORTEST_ROW, -(-max(map(len, self._calls)) // 8) * 8)
        table = np.array([row + [_ZERO] * (stride - len(row)) for row in self._calls], np.int64)
        self.registers, self.factors = table.transpose(2, 0, 1).copy()

    def number_of(self, value: Value) -> int:
        """Return the number of the input, result or buffer that holds a value."""
        return self._address[value][0] - self._first_address

    def _place_and_emit(self, graph: Graph) -> None:
        """A value overwrites an addend that nothing else needs. Spent buffers are used again."""
        heirs: dict[Value, Value] = {}
        for step in graph.steps:
            addends = [addend for out in step.outputs for addend in out.addends]
            for out in step.outputs:
                for addend in out.addends:
                    is_spent = graph.last_uses[addend] is step and addend not in self._address
                    if is_spent and addend not in step.inputs and addends.count(addend) == 1:
                        heirs[addend] = out
                        break

        def final(value: Value) -> Value:
            while value in heirs:
                value = heirs[value]
            return value

        spent = defaultdict(list)
        for value, step in graph.last_uses.items():
            if value not in heirs and value not in self._address:
                spent[id(step)].append(value)
        for step in graph.steps:
            for out in step.outputs:
                if (heir := final(out)) not in self._address:
                    self._address[heir] = self._reserve(heir.size)
                self._address[out] = self._address[heir]
            self.first_rows.append(len(self._calls))
            self._emit(step)
            for value in spent[id(step)]:
                self._free[value.size].append(self._address[value])

    def _reserve(self, size: Word) -> Word:
        if self._free[size]:
            return self._free[size].pop()
        self._buffers.append(size)
        return self._first_buffer + len(self._buffers) - 1, 1

    def _emit(self, step: Step) -> None:
        inputs = [self._address[value] if value else _ZERO for value in step.inputs]
        if isinstance(step.operator, Program):
            self._program(step.operator, inputs, step.outputs)
        elif isinstance(step.operator, PackedProduct):
            self._packed_product(step.operator, inputs, *step.outputs)
        elif step.operator:
            self._product(step.operator, inputs, *step.outputs)
        else:
            self._start(*step.outputs)

    def _call(self, kernel: int, *arguments: Word) -> None:
        self._calls.append([_constant(kernel), _ZERO, _ZERO, *arguments])  # See `routines.runner`.

    def _total(self, out: Word, size: Word, adds: bool, n: Word, source: Word = _ZERO) -> None:
        self._call(routines.total(self._bits), _TASKS, _constant(adds), n, size, source, out)

    def _start(self, value: Value) -> bool:
        """Put the sum of its addends in its place, and say whether it has any."""
        out, sources = self._address[value], [self._address[each] for each in value.addends]
        adds = out in sources
        for source in sources:
            if source != out:
                self._total(out, value.size, adds, _ONE, source)
                adds = True
        return adds

    def _product(self, product: Product, inputs: list[Word], out: Value) -> None:
        m, n = list(product.out)
        operands = list(zip((product.left, product.right), inputs, strict=True))
        (a_axes, a), (b_axes, b) = operands if m in product.left else reversed(operands)
        k, is_weight = a_axes.replace(m, ""), product.sizes[m].extent is Extent.ONE
        self._call(
            routines.product(self._bits),
            _TASKS,
            (Register.WEIGHT_COLUMNS, 1) if is_weight else _ONE,
            _constant(threads.gemm(self._bits)),
            *map(_constant, (a_axes[0] == k, b_axes[1] == k, self._start(out))),
            *(_own(product.sizes[axis]) for axis in (m, n, k)),
            *(a, b, self._address[out]),
        )

    def _packed_product(self, product: Product, inputs: list[Word], out: Value) -> None:
        sizes = (_own(product.sizes[axis]) for axis in (*product.out, product.left[1]))
        header = _TASKS, _constant(self._start(out))
        self._call(packed_product(self._bits), *header, *sizes, *inputs, self._address[out])

    def _program(self, program: Program, inputs: list[Word], values: tuple[Value, ...]) -> None:
        targets, based, to_sum = [], [], []
        for output, value in zip(program.outputs, values, strict=True):
            place, target = output.operand.place, self._address[value]
            based.append(place is Place.ATOM and bool(value.addends))
            if place is Place.ATOM and len(value.addends) == 1:
                inputs.append(self._address[value.addends[0]])
            elif place is Place.ATOM:
                if self._start(value):
                    inputs.append(target)
            elif place in (Place.SHARED, Place.TABLE):
                copies, size = _copies(place, program.over_atoms, value.size)
                target = self._reserve(size)
                self._total(target, size, False, _ZERO)
                to_sum.append((value, copies, size, target))
            elif not self._start(value):
                self._total(target, value.size, False, _ZERO)
            targets.append(target)

        kernel = compile_kernel(with_bases(program, tuple(based)), self._bits)
        tasks = Register.ATOM_TASKS if program.over_atoms else Register.PAIR_TASKS
        for bounds in [(Register.ATOM_BOUNDS, 1)] if program.over_atoms else self._rounds:
            header = (tasks, 1), bounds, (Register.PAIR_ITEMS, 1), (Extent.ROWS, 1)
            self._call(kernel, *header, *inputs, *targets)
        for value, copies, size, source in to_sum:
            self._total(self._address[value], value.size, self._start(value), (copies, 1), source)
            self._free[size].append(source)


def _own(size: Size) -> Word:
    return (Register.OWN_ATOMS, size.factor) if size.extent is Extent.ATOMS else size


def _copies(place: Place, over_atoms: bool, size: Size) -> tuple[Register, Word]:
    """Return how many copies of an output the tasks write to, and the size of them all."""
    if place is Place.TABLE:
        return Register.PAIR_TASKS, (Register.TABLE_ROWS, size.factor)
    copies = Register.ATOM_COPIES if over_atoms else Register.PAIR_COPIES
    return copies, (copies, size.factor)
