"""This runs one program at a time on CPU tensors."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..loop import Loop
from ..program import Place, Program
from . import threads


@dataclass
class Rounds(Loop):
    """The items are handled in rounds, within which no two tasks touch the same atom.

    In a round, task t takes the items from `bounds[t]` to `bounds[t + 1]`.
    """

    rounds: list[NDArray[np.int64]]  # the bounds of each
    records: NDArray[np.int64]  # (n_pairs, 3): i, j, and the first table row or -1 to skip it

    def __post_init__(self) -> None:
        self.n_tasks = len(self.rounds[0]) - 1
        self.round_addresses = [bounds.ctypes.data for bounds in self.rounds]
        self.records_address = self.records.ctypes.data

    @property
    def first_rows(self) -> Tensor:
        return torch.from_numpy(self.records[:, 2])

    def copies(self, place: Place) -> int:
        """Return how many copies of an output there are, so that no two tasks add to one."""
        if place is Place.SHARED:
            return self.n_tasks + self.n_items // threads.ITEMS_PER_COPY
        return self.n_tasks if place is Place.TABLE else 1

    def run(self, program: Program, inputs: Sequence[Tensor | None], like: Tensor) -> list[Tensor]:
        # This is imported here, so that a run on a GPU does without LLVM.
        from .jit import compile_kernel

        outputs = []
        for output in program.outputs:
            place, size = output.operand.place, self.size(output.operand, program.n_channels)
            if place is Place.ATOM:  # The kernel overwrites it, and adds the base by itself.
                outputs.append(like.new_empty(1, size))
            elif output.base is not None and (base := inputs[output.base]) is not None:
                outputs.append(base.clone().view(1, size))
            else:
                outputs.append(like.new_zeros(self.copies(place), size))

        kernel = compile_kernel(program, 8 * like.element_size())
        addresses = [0 if each is None else each.data_ptr() for each in (*inputs, *outputs)]
        for bounds in self.round_addresses:
            header = 0, self.n_tasks, bounds, self.records_address, self.n_rows  # codegen.HEADER
            arguments = array("q", [*header, *addresses])
            threads.call(kernel, arguments.buffer_info()[0], self.n_tasks)
        return [copies[0] if len(copies) == 1 else copies.sum(0) for copies in outputs]
