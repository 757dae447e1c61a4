"""Running a program on CPU tensors."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from ..program import Operand, Output, Place, Program
from . import threads
from .codegen import ITEMS_PER_COPY
from .compiler import compile_kernel
from .loop import Loop, Schedule

_BITS = {torch.float32: 32, torch.float64: 64}


@dataclass(frozen=True)
class _Pass:
    """Some of a program's outputs, which threads can write without meeting."""

    owner: Place
    numbers: tuple[int, ...]
    program: Program


@cache
def _passes(program: Program) -> list[_Pass]:
    """Sums onto atom i and onto atom j need different divisions of the pairs among threads."""
    outputs = {n: output for n, output in enumerate(program.outputs) if not output.is_trivial}
    scatters = any(output.operand.place is Place.NEIGHBOR for output in outputs.values())
    groups: dict[Place, list[int]] = {}
    for number, output in outputs.items():
        if program.over_atoms:
            owner = Place.ATOM
        elif scatters and output.operand.place is not Place.CENTER:
            owner = Place.NEIGHBOR
        else:
            owner = Place.CENTER
        groups.setdefault(owner, []).append(number)
    return [
        _Pass(owner, tuple(numbers), Program(program.inputs, tuple(outputs[n] for n in numbers)))
        for owner, numbers in groups.items()
    ]


def run(program: Program, loop: Loop, inputs: Sequence[Tensor | None]) -> tuple[Tensor, ...]:
    """The outputs, each in the shape that its `Place` describes."""
    tensors = {n: tensor.contiguous() for n, tensor in enumerate(inputs) if tensor is not None}
    dtype = _check(program, loop, tensors)
    addresses = [tensors[n].data_ptr() if n in tensors else 0 for n in range(len(inputs))]

    results = {}
    for each in _passes(program):
        schedule = loop.schedule(each.owner)
        n_tasks = len(schedule.bounds) - 1
        buffers = [_allocate(out, loop, schedule, tensors, dtype) for out in each.program.outputs]
        header = [0, n_tasks, *schedule.addresses, loop.n_rows]
        arguments = array("q", [*header, *addresses, *(buffer.data_ptr() for buffer in buffers)])
        kernel = compile_kernel(each.program, _BITS[dtype], loop.n_channels)
        threads.call(kernel, arguments.buffer_info()[0], n_tasks)
        results.update(zip(each.numbers, buffers, strict=True))

    outputs = []
    for number, output in enumerate(program.outputs):
        if output.is_trivial:
            assert output.base is not None
            outputs.append(tensors[output.base].view(_shape(output.operand, loop)))
        elif output.operand.place in (Place.TABLE, Place.SHARED):
            outputs.append(results[number].sum(0))
        else:
            outputs.append(results[number])
    return tuple(outputs)


def _shape(operand: Operand, loop: Loop) -> tuple[int, ...]:
    place = operand.place
    if place is Place.PAIR:
        return loop.n_pairs, operand.width
    if place is Place.SHARED:
        return operand.width, loop.n_channels
    return loop.n_rows if place is Place.TABLE else loop.n_atoms, operand.width, loop.n_channels


def _check(program: Program, loop: Loop, tensors: dict[int, Tensor]) -> torch.dtype:
    """Kernels work on bare addresses, so nothing may be other than they expect."""
    dtype = next(iter(tensors.values())).dtype
    for number, tensor in tensors.items():
        shape = _shape(program.inputs[number], loop)
        if tensor.numel() != math.prod(shape) or tensor.dtype != dtype or not tensor.is_cpu:
            raise ValueError(
                f"input {number} of a fused operator is {tuple(tensor.shape)}, {tensor.dtype}, "
                f"on {tensor.device}; expected {shape}, {dtype}, on the CPU"
            )
    return dtype


def _allocate(
    output: Output, loop: Loop, schedule: Schedule, inputs: dict[int, Tensor], dtype: torch.dtype
) -> Tensor:
    shape, place = _shape(output.operand, loop), output.operand.place
    n_tasks = len(schedule.bounds) - 1
    if place in (Place.ATOM, Place.PAIR):
        return torch.empty(shape, dtype=dtype, device="cpu")
    if output.base is not None:
        return inputs[output.base].view(shape).clone()
    if place is Place.TABLE:
        shape = (n_tasks, *shape)
    elif place is Place.SHARED:
        shape = (n_tasks + int(schedule.bounds[-1]) // ITEMS_PER_COPY, *shape)
    return torch.zeros(shape, dtype=dtype, device="cpu")
