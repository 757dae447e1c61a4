"""These features are what a CCN knows of an atom and a member of its field."""

import numpy as np
import torch
from ase.data import covalent_radii
from torch import Tensor, nn
from torch.nn import functional

from ..compiler.sparse import summed
from ..io.limits import N_ELEMENTS
from .batch import Level

# Gaussians with these centres expand a distance in Å, and its ratio to the sum of covalent radii.
# The latter are close, since the strength of a bond shows in thousandths of its length.
_COARSE = np.linspace(1.0, 7.0, 24)
_FINE = np.linspace(0.76, 1.12, 14)


class PairFeatures(nn.Module):
    """This layer sees two elements, how many bonds apart they are, and perhaps their distance."""

    def __init__(self, n_channels: int, n_levels: int, geometry: bool) -> None:
        super().__init__()
        n_inputs = len(_COARSE) + len(_FINE) + 2
        self.distance = nn.Linear(n_inputs, n_channels, bias=False) if geometry else None
        self.embedding = nn.Embedding(2 * N_ELEMENTS + n_levels + 1, n_channels)
        for weight in self.parameters():
            nn.init.normal_(weight, std=0.5)

    def forward(self, level: Level, numbers: np.ndarray, positions: np.ndarray) -> Tensor:
        """Return the pairs' features, (n_rows, C). Nothing is differentiated by the positions."""
        owner = level.rows[0]
        table = self.embedding.weight
        rows = np.tile(np.arange(len(owner)), 3)
        kinds = numbers[owner], N_ELEMENTS + numbers[level.members], 2 * N_ELEMENTS + level.hops
        features = summed(rows, np.concatenate(kinds), level.ones(len(rows)), len(owner), table)
        if self.distance is not None:
            features = features + self.distance(_expanded(level, numbers, positions, table))
        return functional.silu(features)


def _expanded(level: Level, numbers: np.ndarray, positions: np.ndarray, like: Tensor) -> Tensor:
    """Return the distances in two sets of Gaussians, with a bond stretch and a Coulomb term."""
    owner, member, hops = level.rows[0], level.members, level.hops
    vectors = positions.take(member, axis=0) - positions.take(owner, axis=0)
    distances = np.sqrt(np.einsum("pk,pk->p", vectors, vectors))
    ratio = distances / (covalent_radii[numbers[owner]] + covalent_radii[numbers[member]])
    stretch = np.where(hops == 1, 20 * (ratio - 1), 0)
    coulomb = np.where(hops > 0, 1 / np.maximum(distances, 0.5), 0)
    columns = torch.from_numpy(np.stack([distances, ratio, stretch, coulomb], axis=1)).to(like)
    coarse = _gaussians(columns[:, :1], _COARSE)
    fine = _gaussians(columns[:, 1:2], _FINE)
    return torch.cat([coarse, fine, columns[:, 2:]], dim=1)


def _gaussians(values: Tensor, centres: np.ndarray) -> Tensor:
    steps = (values - values.new_tensor(centres)).mul_(1 / (centres[1] - centres[0]))
    return steps.square_().clamp_(max=60).mul_(-0.5).exp_()  # stops short of subnormal numbers
