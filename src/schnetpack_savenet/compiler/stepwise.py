"""This runs a graph step by step from Python, on any device and in any precision."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from .graph import Graph, Product, Size, Step, Value, once_per_graph
from .loop import Loop, Shapes, extents_of, require_fit
from .precision import full_precision
from .program import Place, Program, with_bases


class _Addend(NamedTuple):
    tensor: Tensor
    is_spare: bool  # whether nothing else reads it, in this step or later

    def to_overwrite(self) -> Tensor:
        return self.tensor if self.is_spare else self.tensor.clone()


def execute(
    graph: Graph, atoms: Loop, pairs: Loop, shapes: Shapes, inputs: Sequence[Tensor]
) -> list[Tensor]:
    """Return the graph's results in `shapes`, and then its kept values, flat."""
    extents, like = extents_of(atoms, pairs), inputs[0]

    def count(size: Size) -> int:
        return extents[size.extent] * size.factor

    require_fit(inputs, [count(value.size) for value in graph.inputs], like)
    flat = (each.detach().contiguous().view(-1) for each in inputs)
    tensors = dict(zip(graph.inputs, flat, strict=True))
    with full_precision(like):  # Each product states its own.
        for step, spent in zip(graph.steps, _spent_values(graph), strict=True):
            operands = [tensors[value] if value else None for value in step.inputs]
            addends = [
                [_Addend(tensors[x], x in spent and _is_read_once(x, step)) for x in out.addends]
                for out in step.outputs
            ]
            if isinstance(step.operator, Program):
                loop = atoms if step.operator.over_atoms else pairs
                outputs = _run(step.operator, loop, operands, addends, like)
            elif isinstance(step.operator, Product):
                sizes = {axis: count(size) for axis, size in step.operator.sizes.items()}
                left, right = (tensors[value] for value in step.inputs if value)
                outputs = [_multiply(step.operator, sizes, left, right, addends[0])]
            elif len(addends[0]) > 1:
                outputs = [addends[0].pop().tensor + addends[0].pop().tensor]
            else:
                outputs = [addends[0].pop().to_overwrite()]
            for value, output, others in zip(step.outputs, outputs, addends, strict=True):
                for addend in others:
                    output.add_(addend.tensor)
                tensors[value] = output
            for value in spent:
                del tensors[value]

    results = [tensors[value].view(*s) for value, s in zip(graph.results, shapes, strict=True)]
    # Autograd must not take an output for a view.
    return [each.detach() for each in (*results, *(tensors[value] for value in graph.kept))]


@once_per_graph
def _spent_values(graph: Graph) -> list[list[Value]]:
    """Return for each step the values whose memory can be given up after it."""
    by_step = defaultdict(list)
    for value, step in graph.last_uses.items():
        if value not in graph.positions:
            by_step[id(step)].append(value)
    return [by_step[id(step)] for step in graph.steps]


def _is_read_once(value: Value, step: Step) -> bool:
    addends = [each for out in step.outputs for each in out.addends]
    return [*step.inputs, *addends].count(value) == 1


def _run(
    program: Program,
    loop: Loop,
    operands: list[Tensor | None],
    addends: list[list[_Addend]],
    like: Tensor,
) -> list[Tensor]:
    """Run a program. The addends that its kernel can add are removed from their lists."""
    has_base, bases = [], []
    for output, own in zip(program.outputs, addends, strict=True):
        place = output.operand.place
        has_base.append(bool(own) and place in (Place.ATOM, Place.ENDS, Place.PAIR))
        if has_base[-1]:
            base = own.pop()
            bases.append(base.to_overwrite() if place is Place.PAIR else base.tensor)
    return loop.run(with_bases(program, tuple(has_base)), [*operands, *bases], like)


def _multiply(
    product: Product, sizes: dict[str, int], left: Tensor, right: Tensor, addends: list[_Addend]
) -> Tensor:
    """Return the product, flat. An addend that it has taken in is removed from the list."""
    factors = []
    for axis in product.out:
        axes, matrix = (product.left, left) if axis in product.left else (product.right, right)
        matrix = matrix.view(sizes[axes[0]], sizes[axes[1]])
        factors.append(matrix if axes[0] == axis else matrix.T)
    a, b = factors[0], factors[1].T
    if product.precision is not None:
        return (a.to(product.precision) @ b.to(product.precision)).to(left.dtype).view(-1)
    if addends:
        return addends.pop().to_overwrite().view(len(a), b.shape[1]).addmm_(a, b).view(-1)
    return (a @ b).view(-1)
