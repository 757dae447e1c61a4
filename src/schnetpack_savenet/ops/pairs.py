"""Neighbour lists in which every pair is followed, half a list later, by its reverse."""

import numpy as np
import torch
from torch import Tensor

# No lattice vector of a real cell is perpendicular to this.
_SKEW = np.array([0.5772156649, 0.3183098862, 0.7514137082])


def mirrored(idx_i: Tensor, idx_j: Tensor, r_ij: Tensor) -> Tensor | None:
    """The numbers of the pairs that make the first half, or None if some pair lacks its reverse.

    SchNetPack's lists hold both directions. They share their filters, which halves that work.
    """
    i, j = idx_i.numpy(), idx_j.numpy()
    forward = i < j
    if len(own_images := np.flatnonzero(i == j)):
        forward[own_images] = r_ij.detach().numpy()[own_images] @ _SKEW > 0

    # Both halves must hold the same pairs of atoms: compare sums of 64-bit hashes.
    hashes = (np.minimum(i, j) << 32 | np.maximum(i, j)).view(np.uint64) + 0x9E3779B97F4A7C15
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        hashes = (hashes ^ hashes >> 31) * multiplier
    if np.where(forward, hashes, -hashes).sum():
        return None

    return torch.from_numpy(np.flatnonzero(forward))


def both_ways(values: Tensor, half: Tensor, odd: bool) -> Tensor:
    """`values` in that order. `odd` ones change their sign with the direction."""
    first = values.index_select(0, half)
    return torch.cat([first, -first if odd else first])
