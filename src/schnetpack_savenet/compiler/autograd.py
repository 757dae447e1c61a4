"""This makes a graph a torch operator that can be differentiated to any order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .graph import Graph, Value, backward, dependent, once_per_graph
from .loop import Loop, Shapes


@dataclass(frozen=True)
class Runner:
    """A runner has the loops of one batch, and the function that executes graphs on them."""

    atoms: Loop
    pairs: Loop
    execute: Callable[..., list[Tensor]]

    def __call__(self, graph: Graph, shapes: Shapes, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Return the graph's results, in `shapes`."""
        if torch.is_grad_enabled():
            return tuple(_Run.apply((self, graph, shapes), *inputs)[: len(shapes)])
        return self.execute(graph, self.atoms, self.pairs, shapes, inputs)


class _Forward(NamedTuple):
    """This is a graph that has all that its gradients may read among its inputs and outputs."""

    graph: Graph
    saved: dict[Value, int]  # the values that the gradients read, with their `positions`
    constant: list[int]  # the outputs that depend on no input which needs a gradient


@once_per_graph
def _prepared(graph: Graph, needed: tuple[bool, ...]) -> _Forward:
    """As outputs, kept values get gradients of their own when the gradient is differentiated."""
    sources = backward(graph, needed, (True,) * len(graph.results)).sources
    graph = replace(graph, kept=tuple(each for each in sources if each not in graph.positions))
    varying = dependent(graph, needed)
    constant = [n for n, value in enumerate(graph.results + graph.kept) if value not in varying]
    return _Forward(graph, {value: graph.positions[value] for value in sources}, constant)


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Runner, Graph, Shapes], *inputs: Tensor) -> Any:
        runner, graph, shapes = call
        graph, saved, constant = _prepared(graph, ctx.needs_input_grad[1:])
        outputs = runner.execute(graph, runner.atoms, runner.pairs, shapes, inputs)
        tensors = (*inputs, *outputs)
        ctx.runner, ctx.graph, ctx.saved = runner, graph, saved
        ctx.shapes = [tensor.shape for tensor in inputs]
        ctx.save_for_backward(*[tensors[position] for position in saved.values()])
        ctx.mark_non_differentiable(*[outputs[number] for number in constant])
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        given = tuple([cotangent is not None for cotangent in cotangents])
        graph, sources, owners = backward(ctx.graph, _wanted(ctx), given)
        grads: list[Tensor | None] = [None] * len(ctx.shapes)
        if owners:
            saved = dict(zip(ctx.saved, ctx.saved_tensors, strict=True))
            inputs = [saved[each] for each in sources] + [c for c in cotangents if c is not None]
            results = ctx.runner(graph, [ctx.shapes[owner] for owner in owners], inputs)
            for owner, result in zip(owners, results, strict=True):
                grads[owner] = result
        return None, *grads


def _wanted(ctx: Any) -> tuple[bool, ...]:
    """Say which gradients this backward pass will use.

    `needs_input_grad` says which any pass might use. By that, the pass for the forces would also
    compute those of all weights, and the pass for the weights those of the geometry. Torch's own
    operators ask the engine, as here. An input that an earlier graph kept is wanted only if it
    depends on an input that is wanted there.
    """
    earlier = {node for node, _ in ctx.next_functions if isinstance(node, type(ctx))}
    idle = {node: _idle_outputs(node.graph, _wanted(node)) for node in earlier}
    inputs = zip(ctx.needs_input_grad[1:], ctx.next_functions, strict=True)
    return tuple(
        needed and _will_run(node) and output not in idle.get(node, ())
        for needed, (node, output) in inputs
    )


@once_per_graph
def _idle_outputs(graph: Graph, wanted: tuple[bool, ...]) -> frozenset[int]:
    """Return the numbers of the kept values whose gradients would reach no wanted input."""
    active = dependent(graph, wanted)
    numbered = enumerate(graph.kept, start=len(graph.results))
    return frozenset(number for number, value in numbered if value not in active)


def _will_run(node: Any) -> bool:
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # It raises this for a leaf whose gradient `autograd.grad` returns.
        return True
