"""Eq. 2 lets the vectors start from learned directions, early in training."""

import math

import torch
from torch import Tensor, nn

from ..io.limits import N_ELEMENTS

NOISY_SHARE = 0.25  # The noise falls linearly to zero over this share of a run.


class DirectionNoise(nn.Module):
    """Each element and channel has a learned direction, and `amplitude` is the first gamma."""

    def __init__(self, n_channels: int, amplitude: float) -> None:
        super().__init__()
        self.amplitude = amplitude
        self.polar = nn.Parameter(torch.acos(2 * torch.rand(N_ELEMENTS, n_channels) - 1))
        self.azimuth = nn.Parameter(2 * math.pi * torch.rand(N_ELEMENTS, n_channels))

    def forward(self, numbers: Tensor, progress: Tensor | None) -> Tensor | None:
        """Return the starting vectors (n_atoms, 3, C), or None for zeros.

        The noise breaks rotation symmetry. So it acts only in training mode, and only while the
        run gives its `progress`.
        """
        if progress is None or not self.amplitude or not self.training:
            return None
        gamma = self.amplitude * (1 - progress / NOISY_SHARE).clamp(min=0)
        theta, phi = self.polar, self.azimuth
        axes = [theta.sin() * phi.cos(), theta.sin() * phi.sin(), theta.cos()]
        return (gamma * torch.stack(axes, dim=1)).index_select(0, numbers)
