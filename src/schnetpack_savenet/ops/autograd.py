"""Programs as torch operators, differentiable to any order."""

from typing import Any

import torch
from torch import Tensor

from . import cpu
from .program import Program, backward


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, program: Program, loop: cpu.Loop, *inputs: Any) -> tuple[Tensor, ...]:
        ctx.program, ctx.loop = program, loop
        ctx.shapes = [None if tensor is None else tensor.shape for tensor in inputs]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*(x if n in program.reads else None for n, x in enumerate(inputs)))
        return cpu.run(program, loop, inputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        given = tuple(cotangent is not None for cotangent in cotangents)
        program, owners = backward(ctx.program, ctx.needs_input_grad[2:], given)
        inputs = (*ctx.saved_tensors, *(each for each in cotangents if each is not None))
        grads: list[Tensor | None] = [None] * len(ctx.shapes)
        for owner, grad in zip(owners, run(program, ctx.loop, *inputs), strict=True):
            grads[owner] = grad.reshape(ctx.shapes[owner])
        return None, None, *grads


def run(program: Program, loop: cpu.Loop, *inputs: Tensor | None) -> tuple[Tensor, ...]:
    """The outputs of `program`. Inputs that it does not use may be None."""
    if torch.is_grad_enabled() and program.outputs:
        return _Run.apply(program, loop, *inputs)
    return cpu.run(program, loop, inputs)
