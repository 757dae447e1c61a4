"""Running a chain on CPU tensors, in one call that never comes back to Python."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from torch import Tensor

from ..chain import Chain
from ..loop import Loop, Shapes, unfit
from ..program import Place
from . import threads, workspace
from .launch import Rounds


def runs_chains(loop: Loop) -> bool:
    return isinstance(loop, Rounds) and loop.n_atoms > 0 and threads.has_team_functions()


@cache
def _plan(chain: Chain, bits: int, n_rounds: int) -> tuple[Any, int]:
    # Imported here, so that a run on a GPU does without LLVM.
    from .plan import Plan
    from .routines import runner

    return Plan(chain, bits, n_rounds), runner()


def _registers(atoms: Rounds, pairs: Rounds) -> list[int]:
    """In the order of `Extent` and `plan.Register`."""
    n_tasks = atoms.n_tasks
    square = max(n for n in range(1, math.isqrt(n_tasks) + 1) if n_tasks % n == 0)
    return [
        *(1, atoms.n_atoms, pairs.n_items, pairs.n_rows),
        *(atoms.copies(Place.SHARED), pairs.copies(Place.SHARED)),
        *(pairs.n_tasks, pairs.n_tasks * pairs.n_rows),
        *(n_tasks, *atoms.round_addresses, pairs.pairs_address),
        square,
        *pairs.round_addresses,
    ]


def execute(
    chain: Chain, loops: Sequence[Any], shapes: Shapes, inputs: Sequence[Tensor]
) -> list[Tensor]:
    """The results in `shapes`, then the kept values, flat. `loops` are over atoms and pairs."""
    (atoms, pairs), like = loops, inputs[0]
    dtype, width = like.dtype, like.element_size()
    plan, runner = _plan(chain, 8 * width, len(pairs.rounds))
    registers = _registers(atoms, pairs)
    sizes = np.array(registers)[plan.sizes[0]] * plan.sizes[1]

    results = [like.new_empty(shape) for shape in shapes]
    tensors = [each.contiguous() for each in inputs] + results
    for tensor, size in zip(tensors, sizes[: len(tensors)].tolist(), strict=True):
        if tensor.numel() != size or tensor.dtype is not dtype or not tensor.is_cpu:
            raise unfit(tensor, size, like)
        registers.append(tensor.data_ptr())

    # Buffers begin on cache lines, an odd number apart, so that they do not evict each other.
    sizes, line = sizes[len(tensors) :], workspace.ALIGNMENT // width
    padded = (-(-sizes // line) | 1) * line
    starts = padded.cumsum() - padded
    arena = workspace.borrow(like, int(padded.sum()))
    table = np.concatenate([registers, arena.data_ptr() + width * starts])[plan.registers]
    table *= plan.factors
    threads.call(runner, table.ctypes.data, max(atoms.n_tasks, pairs.n_tasks))

    kept = zip(starts.tolist(), sizes[: len(chain.kept)].tolist(), strict=False)
    return results + [arena.as_strided((size,), (1,), start) for start, size in kept]
