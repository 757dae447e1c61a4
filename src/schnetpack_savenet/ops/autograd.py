"""Programs as torch operators, differentiable to any order."""

from typing import Any

import torch
from torch import Tensor

from .loop import Loop, Shapes
from .program import Program, backward


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Program, Loop, Shapes], *inputs: Any) -> Any:
        ctx.program, ctx.loop, shapes = call
        ctx.shapes = [None if tensor is None else tensor.shape for tensor in inputs]
        ctx.set_materialize_grads(False)
        reads = ctx.program.reads
        ctx.save_for_backward(*[x if n in reads else None for n, x in enumerate(inputs)])
        return ctx.loop.run(ctx.program, shapes, inputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        given = tuple([cotangent is not None for cotangent in cotangents])
        program, owners = backward(ctx.program, _wanted(ctx), given)
        grads: list[Tensor | None] = [None] * len(ctx.shapes)
        if owners:
            inputs = (*ctx.saved_tensors, *[each for each in cotangents if each is not None])
            results = run(program, ctx.loop, [ctx.shapes[owner] for owner in owners], *inputs)
            for owner, result in zip(owners, results, strict=True):
                grads[owner] = result
        return None, *grads


def _wanted(ctx: Any) -> tuple[bool, ...]:
    """Which gradients this backward pass will use.

    `needs_input_grad` says which any pass might use. By that, the pass for the forces would also
    compute those of all weights, and the pass for the weights those of the geometry. Torch's own
    operators ask the engine, as here.
    """
    nodes = iter(ctx.next_functions)  # one for each input that is a tensor
    used = []
    for shape, needed in zip(ctx.shapes, ctx.needs_input_grad[1:], strict=True):
        node: Any = None if shape is None else next(nodes)[0]
        # The engine does not answer for leaves, which have a `variable`.
        used.append(needed and (hasattr(node, "variable") or _will_run(node)))
    return tuple(used)


_will_run = torch._C._will_engine_execute_node


def run(program: Program, loop: Loop, shapes: Shapes, *inputs: Tensor | None) -> tuple[Tensor, ...]:
    """The outputs of `program`, in `shapes`. Inputs that it does not use may be None."""
    if torch.is_grad_enabled():
        return tuple(_Run.apply((program, loop, shapes), *inputs))
    return loop.run(program, shapes, inputs)
