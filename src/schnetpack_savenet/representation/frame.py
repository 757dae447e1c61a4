"""The vectors that describe a pair of atoms (Eq. 1)."""

import torch
from schnetpack import properties
from torch import Tensor


def from_local_centroid(n_atoms: int, idx_i: Tensor, r_ij: Tensor, envelope: Tensor) -> Tensor:
    """c_i - m (n_atoms, 3), where m averages atom i and its neighbours, weighted by `envelope`."""
    # Summing along the last axis takes torch's fast path.
    weighted = torch.cat([r_ij.T * envelope, envelope[None]])
    sums = weighted.new_zeros(4, n_atoms).scatter_add(1, idx_i.expand(4, -1), weighted)
    return (-sums[:3] / (1 + sums[3])).T.contiguous()


def from_structure_centroid(inputs: dict[str, Tensor]) -> Tensor:
    """c_i - m (n_atoms, 3), where m is the centroid of the atom's whole structure."""
    if properties.pbc in inputs and inputs[properties.pbc].any():
        raise ValueError(
            "frame='centroid' needs the centroid of the whole structure, and a periodic one has "
            "none; train with frame='local'"
        )
    positions, idx_m = inputs[properties.R], inputs[properties.idx_m]
    counts = inputs[properties.n_atoms]
    centroids = positions.new_zeros(len(counts), 3).index_add(0, idx_m, positions) / counts[:, None]
    return positions - centroids[idx_m]


def edge_frame(r_ij: Tensor, distances: Tensor, lever: Tensor, chiral: bool) -> Tensor:
    """(n_pairs, 3, n_frame): the vectors d and o, and with `chiral` also the axial vector t.

    Args:
        r_ij: (n_pairs, 3) c_j - c_i.
        distances: (n_pairs,) its length.
        lever: (n_pairs, 3) c_i - m.
        chiral: whether to include t, which tells mirror images apart.
    """
    d = -r_ij / distances[:, None]
    t = torch.linalg.cross(lever, r_ij)  # (c_i - m) x (c_j - m)
    o = torch.linalg.cross(d, t)
    return torch.stack([d, t, o] if chiral else [d, o], dim=2)
