"""These pool over pairs and over the atoms of a structure. None makes the host wait for a GPU."""

from functools import cache

import torch
from ase.data import atomic_masses
from schnetpack import properties
from torch import Tensor

from ..compiler import Pairs


def pairs_of(inputs: dict[str, Tensor], cutoff: float) -> Pairs:
    """Return the pairs of a batch that has their vectors."""
    i, j = inputs[properties.idx_i], inputs[properties.idx_j]
    return Pairs(len(inputs[properties.Z]), i, j, inputs[properties.Rij], cutoff)


def sum_per_structure(inputs: dict[str, Tensor], values: Tensor) -> Tensor:
    """Return the sums, (n_atoms, ...) -> (n_structures, ...)."""
    sums = values.new_zeros(len(inputs[properties.n_atoms]), *values.shape[1:])
    return sums.index_add(0, inputs[properties.idx_m], values)


def max_per_structure(inputs: dict[str, Tensor], values: Tensor) -> Tensor:
    """Return the maxima, (n_atoms, C) -> (n_structures, C)."""
    maxima = values.new_zeros(len(inputs[properties.n_atoms]), values.shape[1])
    structure = inputs[properties.idx_m][:, None].expand_as(values)
    return maxima.scatter_reduce(0, structure, values, "amax", include_self=False)


@cache
def _masses(device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.tensor(atomic_masses, device=device, dtype=dtype)


def from_center_of_mass(inputs: dict[str, Tensor]) -> Tensor:
    """Return the positions (n_atoms, 3) relative to their structure's centre of mass."""
    positions = inputs[properties.R]
    masses = _masses(positions.device, positions.dtype)[inputs[properties.Z], None]
    centers = sum_per_structure(inputs, masses * positions) / sum_per_structure(inputs, masses)
    return positions - centers[inputs[properties.idx_m]]
