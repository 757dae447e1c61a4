"""What a CCN knows of an atom and a member of its field."""

import numpy as np
import torch
from ase.data import covalent_radii
from torch import Tensor, nn
from torch.nn import functional

from ..compiler.sparse import summed
from ..io.limits import N_ELEMENTS
from .batch import Level

# The centres of Gaussians: of a distance in Å, and of its ratio to the sum of the covalent radii.
# The latter are close, since the strength of a bond shows in thousandths of its length.
_COARSE = np.linspace(1.0, 7.0, 24)
_FINE = np.linspace(0.76, 1.12, 14)


class PairFeatures(nn.Module):
    """A layer on the two elements, the number of bonds between them, and perhaps their distance."""

    def __init__(self, n_channels: int, n_levels: int, geometry: bool) -> None:
        super().__init__()
        n_inputs = len(_COARSE) + len(_FINE) + 2
        self.distance = nn.Linear(n_inputs, n_channels, bias=False) if geometry else None
        self.embedding = nn.Embedding(2 * N_ELEMENTS + n_levels + 1, n_channels)
        for weight in self.parameters():
            nn.init.normal_(weight, std=0.5)

    def forward(self, level: Level, numbers: np.ndarray, positions: np.ndarray) -> Tensor:
        """(n_rows, C). Nothing is differentiated by the positions."""
        owner, table = level.rows[0], self.embedding.weight
        rows = np.tile(np.arange(len(owner)), 3)
        kinds = numbers[owner], N_ELEMENTS + numbers[level.members], 2 * N_ELEMENTS + level.hops
        features = summed(rows, np.concatenate(kinds), level.ones(len(rows)), len(owner), table)
        if self.distance is not None:
            features = features + self.distance(_expanded(level, numbers, positions, table))
        return functional.silu(features)


def _expanded(level: Level, numbers: np.ndarray, positions: np.ndarray, like: Tensor) -> Tensor:
    owner, member, hops = level.rows[0], level.members, level.hops
    vectors = positions.take(member, axis=0) - positions.take(owner, axis=0)
    distances = np.sqrt(np.einsum("pk,pk->p", vectors, vectors))
    ratio = distances / (covalent_radii[numbers[owner]] + covalent_radii[numbers[member]])
    stretch = np.where(hops == 1, 20 * (ratio - 1), 0)
    coulomb = (hops > 0) / np.maximum(distances, 0.5)
    columns = torch.from_numpy(np.stack([distances, ratio, stretch, coulomb], axis=1)).to(like)
    parts = _gaussians(columns[:, :1], _COARSE), _gaussians(columns[:, 1:2], _FINE)
    return torch.cat([*parts, columns[:, 2:]], dim=1)


def _gaussians(values: Tensor, centres: np.ndarray) -> Tensor:
    steps = (values - values.new_tensor(centres)).mul_(1 / (centres[1] - centres[0]))
    return steps.square_().clamp_(max=60).mul_(-0.5).exp_()  # stops short of subnormal numbers
