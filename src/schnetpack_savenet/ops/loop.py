"""What a back end provides: the items of one batch, and a way to run programs over them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from .program import Operand, Place, Program

type Shapes = Sequence[Sequence[int]]


@dataclass
class Loop(ABC):
    n_items: int  # atoms or pairs
    n_atoms: int
    n_channels: int
    n_rows: int  # of a table

    @abstractmethod
    def run(
        self, program: Program, shapes: Shapes, inputs: Sequence[Tensor | None]
    ) -> tuple[Tensor, ...]:
        """The outputs, in `shapes`. A shape only has to hold what its `Place` describes."""

    def size(self, operand: Operand) -> int:
        """How many values a tensor in that place has."""
        if operand.place is Place.PAIR:
            return self.n_items * operand.width
        rows = {Place.SHARED: 1, Place.TABLE: self.n_rows}.get(operand.place, self.n_atoms)
        return rows * operand.width * self.n_channels


def unfit(tensor: Tensor, size: int, like: Tensor) -> ValueError:
    """Kernels work on bare addresses, so nothing may be other than they expect."""
    return ValueError(
        f"a fused operator got {tuple(tensor.shape)} of {tensor.dtype} on {tensor.device}, "
        f"expected {size} values of {like.dtype} on {like.device}"
    )
