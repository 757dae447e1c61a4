"""This runs a program in plain torch. It is slow, and defines what a kernel must compute."""

import operator
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .expression import FUNCTIONS, Expr, in_order
from .loop import Loop
from .program import Operand, Place, Program

_OPERATIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    **{name: getattr(torch, name) for name in FUNCTIONS},
    "select": lambda test, a, b: torch.where(test > 0, a, b),
}


def run(
    program: Program,
    loop: Loop,
    records: Tensor | None,
    inputs: Sequence[Tensor | None],
    like: Tensor,
) -> list[Tensor]:
    """Return the program's outputs, flat.

    `records` has a row for each pair that counts: its number, i, j, and its first row in a table.
    It is None for a program over atoms.
    """
    items = torch.arange(loop.n_items, device=like.device) if records is None else records[:, 0]

    def locate(tensor: Tensor, operand: Operand, position: int) -> tuple[Tensor, Tensor]:
        """Return one component of a tensor, and the row in it that each item sees."""
        offset, component = divmod(position, operand.width)
        n_channels = 1 if operand.place is Place.PAIR else program.n_channels
        column = tensor.view(-1, operand.width, n_channels)[:, component]
        if operand.place is Place.SHARED:
            return column, torch.zeros_like(items)
        if records is None or operand.place is Place.PAIR:
            return column, items
        if operand.place is Place.ENDS:
            return column, records[:, 1 + offset]
        return column, records[:, 3] + offset

    given = {number: tensor for number, tensor in enumerate(inputs) if tensor is not None}
    values: dict[Expr, Tensor] = {}
    for expr in in_order(term for output in program.outputs for term in output.terms):
        if expr.op == "load":
            number, position = expr.args
            column, rows = locate(given[number], program.inputs[number], position)
            values[expr] = column[rows]
        elif expr.op == "constant":
            values[expr] = like.new_full((), expr.args[0])
        else:
            values[expr] = _OPERATIONS[expr.op](*(values[arg] for arg in expr.args))

    results = []
    for output in program.outputs:
        result = like.new_zeros(loop.size(output.operand, program.n_channels))
        for position, term in enumerate(output.terms):
            column, rows = locate(result, output.operand, position)
            each_channel = values[term].expand(len(items), program.n_channels)
            column.index_add_(0, rows, each_channel.sum_to_size(len(items), column.shape[1]))
        results.append(result if output.base is None else result + given[output.base])
    return results
