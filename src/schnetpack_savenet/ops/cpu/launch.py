"""Running a program on CPU tensors.

For one small molecule this code, not the kernel, is most of an operator's time. So whatever does
not depend on the tensors is worked out once.
"""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..loop import Loop, Shapes, unfit
from ..program import Place, Program
from . import threads

_BITS = {torch.float32: 32, torch.float64: 64}
# A SHARED output moves to a fresh copy after this many items: short sums keep float32 accurate.
ITEMS_PER_COPY = 256


@dataclass
class Rounds(Loop):
    """Work in rounds. In a round, task t handles the items from `bounds[t]` to `bounds[t + 1]`,
    and no two tasks touch the same atom.
    """

    rounds: list[NDArray[np.int64]]  # the bounds of each
    pairs: NDArray[np.int64]  # (n, 4): the pair's number, i, j, and its first table row

    def __post_init__(self) -> None:
        self.n_tasks = len(self.rounds[0]) - 1
        self.round_addresses = [bounds.ctypes.data for bounds in self.rounds]
        self.pairs_address = self.pairs.ctypes.data
        self.launches: dict[Program, _Launch] = {}

    def run(
        self, program: Program, shapes: Shapes, inputs: Sequence[Tensor | None]
    ) -> tuple[Tensor, ...]:
        return run(program, self, shapes, inputs)

    def copies(self, place: Place) -> int:
        """How many of an output there are, so that no two tasks add to the same one."""
        if place is Place.SHARED:
            return self.n_tasks + self.n_items // ITEMS_PER_COPY
        return self.n_tasks if place is Place.TABLE else 1


class _Launch:
    """A program on one loop."""

    def __init__(self, program: Program, loop: Rounds, dtype: torch.dtype) -> None:
        # Imported here, so that a run on a GPU does without LLVM.
        from .compiler import compile_kernel

        self.dtype = dtype
        self.sizes = [loop.size(operand) for operand in program.inputs]
        # For each output: its base, whether the kernel writes it, whether it does so without
        # adding to what is there, its size, and how many copies of it the tasks need.
        self.outputs = [
            (
                output.base,
                not output.is_trivial,
                output.operand.place is Place.ATOM,
                loop.size(output.operand),
                loop.copies(output.operand.place),
            )
            for output in program.outputs
        ]
        computed = program.computed
        self.kernel = computed.outputs and compile_kernel(computed, _BITS[dtype], loop.n_channels)


def run(
    program: Program, loop: Rounds, shapes: Shapes, inputs: Sequence[Tensor | None]
) -> tuple[Tensor, ...]:
    tensors: list[Any] = [None if tensor is None else tensor.contiguous() for tensor in inputs]
    like = next(tensor for tensor in tensors if tensor is not None)
    dtype = like.dtype
    if (launch := loop.launches.get(program)) is None or launch.dtype is not dtype:
        launch = loop.launches[program] = _Launch(program, loop, dtype)

    words = [0, loop.n_tasks, 0, loop.pairs_address, loop.n_rows]  # codegen.HEADER
    for tensor, size in zip(tensors, launch.sizes, strict=True):
        if tensor is None:
            words.append(0)
        elif tensor.numel() == size and tensor.dtype is dtype and tensor.is_cpu:
            words.append(tensor.data_ptr())
        else:
            raise unfit(tensor, size, like)

    results: list[Tensor] = []
    to_sum = []
    for (base, written, overwritten, size, copies), shape in zip(
        launch.outputs, shapes, strict=True
    ):
        if written and overwritten:
            result = like.new_empty(shape)
        elif base is not None:
            result = tensors[base] if tensors[base].shape == shape else tensors[base].view(shape)
            result = result.clone() if written else result
        elif copies > 1:
            result = like.new_zeros((copies, *shape))
            to_sum.append(len(results))
        else:
            result = like.new_zeros(shape)
        if result.numel() != copies * size:
            raise ValueError(f"an output of {size} values cannot have the shape {tuple(shape)}")
        if written:
            words.append(result.data_ptr())
        results.append(result)

    if launch.kernel:
        for bounds in loop.round_addresses:
            arguments = array("q", words)
            arguments[2] = bounds
            threads.call(launch.kernel, arguments.buffer_info()[0], loop.n_tasks)
    for number in to_sum:
        results[number] = results[number].sum(0)
    return tuple(results)
