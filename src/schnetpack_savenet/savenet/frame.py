"""Eq. 1 describes each pair of atoms by three vectors, which are built around a centroid."""

import torch
from schnetpack import properties
from torch import Tensor

from ..compiler import Pairs


def pair_frame(pairs: Pairs, from_centroid: Tensor, chiral: bool) -> list[Tensor]:
    """Return the vectors of Eq. 1, each of shape (n_pairs, 3).

    Args:
        pairs: their vectors are c_j - c_i.
        from_centroid: (n_atoms, 3) each atom's position relative to the centroid.
        chiral: whether to return the axial vector t, which tells mirror images apart.
    """
    d = -pairs.vectors / pairs.distances[:, None]
    # This equals (c_i - centroid) x (c_j - centroid), since c_i - centroid is parallel to itself.
    t = torch.linalg.cross(pairs.at_receiver(from_centroid), pairs.vectors)
    o = torch.linalg.cross(d, t)
    return [d, t, o] if chiral else [d, o]


def from_local_centroid(pairs: Pairs, envelope: Tensor) -> Tensor:
    """Return each atom's position relative to the centroid of itself and its neighbours.

    The atom has the weight 1, and a neighbour that of `envelope`, which is (n_pairs, 1).
    """
    return -pairs.sum(envelope * pairs.vectors) / (1 + pairs.sum(envelope))


def from_structure_centroid(inputs: dict[str, Tensor]) -> Tensor:
    """Return each atom's position relative to the centroid of its structure, as in the paper."""
    if properties.pbc in inputs and inputs[properties.pbc].any():
        raise ValueError(
            "frame='centroid' needs the centroid of the whole structure, and a periodic one has "
            "none; train with frame='local'"
        )
    positions, structure = inputs[properties.R], inputs[properties.idx_m]
    counts = inputs[properties.n_atoms]
    sums = positions.new_zeros(len(counts), 3).index_add(0, structure, positions)
    return positions - (sums / counts[:, None])[structure]
