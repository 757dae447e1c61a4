"""An evaluator runs a potential on one list of pairs, from positions to forces, in one native call.

All memory and all addresses are settled when it is made. The list may hold pairs past the cutoff,
so it serves for as long as no other pair comes within that.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ..graph import Value
from ..inputs import Argument, Call
from ..pairs import Pairs
from ..potential import Pass
from ..program import Place, Program
from . import geometry, schedule
from .execute import Calls, Layout
from .packed import with_packed_weights


@dataclass(frozen=True)
class Ghosts:
    """The atoms from `n_own` on are copies of another process's, which computes their features.

    `fill(features)` gives them their rows in an array that has one for each atom.
    """

    n_own: int
    fill: Callable[[NDArray[np.floating]], None]


class Evaluator:
    """Write into `positions` and `cells`, call `run`, and read the other attributes.

    Args:
        job: the potential's pass, for pairs that also stand for their reverses.
        pairs: one direction of each. Their present vectors only serve to order them well.
        shifts: (n_pairs, 3) the image of each pair's atom j, in lattice vectors.
        structures: (n_atoms,) the structure that each atom belongs to, in rising order.
        arguments: those of the potential's method.
        ghosts: in a divided system, its ghost atoms. Each pair with an own atom must be listed.

    Attributes:
        positions: (n_atoms, 3)
        cells: (n_structures, 3, 3)
        results: the method's results, as arrays.
        forces: (n_atoms, 3)
        virials: the derivatives by the strain in Voigt's order, for each structure. With ghosts,
            they are for each atom. Like the other results, they are right only for own atoms.
    """

    def __init__(
        self,
        job: Pass,
        pairs: Pairs,
        shifts: NDArray[np.number],
        structures: NDArray[np.int64],
        arguments: Sequence[Argument],
        ghosts: Ghosts | None = None,
    ) -> None:
        job = with_packed_weights(job)
        trace, n_atoms, like = job.trace, pairs.n_atoms, pairs.vectors
        atoms = schedule.over_atoms(n_atoms, trace.n_channels, ghosts.n_own if ghosts else None)
        loop, order = schedule.over_pairs(
            pairs, None, trace.table.n_rows, trace.table.spline, trace.n_channels, keep_far=True
        )
        self._job, self._loops = job, (atoms, loop)
        self._call = partial(Call, pairs, arguments, order, loop.first_rows)
        self._shifts = shifts[order.numpy()].astype(np.float64)
        self._structures = structures
        self._owners = np.arange(n_atoms) if ghosts else structures
        n_structures = int(structures.max(initial=0)) + 1
        self.positions, self.cells = np.zeros((n_atoms, 3)), np.zeros((n_structures, 3, 3))
        self._sums = np.zeros(3 * n_atoms + 6 * (n_atoms if ghosts else n_structures))
        self.forces = self._sums[: 3 * n_atoms].reshape(-1, 3)
        self.virials = self._sums[3 * n_atoms :].reshape(-1, 6)
        self._shortest = np.zeros(loop.n_tasks)

        # These are the inputs that change from step to step.
        self._vectors, self._rows = like.new_empty(loop.n_items, 3), like.new_empty(loop.n_items)
        self._moving = {x: like.new_empty(loop.n_items, x.size.factor) for x in trace.by_torch}
        self._by_torch: dict[Value, Tensor] = {}
        given = self._moving | {trace.vectors: self._vectors}
        if trace.first_rows:
            given[trace.first_rows] = self._rows
        call = self._call()
        inputs = [given[x] if x in given else job.input(x, call) for x in job.graph.inputs]
        self._layout = Layout(job.graph, atoms, loop, job.shapes(n_atoms, loop.n_items), inputs)
        self.results = [each.numpy() for each in self._layout.results[: len(job.row_shapes)]]
        self._gradients = self._layout.results[len(job.row_shapes) :]
        self._parts = list(self._divide(self._table(pairs.cutoff), ghosts))

    @property
    def shortest_distance(self) -> float:
        """This is the least distance in the last run, or the cutoff if that is less."""
        return float(min(self._shortest.tolist()))

    def pair_gradients(self) -> tuple[NDArray[Any], ...]:
        """Return each pair's atoms i and j, its shift, and the last gradient by its vector."""
        i, j, _ = self._loops[1].records.T
        return i, j, self._shifts, self._gradient.numpy()

    @property
    def _gradient(self) -> Tensor:
        return self._gradients[self._job.owners.index(self._job.trace.vectors)]

    def run(self) -> None:
        self._sums.fill(0)
        for part in self._parts:
            if isinstance(part, Calls):
                part.run()
            else:
                part(self)

    def _table(self, cutoff: float) -> NDArray[np.int64]:
        """Return the graph's calls between those of the geometry."""
        loop, spline = self._loops[1], self._job.trace.table.spline
        bits, table = 8 * self._vectors.element_size(), self._layout.table
        grid = (spline.density, spline.n_intervals - 1) if spline else (0, 0)
        self._limits = np.array([cutoff, *grid], np.float64)

        def row(kernel: int, n_tasks: int, *arrays: NDArray[np.number] | Tensor) -> list[int]:
            addresses = [x.data_ptr() if isinstance(x, Tensor) else x.ctypes.data for x in arrays]
            words = [kernel, 0, 0, n_tasks, loop.n_items, loop.records_address, *addresses]
            return words + [0] * (table.shape[1] - len(words))

        given = self._shifts, self._structures, self.positions, self.cells, self._limits
        made = self._vectors, self._rows, self._shortest
        rows = [row(geometry.pair_vectors(bits), loop.n_tasks, *given, *made), table]
        if self._gradients:
            used = self._vectors, self._gradient, self._owners, self.forces, self.virials
            rows.append(row(geometry.forces_and_virials(bits), 1, *used))
        return np.vstack(rows)

    def _divide(
        self, table: NDArray[np.int64], ghosts: Ghosts | None
    ) -> Iterator[Calls | Callable[["Evaluator"], None]]:
        """Yield the table's rows in runs, and between them whatever Python has to do.

        No part refers to the evaluator, whose memory is thus freed as soon as it is dropped.
        """
        pauses: list[tuple[int, Callable[[Evaluator], None]]] = []
        if self._moving:
            pauses.append((1, Evaluator._ask_torch))
        if ghosts:
            pauses += [(1 + row, partial(_fill, ghosts, x)) for row, x in self._exchanges()]
        if self._moving and self._gradients:
            pauses.append((len(table) - 1, Evaluator._differentiate_in_torch))
        start = 0
        for stop, action in pauses:
            if stop > start:
                yield Calls(table[start:stop], self._layout.n_tasks)
            yield action
            start = stop
        yield Calls(table[start:], self._layout.n_tasks)

    def _exchanges(self) -> Iterator[tuple[int, NDArray[np.floating]]]:
        """Yield the row before which ghosts need a computed value, and that value's memory."""
        graph, layout = self._job.graph, self._layout
        complete = set(graph.inputs)
        for step, row in zip(graph.steps, layout.plan.first_rows, strict=True):
            operands = step.operator.inputs if isinstance(step.operator, Program) else ()
            for operand, value in zip(operands, step.inputs, strict=False):
                if value and operand.place is Place.ENDS and value not in complete:
                    complete.add(value)
                    yield row, layout.tensor(value).numpy().reshape(-1, value.size.factor)

    def _ask_torch(self) -> None:
        call = self._call()
        call.vectors = self._leaf = self._vectors.detach().requires_grad_()
        self._by_torch = self._job.by_torch(call)
        for value, tensor in self._by_torch.items():
            self._moving[value].view_as(tensor).copy_(tensor.detach())

    def _differentiate_in_torch(self) -> None:
        self._job.pair_gradient(self._leaf, self._by_torch, self._gradients)


def _fill(ghosts: Ghosts, features: NDArray[np.floating], _: Evaluator) -> None:
    ghosts.fill(features)
