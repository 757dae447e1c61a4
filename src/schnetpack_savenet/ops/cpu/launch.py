"""Running a program on CPU tensors."""

from array import array
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from ..program import Operand, Place, Program
from . import threads
from .codegen import ITEMS_PER_COPY
from .compiler import compile_kernel
from .loop import Loop

_BITS = {torch.float32: 32, torch.float64: 64}


@cache
def _computed(program: Program) -> Program:
    """`program` without the outputs that are just an input passed on."""
    return Program(program.inputs, tuple(out for out in program.outputs if not out.is_trivial))


def run(
    program: Program, loop: Loop, shapes: Sequence[Sequence[int]], inputs: Sequence[Tensor | None]
) -> tuple[Tensor, ...]:
    """The outputs, in `shapes`. A shape only has to hold what the output's `Place` describes."""
    tensors = [None if tensor is None else tensor.contiguous() for tensor in inputs]
    like = next(tensor for tensor in tensors if tensor is not None)
    words = [
        0 if tensor is None else _address(tensor, operand, loop, like.dtype)
        for tensor, operand in zip(tensors, program.inputs, strict=True)
    ]

    results, with_copies = [], []
    for output, shape in zip(program.outputs, shapes, strict=True):
        place, copies = output.operand.place, 1
        base = None if output.base is None else tensors[output.base]
        if base is not None and output.is_trivial:
            results.append(base if base.shape == shape else base.view(shape))
            continue
        if place is Place.ATOM:
            result = like.new_empty(shape)
        elif base is not None:
            result = (base if base.shape == shape else base.view(shape)).clone()
        elif place is Place.TABLE or place is Place.SHARED:
            copies = loop.n_tasks + (loop.n_items // ITEMS_PER_COPY if place is Place.SHARED else 0)
            result = like.new_zeros((copies, *shape))
            with_copies.append(len(results))
        else:
            result = like.new_zeros(shape)
        words.append(_address(result, output.operand, loop, like.dtype, copies))
        results.append(result)

    if len(words) > len(inputs):
        kernel = compile_kernel(_computed(program), _BITS[like.dtype], loop.n_channels)
        for bounds, pairs in loop.addresses:
            arguments = array("q", [0, loop.n_tasks, bounds, pairs, loop.n_rows, *words])
            threads.call(kernel, arguments.buffer_info()[0], loop.n_tasks)
    for number in with_copies:
        results[number] = results[number].sum(0)
    return tuple(results)


def _address(
    tensor: Tensor, operand: Operand, loop: Loop, dtype: torch.dtype, copies: int = 1
) -> int:
    """Kernels work on bare addresses, so nothing may be other than they expect."""
    place = operand.place
    if place is Place.PAIR:
        rows, channels = loop.n_items, 1
    else:
        rows = 1 if place is Place.SHARED else loop.n_rows if place is Place.TABLE else loop.n_atoms
        channels = loop.n_channels
    size = copies * rows * operand.width * channels
    if tensor.numel() != size or tensor.dtype is not dtype or not tensor.is_cpu:
        raise ValueError(
            f"a fused operator got {tuple(tensor.shape)} of {tensor.dtype} on {tensor.device}, "
            f"expected {rows} x {operand.width} x {channels} of {dtype} on the CPU"
        )
    return tensor.data_ptr()
