"""This runs programs over the atoms or the pairs of a batch that is on a GPU."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .. import reference
from ..loop import Loop
from ..program import Place, Program
from . import codegen, launch
from .codegen import Kernel

# A table's gradient is split until an instance has about this many pairs, or there are enough
# instances to fill the largest GPUs.
_PAIRS_PER_PART = 64
_MAX_INSTANCES = 2048


@cache
def _kernel(generate: Callable[[Program, int], Kernel], program: Program, bits: int) -> Kernel:
    return generate(program, bits)


@dataclass
class _Call:
    """This is one run of a program. Its tensors are called `in0`, `in1`, ... and `out0`, ..."""

    program: Program
    loop: Loop
    like: Tensor
    arguments: dict[str, Any]

    def kernel(self, generate: Callable[[Program, int], Kernel]) -> Kernel:
        return _kernel(generate, self.program, 8 * self.like.element_size())

    def writes(self, *places: Place) -> bool:
        return any(output.operand.place in places for output in self.program.outputs)

    def launch(self, kernel: Kernel, grid: tuple[int, ...], copies: dict[Place, int]) -> None:
        """Make the outputs in the places of `copies`, and fill them."""
        made = {}
        for number, output in enumerate(self.program.outputs):
            place = output.operand.place
            if place is Place.PAIR and output.base is not None:  # A skipped pair keeps its base.
                self.arguments[f"out{number}"] = self.arguments[f"in{output.base}"]
            elif place in copies:
                partly = place in (Place.PAIR, Place.TABLE)
                new = self.like.new_zeros if partly else self.like.new_empty
                size = self.loop.size(output.operand, self.program.n_channels)
                made[f"out{number}"] = new(copies[place], size)
        launch.launch(kernel, grid, self.arguments | made, self.like.device)
        self.arguments |= {
            name: each.sum(0) if len(each) != 1 else each[0] for name, each in made.items()
        }


class GpuLoop(Loop):
    """A loop on a GPU runs a program by Triton's kernels or, to check them, in plain torch."""

    def run(self, program: Program, inputs: Sequence[Tensor | None], like: Tensor) -> list[Tensor]:
        arguments = {f"in{n}": tensor for n, tensor in enumerate(inputs) if tensor is not None}
        self._compute(_Call(program, self, like, arguments))
        return [arguments[f"out{number}"] for number in range(len(program.outputs))]

    def run_in_torch(
        self, program: Program, inputs: Sequence[Tensor | None], like: Tensor
    ) -> list[Tensor]:
        return reference.run(program, self, self._counted_records(), inputs, like)

    @abstractmethod
    def _compute(self, call: _Call) -> None:
        """Launch the kernels, which leave the outputs in the call's arguments."""

    def _counted_records(self) -> Tensor | None:
        return None


class AtomLoop(GpuLoop):
    def _compute(self, call: _Call) -> None:
        kernel = call.kernel(codegen.atom_kernel)
        n_instances = -(-self.n_items // kernel.n_lanes)
        call.arguments["n_items"] = self.n_items
        call.launch(kernel, (n_instances,), {Place.ATOM: 1, Place.SHARED: n_instances})


@dataclass
class PairLoop(GpuLoop):
    records: Tensor  # (n_items, 4): the pair's number, i, j, and its first table row
    skipped: Tensor  # (n_items,) which pairs add nothing to any output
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

    def _counted_records(self) -> Tensor:
        return self.records[~self.skipped]

    def _sorted(self, name: str, column: int, n_segments: int) -> dict[str, Tensor]:
        """Return the records in the order of one column, and where each of its values starts."""
        if name not in self._orders:
            keys = self.records[:, column].int().masked_fill(self.skipped, n_segments)
            keys, order = keys.sort(stable=True)
            values = torch.arange(n_segments + 1, dtype=keys.dtype, device=keys.device)
            self._orders[name] = self.records.index_select(0, order)
            self._orders[f"{name}_starts"] = torch.searchsorted(keys, values)
        return self._orders
