"""This runs a whole graph on CPU tensors, in one call that never comes back to Python."""

import math
from array import array
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ..graph import Graph, Value, once_per_graph
from ..loop import Shapes, extents_of, require_fit
from ..program import Place
from . import threads, workspace
from .loop import Rounds

if TYPE_CHECKING:
    from .plan import Plan


# LLVM is imported only in these two functions, so that a run on a GPU does without it.


@once_per_graph
def _plan(graph: Graph, bits: int, n_rounds: int) -> "Plan":
    from .plan import Plan

    return Plan(graph, bits, n_rounds)


@cache
def _runner() -> tuple[int, int, int]:
    from .routines import runner

    return runner(), threads.give_way(), threads.set_blas_threads()


class Calls:
    """These are consecutive rows of a plan's table, ready to be run."""

    def __init__(self, rows: NDArray[np.int64], n_tasks: int) -> None:
        self._next_tasks, self._n_tasks = rows[:, 2], n_tasks
        self._runner, *functions = _runner()
        self._arguments = array("q", [rows.ctypes.data, rows.size, rows.shape[1], *functions])
        self._address = self._arguments.buffer_info()[0]

    def run(self) -> None:
        self._next_tasks.fill(0)
        with threads.serial_blas():
            threads.call(self._runner, self._address, self._n_tasks)


class Layout:
    """This is a graph's plan with the addresses of one batch's tensors, and of fresh buffers.

    Attributes:
        table: a row for each call of a kernel.
        results: the tensors that those leave the graph's results in.
    """

    def __init__(
        self, graph: Graph, atoms: Rounds, pairs: Rounds, shapes: Shapes, inputs: Sequence[Tensor]
    ) -> None:
        like = inputs[0]
        width = like.element_size()
        plan = self.plan = _plan(graph, 8 * width, len(pairs.rounds))
        registers = _registers(atoms, pairs)
        sizes = np.array(registers)[plan.sizes[0]] * plan.sizes[1]

        self.results = [like.new_empty(shape) for shape in shapes]
        self._tensors = [each.contiguous() for each in inputs] + self.results
        require_fit(self._tensors, sizes[: len(self._tensors)].tolist(), like)
        registers += [tensor.data_ptr() for tensor in self._tensors]

        # Buffers begin on cache lines, an odd number apart, so that they do not evict each other.
        self._sizes, line = sizes[len(self._tensors) :], workspace.ALIGNMENT // width
        padded = (-(-self._sizes // line) | 1) * line
        self._starts = padded.cumsum() - padded
        self._arena = workspace.borrow(like, int(padded.sum()))
        addresses = self._arena.data_ptr() + width * self._starts
        self.table = np.concatenate([registers, addresses])[plan.registers] * plan.factors
        self.n_tasks = max(atoms.n_tasks, pairs.n_tasks)

    def tensor(self, value: Value) -> Tensor:
        """Return the memory of a value, flat. Unless it is kept, other values use it too."""
        number = self.plan.number_of(value) - len(self._tensors)
        if number < 0:
            return self._tensors[number].view(-1)
        return self._arena.as_strided((self._sizes.item(number),), (1,), self._starts.item(number))


def _registers(atoms: Rounds, pairs: Rounds) -> list[int]:
    """Return the values of the registers, in the order of `Extent` and `plan.Register`."""
    n_tasks = atoms.n_tasks
    square = max(n for n in range(1, math.isqrt(n_tasks) + 1) if n_tasks % n == 0)
    return [
        *extents_of(atoms, pairs),
        atoms.n_items,
        *(atoms.copies(Place.SHARED), pairs.copies(Place.SHARED)),
        *(pairs.n_tasks, pairs.n_tasks * pairs.n_rows),
        *(n_tasks, *atoms.round_addresses, pairs.records_address),
        square,
        *pairs.round_addresses,
    ]


def execute(
    graph: Graph, atoms: Rounds, pairs: Rounds, shapes: Shapes, inputs: Sequence[Tensor]
) -> list[Tensor]:
    """Return the graph's results in `shapes`, and then its kept values, flat."""
    layout = Layout(graph, atoms, pairs, shapes, inputs)
    Calls(layout.table, layout.n_tasks).run()
    return layout.results + [layout.tensor(value) for value in graph.kept]
