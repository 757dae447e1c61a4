"""Programs and chains as torch operators, differentiable to any order."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from . import chain as chains
from . import cpu
from .chain import Chain, Value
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


@cache
def _keeping(chain: Chain, needed: tuple[bool, ...]) -> tuple[Chain, dict[Value, int], list[int]]:
    """The chain with all that its gradients may read among its inputs and outputs, the positions
    of those there, and the outputs that are constant.

    As outputs, kept values get gradients of their own when the gradient is differentiated.
    """
    sources = chains.backward(chain, needed, (True,) * len(chain.results)).sources
    chain = replace(chain, kept=tuple(each for each in sources if each not in chain.positions))
    varying = chains.dependent(chain, needed)
    constant = [n for n, value in enumerate(chain.results + chain.kept) if value not in varying]
    return chain, {value: chain.positions[value] for value in sources}, constant


class _RunChain(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Chain, Sequence[Loop], Shapes], *inputs: Tensor) -> Any:
        chain, ctx.loops, shapes = call
        ctx.chain, ctx.saved, constant = _keeping(chain, ctx.needs_input_grad[1:])
        ctx.shapes = [tensor.shape for tensor in inputs]
        outputs = cpu.execute(ctx.chain, ctx.loops, shapes, inputs)
        tensors = (*inputs, *outputs)
        ctx.save_for_backward(*[tensors[position] for position in ctx.saved.values()])
        ctx.mark_non_differentiable(*[outputs[number] for number in constant])
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        given = tuple([cotangent is not None for cotangent in cotangents])
        chain, sources, owners = chains.backward(ctx.chain, _wanted(ctx), given)
        grads: list[Tensor | None] = [None] * len(ctx.shapes)
        if owners:
            saved = dict(zip(ctx.saved, ctx.saved_tensors, strict=True))
            inputs = [saved[each] for each in sources] + [c for c in cotangents if c is not None]
            results = run_chain(chain, ctx.loops, [ctx.shapes[owner] for owner in owners], inputs)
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
        used.append(needed and _will_run(node))
    return tuple(used)


def _will_run(node: Any) -> bool:
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # for a leaf whose gradient `autograd.grad` returns
        return True


def run(program: Program, loop: Loop, shapes: Shapes, *inputs: Tensor | None) -> tuple[Tensor, ...]:
    """The outputs of `program`, in `shapes`. Inputs that it does not use may be None."""
    if torch.is_grad_enabled():
        return tuple(_Run.apply((program, loop, shapes), *inputs))
    return loop.run(program, shapes, inputs)


def run_chain(
    chain: Chain, loops: Sequence[Loop], shapes: Shapes, inputs: Sequence[Tensor]
) -> Sequence[Tensor]:
    """The results of `chain`, in `shapes`. `loops` are the CPU's, over atoms and over pairs."""
    if torch.is_grad_enabled():
        return tuple(_RunChain.apply((chain, loops, shapes), *inputs)[: len(shapes)])
    return cpu.execute(chain, loops, shapes, inputs)
