"""Batches of any size in tensors of a fixed size, padded so that no result changes.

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
from schnetpack.nn import CosineCutoff, MollifierCutoff
from torch import Tensor, nn

from ..protocols import Replayable, follows

SHIFTS = "_cell_shifts"  # (n_pairs, 3): a pair's offset, in lattice vectors
# What each input has one row for.
ROWS = {
    **dict.fromkeys([properties.n_atoms, properties.cell, properties.total_charge], "structures"),
    **dict.fromkeys([properties.Z, properties.R, properties.idx_m], "atoms"),
    **dict.fromkeys([properties.idx_i, properties.idx_j, properties.offsets, SHIFTS], "pairs"),
}
_HEADROOM = 1.1
_FAR = 10  # cutoffs

# These are SchNetPack's and torch's modules that are known to be `Replayable`.
_STOCK = (NeuralNetworkPotential, PairwiseDistances, nn.Embedding, CosineCutoff, MollifierCutoff)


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
    structures: int
    atoms: int
    pairs: int

    @classmethod
    def of(cls, batch: Mapping[str, Tensor]) -> "Sizes":
        return cls(*(len(batch[k]) for k in (properties.n_atoms, properties.Z, properties.idx_i)))

    def fits(self, room: "Sizes") -> bool:
        """With a structure to spare, wherever there are atoms to spare."""
        spare = int(self.atoms < room.atoms)
        return all(a <= b for a, b in zip((self[0] + spare, *self[1:]), room, strict=True))

    def with_room(self, same_atoms: bool = False) -> "Sizes":
        """For more pairs, and unless `same_atoms`, for more atoms."""
        pairs = math.ceil(_HEADROOM * self.pairs) + 16
        if same_atoms:
            return self._replace(pairs=pairs)
        return Sizes(self.structures + 1, math.ceil(_HEADROOM * self.atoms) + 2, pairs)


class Padded:
    """`tensors` has those inputs of `example` that `ROWS` names, with the sizes of `room`."""

    def __init__(self, example: Mapping[str, Tensor], room: Sizes, cutoff: float) -> None:
        self.room, self.sizes = room, Sizes.of(example)
        self._blanks = {
            key: value.new_zeros(getattr(room, ROWS[key]), *value.shape[1:])
            for key, value in example.items()
            if key in ROWS
        }
        blanks = self._blanks
        blanks[properties.n_atoms] += 1
        blanks[properties.Z] += 1
        blanks[properties.idx_m] += room.structures - 1
        # Spread over all atoms: sums are slow on a GPU where many terms share one place.
        owners = torch.arange(room.pairs, device=blanks[properties.Z].device) % room.atoms
        blanks[properties.idx_i] += owners
        blanks[properties.idx_j] += owners
        blanks[properties.offsets][:, 0] = _FAR * cutoff
        self.tensors = {key: blank.clone() for key, blank in blanks.items()}
        self.load(example)

    def load(self, batch: Mapping[str, Tensor]) -> None:
        self.sizes = Sizes.of(batch)
        for key, tensor in self.tensors.items():
            n = len(batch[key])
            tensor[:n], tensor[n:] = batch[key].detach(), self._blanks[key][n:]

    def trim(self, output: Tensor) -> Tensor:
        """An output per structure or per atom, without the spare rows."""
        per_atom = len(output) == self.room.atoms
        return output[: self.sizes.atoms if per_atom else self.sizes.structures]
