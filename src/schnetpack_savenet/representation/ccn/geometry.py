"""What a CCN with geometry knows of an atom and a member of its field."""

import numpy as np
import torch
from ase.data import covalent_radii
from torch import Tensor, nn
from torch.nn import functional

from ...data.statistics import N_ELEMENTS
from ...ops.sparse import Block, Sparse
from .batch import Level

# The centres of Gaussians: of a distance in Å, and of its ratio to the sum of the covalent radii.
# The latter are close, since the strength of a bond shows in thousandths of its length.
_COARSE = np.linspace(1.0, 7.0, 24)
_FINE = np.linspace(0.76, 1.12, 14)


class PairFeatures(nn.Module):
    """A layer on the two elements, the number of bonds between them, and their distance."""

    def __init__(self, n_channels: int, n_levels: int) -> None:
        super().__init__()
        self.distance = nn.Linear(len(_COARSE) + len(_FINE) + 2, n_channels, bias=False)
        self.embedding = nn.Embedding(2 * N_ELEMENTS + n_levels + 1, n_channels)
        for weight in (self.embedding.weight, self.distance.weight):
            nn.init.normal_(weight, std=0.5)

    def forward(self, level: Level, numbers: np.ndarray, positions: np.ndarray) -> Tensor:
        """(n_rows, C). Nothing is differentiated by the positions."""
        owner, member, hops = level.rows[0], level.members, level.hops
        vectors = positions.take(member, axis=0) - positions.take(owner, axis=0)
        distances = np.sqrt(np.einsum("pk,pk->p", vectors, vectors))
        first, second = numbers[owner], numbers[member]
        ratio = distances / (covalent_radii[first] + covalent_radii[second])
        stretch = np.where(hops == 1, 20 * (ratio - 1), 0)
        coulomb = (hops > 0) / np.maximum(distances, 0.5)

        table = self.embedding.weight
        columns = torch.from_numpy(np.stack([distances, ratio, stretch, coulomb], axis=1)).to(table)
        parts = _gaussians(columns[:, :1], _COARSE), _gaussians(columns[:, 1:2], _FINE)
        rows, ones = np.arange(len(owner)), level.ones(len(owner))
        kinds = first, N_ELEMENTS + second, 2 * N_ELEMENTS + hops
        lookup = Sparse([Block(rows, k, ones) for k in kinds], (len(rows), 1), (len(table), 1))
        features = self.distance(torch.cat([*parts, columns[:, 2:]], dim=1))
        return functional.silu(features + (lookup @ table[:, None]).squeeze(1))


def _gaussians(values: Tensor, centres: np.ndarray) -> Tensor:
    steps = (values - values.new_tensor(centres)).mul_(1 / (centres[1] - centres[0]))
    return steps.square_().clamp_(max=60).mul_(-0.5).exp_()  # stops short of subnormal numbers
