"""An atom's starting scalars can get the power spectrum of its neighbours, which the paper lacks.

A cubic neighbourhood has no moment of degree 1 or 2, so vectors and `MomentLayer` are blind to much
of a crystal's bonding. A few channels of higher degrees, computed once, make up for that.
"""

import torch
from torch import Tensor, nn

from ..compiler import full_precision
from .harmonics import harmonics
from .layer import Geometry, norm

N_CHANNELS = 8  # for each degree


class PowerSpectrum(nn.Module):
    """For each degree l, this takes the norms of A_i = sum_j phi(s_j) eta(r_ij) Y_l(d_ij).

    Args:
        n_channels: C, the number of an atom's scalars.
        n_rbf: the size of the radial basis.
        degrees: the values of l.
        epsilon: what goes under the root of each norm.
    """

    def __init__(self, n_channels: int, n_rbf: int, degrees: range, epsilon: float) -> None:
        super().__init__()
        self.degrees, self.epsilon = degrees, epsilon
        width = N_CHANNELS * len(degrees)
        self.message = nn.Linear(n_channels, width)
        self.filter = nn.Linear(n_rbf, width, bias=False)
        self.mixes = nn.ModuleList(nn.Linear(N_CHANNELS, N_CHANNELS, bias=False) for _ in degrees)
        self.out = nn.Linear(width, n_channels, bias=False)

    def forward(self, s: Tensor, geometry: Geometry) -> Tensor:
        """Return the scalars (n_atoms, C) with a linear map of those norms added."""
        pairs = geometry.pairs
        with full_precision(s):
            eta = self.filter(geometry.basis)
        weights = (pairs.at_sender(self.message(s)) * eta).chunk(len(self.degrees), dim=1)
        direction = pairs.vectors / pairs.distances[:, None]
        moments = [
            pairs.sum(harmonics(direction, degree)[:, :, None] * weight[:, None])
            for degree, weight in zip(self.degrees, weights, strict=True)
        ]
        norms = [norm(mix(a), self.epsilon) for mix, a in zip(self.mixes, moments, strict=True)]
        change: Tensor = self.out(torch.cat(norms, dim=1))
        return s + change
