"""This runs a whole graph on CPU tensors, in one call that never comes back to Python."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from ..graph import Graph, once_per_graph
from ..loop import Shapes, extents_of, require_fit
from ..program import Place
from . import threads, workspace
from .loop import Rounds

if TYPE_CHECKING:
    from .plan import Plan


def can_execute(atoms: Rounds) -> bool:
    """Say whether `execute` can serve a batch with these atoms."""
    return atoms.n_atoms > 0 and threads.has_team_functions()


@once_per_graph
def _plan(graph: Graph, bits: int, n_rounds: int) -> tuple["Plan", int]:
    # These are imported here, so that a run on a GPU does without LLVM.
    from .plan import Plan
    from .routines import runner

    return Plan(graph, bits, n_rounds), runner()


def _registers(atoms: Rounds, pairs: Rounds) -> list[int]:
    """Return the values of the registers, in the order of `Extent` and `plan.Register`."""
    n_tasks = atoms.n_tasks
    square = max(n for n in range(1, math.isqrt(n_tasks) + 1) if n_tasks % n == 0)
    return [
        *extents_of(atoms, pairs),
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
    like = inputs[0]
    width = like.element_size()
    plan, runner = _plan(graph, 8 * width, len(pairs.rounds))
    registers = _registers(atoms, pairs)
    sizes = np.array(registers)[plan.sizes[0]] * plan.sizes[1]

    results = [like.new_empty(shape) for shape in shapes]
    tensors = [each.contiguous() for each in inputs] + results
    require_fit(tensors, sizes[: len(tensors)].tolist(), like)
    registers += [tensor.data_ptr() for tensor in tensors]

    # Buffers begin on cache lines, an odd number apart, so that they do not evict each other.
    sizes, line = sizes[len(tensors) :], workspace.ALIGNMENT // width
    padded = (-(-sizes // line) | 1) * line
    starts = padded.cumsum() - padded
    arena = workspace.borrow(like, int(padded.sum()))
    table = np.concatenate([registers, arena.data_ptr() + width * starts])[plan.registers]
    table *= plan.factors
    threads.call(runner, table.ctypes.data, max(atoms.n_tasks, pairs.n_tasks))

    kept = zip(starts.tolist(), sizes[: len(graph.kept)].tolist(), strict=False)
    return results + [arena.as_strided((size,), (1,), start) for start, size in kept]
