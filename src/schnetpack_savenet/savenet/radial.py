"""This radial basis suits small data sets."""

import math

import torch
from torch import Tensor, nn


class GradedRBF(nn.Module):
    """These are cosines of a coordinate that is fine at bond lengths and coarse near the cutoff.

    Function k is cos(pi k exp(-1.75 x)) exp(0.5 - 2.5 x) / (k + 1), with x = r / cutoff. The
    optimiser moves all filter weights at a like rate, so the weaker a function is, the more data it
    takes to bring it in. Filters then stay smooth, and small at long range, unless the data
    demand otherwise.
    """

    replayable_parts = ()

    def __init__(self, n_rbf: int, cutoff: float) -> None:
        super().__init__()
        self.n_rbf, self.cutoff = n_rbf, cutoff

    def forward(self, distances: Tensor) -> Tensor:
        k = torch.arange(self.n_rbf, dtype=distances.dtype, device=distances.device)
        x = distances[..., None] / self.cutoff
        return torch.cos(math.pi * k * torch.exp(-1.75 * x)) * torch.exp(0.5 - 2.5 * x) / (k + 1)
