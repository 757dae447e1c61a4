"""Running programs over the atoms or the pairs of a batch that is on a GPU."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ..loop import Loop, Shapes, unfit
from ..program import Place, Program
from . import codegen, launch
from .codegen import Kernel

_BITS = {torch.float32: 32, torch.float64: 64}
# A table's gradient is split until an instance has about this many pairs, or there are enough
# instances to fill the largest GPUs.
_PAIRS_PER_PART = 64
_MAX_INSTANCES = 2048


@cache
def _kernel(
    generate: Callable[[Program, int, int], Kernel], program: Program, bits: int, n_channels: int
) -> Kernel:
    return generate(program, bits, n_channels)


@dataclass
class _Call:
    """One run of a program. Kernels take its tensors as `in0`, `in1`, ... and `out0`, ..."""

    program: Program  # without the outputs that no kernel writes
    loop: Loop
    like: Tensor
    arguments: dict[str, Any]

    def kernel(self, generate: Callable[[Program, int, int], Kernel]) -> Kernel:
        return _kernel(generate, self.program, _BITS[self.like.dtype], self.loop.n_channels)

    def writes(self, *places: Place) -> bool:
        return any(output.operand.place in places for output in self.program.outputs)

    def launch(self, kernel: Kernel, grid: tuple[int, ...], copies: dict[Place, int]) -> None:
        """Make the outputs in the places of `copies`, and fill them."""
        made = {}
        for number, output in enumerate(self.program.outputs):
            if (place := output.operand.place) in copies:
                partly = place in (Place.PAIR, Place.TABLE)
                new = self.like.new_zeros if partly else self.like.new_empty
                made[f"out{number}"] = new(copies[place], self.loop.size(output.operand))
        launch.launch(kernel, grid, self.arguments | made, self.like.device)
        self.arguments |= {
            name: each.sum(0) if len(each) != 1 else each for name, each in made.items()
        }


class _GpuLoop(Loop):
    @abstractmethod
    def _compute(self, call: _Call) -> None: ...

    def run(
        self, program: Program, shapes: Shapes, inputs: Sequence[Tensor | None]
    ) -> tuple[Tensor, ...]:
        like = next(tensor for tensor in inputs if tensor is not None)
        arguments = {}
        for number, (tensor, operand) in enumerate(zip(inputs, program.inputs, strict=True)):
            if tensor is not None:
                size = self.size(operand)
                if (tensor.numel(), tensor.dtype, tensor.device) != (size, like.dtype, like.device):
                    raise unfit(tensor, size, like)
                arguments[f"in{number}"] = tensor.detach().contiguous()
        self._compute(_Call(program.computed, self, like, arguments))

        results, written = [], 0
        for output, shape in zip(program.outputs, shapes, strict=True):
            if not output.is_trivial:
                result, written = arguments[f"out{written}"], written + 1
            elif output.base is not None:
                result = arguments[f"in{output.base}"]
            else:
                result = like.new_zeros(shape)
            results.append(result.view(tuple(shape)).detach())  # autograd must not see a view
        return tuple(results)


class Atoms(_GpuLoop):
    def _compute(self, call: _Call) -> None:
        if call.program.outputs:
            kernel = call.kernel(codegen.atom_kernel)
            n_instances = -(-self.n_items // kernel.n_lanes)
            call.arguments["n_items"] = self.n_items
            call.launch(kernel, (n_instances,), {Place.ATOM: 1, Place.SHARED: n_instances})


@dataclass
class Pairs(_GpuLoop):
    records: Tensor  # (n_items, 4): the pair's number, i, j, and its first table row
    skipped: Tensor  # (n_items,)
    n_first_rows: int
    _orders: dict[str, Tensor] = field(default_factory=dict)

    def _compute(self, call: _Call) -> None:
        if call.writes(Place.ENDS, Place.PAIR, Place.SHARED):
            for end in codegen.ends_of(call.program):
                call.arguments |= self._sorted(f"by_{'ij'[end]}", 1 + end, self.n_atoms)
            copies = {Place.ENDS: 1, Place.PAIR: 1, Place.SHARED: self.n_atoms}
            call.launch(call.kernel(codegen.pair_kernel), (self.n_atoms,), copies)
        if call.writes(Place.TABLE):
            kernel, n_segments = call.kernel(codegen.table_kernel), self.n_first_rows
            wanted = min(self.n_items // _PAIRS_PER_PART, _MAX_INSTANCES // kernel.n_blocks)
            n_parts, span = max(1, wanted // n_segments), self.n_rows - n_segments + 1
            call.arguments |= self._sorted("by_row", 3, n_segments) | {"n_rows": self.n_rows}
            copies = {Place.TABLE: n_parts * min(span, n_segments)}
            call.launch(kernel, (n_segments, kernel.n_blocks, n_parts), copies)

    def _sorted(self, name: str, column: int, n_segments: int) -> dict[str, Tensor]:
        """The records in the order of one column, and where each of its values starts."""
        if name not in self._orders:
            keys = self.records[:, column].int().masked_fill(self.skipped, n_segments)
            keys, order = keys.sort(stable=True)
            values = torch.arange(n_segments + 1, dtype=keys.dtype, device=keys.device)
            self._orders[name] = self.records.index_select(0, order)
            self._orders[f"{name}_starts"] = torch.searchsorted(keys, values)
        return self._orders


def over_atoms(n_atoms: int, n_channels: int) -> Loop:
    return Atoms(n_atoms, n_atoms, n_channels, 0)


def over_pairs(
    n_atoms: int,
    n_channels: int,
    idx_i: Tensor,
    idx_j: Tensor,
    rows: Tensor,
    table: tuple[int, int],
    skipped: Tensor,
) -> Loop:
    """The arguments are those of the CPU's `over_pairs`."""
    numbers = torch.arange(len(rows), device=rows.device)
    records = torch.stack([numbers, idx_i, idx_j, rows], dim=1)
    ends = records[:, 1:3]
    torch._assert_async(((ends >= 0) & (ends < n_atoms)).all(), "idx_i or idx_j is out of range")
    return Pairs(
        len(rows), n_atoms, n_channels, table[0], records, skipped, table[0] - table[1] + 1
    )
