"""Batches of any size go into tensors of a fixed size, padded so that no result changes.

Spare atoms are hydrogens without neighbours, in a spare structure. A spare pair joins an atom to an
image of itself far past the cutoff, where the envelope and all its derivatives are zero.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from schnetpack import properties
from schnetpack.atomistic import PairwiseDistances
from schnetpack.model import NeuralNetworkPotential
from schnetpack.nn import CosineCutoff, GaussianRBF, MollifierCutoff
from torch import Tensor, nn

from ..protocols import Replayable, follows

SHIFTS = "_cell_shifts"  # (n_pairs, 3): a pair's offset, in lattice vectors
# This says what each input has one row for.
ROWS = {
    **dict.fromkeys([properties.n_atoms, properties.cell, properties.total_charge], "structures"),
    **dict.fromkeys([properties.Z, properties.R, properties.idx_m], "atoms"),
    **dict.fromkeys([properties.idx_i, properties.idx_j, properties.offsets, SHIFTS], "pairs"),
}
_HEADROOM = 1.1
_FAR = 10  # cutoffs

# These are SchNetPack's and torch's modules that are known to be `Replayable`. `BesselRBF` is not:
# it copies a number from the host in every call.
_STOCK = (
    NeuralNetworkPotential,
    PairwiseDistances,
    nn.Embedding,
    CosineCutoff,
    MollifierCutoff,
    GaussianRBF,
)


def replayable(model: NeuralNetworkPotential) -> bool:
    """Say whether the whole model can run in a CUDA graph, on padded batches."""
    parts = [model, model.representation, *model.input_modules, *model.output_modules]
    return all(map(_is_replayable, [*parts, *model.postprocessors]))


def _is_replayable(module: nn.Module) -> bool:
    if not (follows(module, Replayable) and "replayable_parts" in vars(type(module))):
        return type(module) in _STOCK
    parts = module.replayable_parts
    return parts is not None and all(map(_is_replayable, parts))


class Sizes(NamedTuple):
    """These are the numbers of structures, atoms and pairs that a batch has, or has room for."""

    structures: int
    atoms: int
    pairs: int

    @classmethod
    def of(cls, batch: Mapping[str, Tensor]) -> "Sizes":
        return cls(
            structures=len(batch[properties.n_atoms]),
            atoms=len(batch[properties.Z]),
            pairs=len(batch[properties.idx_i]),
        )

    def fits(self, room: "Sizes") -> bool:
        """Say whether this fits in `room`, with a spare structure for any spare atoms."""
        structures = self.structures + 1 if self.atoms < room.atoms else self.structures
        return (
            structures <= room.structures and self.atoms <= room.atoms and self.pairs <= room.pairs
        )

    def with_room(self, same_atoms: bool = False) -> "Sizes":
        """Return sizes with room for more pairs, and unless `same_atoms`, for more atoms."""
        pairs = math.ceil(_HEADROOM * self.pairs) + 16
        if same_atoms:
            return self._replace(pairs=pairs)
        return Sizes(self.structures + 1, math.ceil(_HEADROOM * self.atoms) + 2, pairs)


class Padded:
    """This holds batches in tensors that keep their size and their address.

    `tensors` has those inputs of `example` that `ROWS` names, with the sizes of `room`.
    """

    def __init__(self, example: Mapping[str, Tensor], room: Sizes, cutoff: float) -> None:
        self.room = room
        self.sizes = Sizes.of(example)
        self._blanks = {
            key: value.new_zeros(getattr(room, ROWS[key]), *value.shape[1:])
            for key, value in example.items()
            if key in ROWS
        }
        blanks = self._blanks
        blanks[properties.n_atoms] += 1
        blanks[properties.Z] += 1
        blanks[properties.idx_m] += room.structures - 1
        # Spare pairs go to all atoms: sums are slow on a GPU where many terms share one place.
        owners = torch.arange(room.pairs, device=blanks[properties.Z].device) % room.atoms
        blanks[properties.idx_i] += owners
        blanks[properties.idx_j] += owners
        blanks[properties.offsets][:, 0] = _FAR * cutoff
        self.tensors = {key: blank.clone() for key, blank in blanks.items()}
        self.load(example)

    def load(self, batch: Mapping[str, Tensor]) -> None:
        """Copy `batch` into `tensors`, and pad the rest."""
        self.sizes = Sizes.of(batch)
        for key, tensor in self.tensors.items():
            n = len(batch[key])
            tensor[:n] = batch[key].detach()
            tensor[n:] = self._blanks[key][n:]

    def trim(self, output: Tensor) -> Tensor:
        """Return an output per structure or per atom, without the spare rows."""
        per_atom = len(output) == self.room.atoms
        return output[: self.sizes.atoms if per_atom else self.sizes.structures]
