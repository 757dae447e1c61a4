"""A back end provides loops: the atoms or the pairs of one batch, and a way to run programs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from .program import Operand, Place, Program

type Shapes = Sequence[Sequence[int]]


@dataclass
class Loop(ABC):
    """Its items are all atoms, or all pairs."""

    n_items: int
    n_atoms: int
    n_rows: int  # of a table

    @abstractmethod
    def run(self, program: Program, inputs: Sequence[Tensor | None], like: Tensor) -> list[Tensor]:
        """Return the program's outputs, flat, with the type and the device of `like`.

        The inputs must be contiguous, and of the sizes that `size` gives. Those that the program
        does not use may be None. The base of an output on pairs may be overwritten.
        """

    def size(self, operand: Operand, n_channels: int) -> int:
        """Return the number of values in a tensor that `operand` describes."""
        if operand.place is Place.PAIR:
            return self.n_items * operand.width
        rows = {Place.SHARED: 1, Place.TABLE: self.n_rows}.get(operand.place, self.n_atoms)
        return rows * operand.width * n_channels


class Sizes(Loop):
    """This stands in for a loop in a graph that has only matrix products."""

    def run(self, program: Program, inputs: Sequence[Tensor | None], like: Tensor) -> list[Tensor]:
        raise TypeError("a program needs the atoms or the pairs of a batch")


def extents_of(atoms: Loop, pairs: Loop) -> list[int]:
    """Return the value of each `Extent` in the batch of these loops."""
    return [1, atoms.n_atoms, pairs.n_items, pairs.n_rows]


def require_fit(tensors: Sequence[Tensor], sizes: Sequence[int], like: Tensor) -> None:
    """Refuse tensors that are not as expected, since kernels work on bare addresses."""
    dtype, device = like.dtype, like.device
    for tensor, size in zip(tensors, sizes, strict=True):
        if tensor.numel() != size or tensor.dtype is not dtype or tensor.device != device:
            raise ValueError(
                f"a compiled function got {tuple(tensor.shape)} of {tensor.dtype} on "
                f"{tensor.device}, expected {size} values of {dtype} on {device}"
            )
