"""Running a program on CPU tensors.

For one small molecule this code, not the kernel, is most of an operator's time. So whatever does
not depend on the tensors is worked out once.
"""

from array import array
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ..program import Operand, Place, Program
from . import threads
from .codegen import ITEMS_PER_COPY
from .compiler import compile_kernel
from .loop import Loop

_BITS = {torch.float32: 32, torch.float64: 64}


class _Launch:
    """A program on one loop."""

    def __init__(self, program: Program, loop: Loop, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.sizes = [_size(operand, loop) for operand in program.inputs]
        # For each output: its base, whether the kernel writes it, whether it does so without
        # adding to what is there, its size, and how many copies of it the tasks need.
        self.outputs = [
            (
                output.base,
                not output.is_trivial,
                output.operand.place is Place.ATOM,
                _size(output.operand, loop),
                _copies(output.operand, loop),
            )
            for output in program.outputs
        ]
        computed = _computed(program)
        self.kernel = computed.outputs and compile_kernel(computed, _BITS[dtype], loop.n_channels)


@cache
def _computed(program: Program) -> Program:
    """`program` without the outputs that are just an input passed on."""
    return Program(program.inputs, tuple(out for out in program.outputs if not out.is_trivial))


def _size(operand: Operand, loop: Loop) -> int:
    if operand.place is Place.PAIR:
        return loop.n_items * operand.width
    rows = {Place.SHARED: 1, Place.TABLE: loop.n_rows}.get(operand.place, loop.n_atoms)
    return rows * operand.width * loop.n_channels


def _copies(operand: Operand, loop: Loop) -> int:
    if operand.place is Place.SHARED:
        return loop.n_tasks + loop.n_items // ITEMS_PER_COPY
    return loop.n_tasks if operand.place is Place.TABLE else 1


def run(
    program: Program, loop: Loop, shapes: Sequence[Sequence[int]], inputs: Sequence[Tensor | None]
) -> tuple[Tensor, ...]:
    """The outputs, in `shapes`. A shape only has to hold what the output's `Place` describes."""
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
        else:  # kernels work on bare addresses, so nothing may be other than they expect
            raise ValueError(
                f"a fused operator got {tuple(tensor.shape)} of {tensor.dtype} on {tensor.device}, "
                f"expected {size} values of {dtype} on the CPU"
            )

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
