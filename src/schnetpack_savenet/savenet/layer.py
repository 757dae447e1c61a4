"""A layer is an interaction (Eq. 4 and 5) and then an atom-wise block (Eq. 3 and 6).

Each atom has C scalars `s`, of shape (n_atoms, C), and C vectors `v`, of shape (n_atoms, 3, C).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..compiler import Pairs, full_precision
from ..perceptron import perceptron

# This goes under the root of a norm. Symmetry makes vectors vanish at atoms such as the carbon of
# CO2, where the bare norm has a cusp; it bounds the curvature there by 100.
NORM_EPSILON = 1e-4
# The paper leaves the neighbour's vectors unscaled in Eq. 5; see docs/model.md.
_NEIGHBOR_SCALE = 1 / math.sqrt(3)
# A perceptron's modules have these names in a model file.
NAMES = "hidden", "activation", "out"


def norm(v: Tensor, epsilon: float) -> Tensor:
    """Return the lengths of vectors, (n, 3, C) -> (n, C), smoothed at zero."""
    return torch.sqrt(v.square().sum(dim=1) + epsilon)


def vector_activation(v: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    """Apply Eq. 3 to vectors (n, 3, C), with a bias (C,)."""
    return v * torch.sigmoid(norm(v, epsilon) + bias)[:, None]


def atomwise(
    s: Tensor, u: Tensor, mlp: nn.Module, bias: Tensor | None, epsilon: float
) -> tuple[Tensor, Tensor]:
    """Return the scalars and the vectors of Eq. 6.

    Args:
        s: (n_atoms, C) the scalars.
        u: (n_atoms, 3, C') the vectors after phi_vu, which mixes their channels.
        mlp: phi_m and phi_v side by side, from C + C' features to 2 C'.
        bias: (C',) that of the vector activation, or None to go without it.
        epsilon: what goes under the root of each norm.
    """
    phi_m, phi_v = mlp(torch.cat([s, norm(u, epsilon)], dim=1)).chunk(2, dim=1)
    # The paper has VA(phi_v u). This is phi_v VA(u), whose sigmoid sees the norm above.
    activated = u if bias is None else vector_activation(u, bias, epsilon)
    return phi_m, phi_v[:, None] * activated


class Geometry(NamedTuple):
    """This is what all layers see of the pairs."""

    pairs: Pairs
    basis: Tensor  # (n_pairs, n_rbf) the radial basis times the cutoff function, chi * omega
    phi_b: Tensor  # (n_pairs, 3, C) the vectors of Eq. 1, mixed into each channel


class Layer(nn.Module):
    """This is one layer of the encoder.

    Attributes:
        message: phi_s, phi_d and phi_v of Eq. 5, which share their hidden layer.
        filter: phi_r, which gives eta_s, eta_d and eta_r of Eq. 5. It is linear and has no bias, so
            that they vanish at the cutoff.
        mix: phi_vu of Eq. 6.
        gates: phi_m and phi_v of Eq. 6, which share their hidden layer.
        activation_bias: b of Eq. 3, or None.
    """

    n_terms = 3  # in the messages of Eq. 5, each with a phi and an eta

    def __init__(
        self, n_channels: int, n_rbf: int, has_activation: bool, dropout: float, epsilon: float
    ) -> None:
        super().__init__()
        self.dropout, self.epsilon = dropout, epsilon
        self.message = perceptron(n_channels, n_channels, self.n_terms * n_channels, names=NAMES)
        self.filter = nn.Linear(n_rbf, self.n_terms * n_channels, bias=False)
        self.mix = nn.Linear(n_channels, n_channels, bias=False)
        self.gates = perceptron(2 * n_channels, n_channels, 2 * n_channels, names=NAMES)
        self.activation_bias = nn.Parameter(torch.zeros(n_channels)) if has_activation else None

    def forward(
        self, s: Tensor, v: Tensor, geometry: Geometry, phi: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the next scalars and vectors. `phi` is `message(s)`, if the caller has it."""
        phis, etas = self.factors(s, geometry, phi)
        s, v = self.interact(s, v, phis, etas, geometry)
        return self.update(s, v)

    def factors(
        self, s: Tensor, geometry: Geometry, phi: Tensor | None
    ) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        """Return the factors of Eq. 5: each phi(s_j), and each eta(r_ij), of shape (n_pairs, C)."""
        if phi is None:
            phi = self.message(s)
        with full_precision(s):
            eta = self.filter(geometry.basis)
        phi_j = geometry.pairs.at_sender(phi)
        return phi_j.chunk(self.n_terms, dim=1), eta.chunk(self.n_terms, dim=1)

    def interact(
        self,
        s: Tensor,
        v: Tensor,
        phis: Sequence[Tensor],
        etas: Sequence[Tensor],
        geometry: Geometry,
    ) -> tuple[Tensor, Tensor]:
        """Add to each atom i the messages from its neighbours j."""
        phi_s, phi_d, phi_v = phis
        eta_s, eta_d, eta_r = etas
        pairs = geometry.pairs

        # Eq. 5
        e_s = phi_s * eta_s
        along_frame = geometry.phi_b * (phi_d * eta_d)[:, None]
        along_neighbor = pairs.at_sender(v) * (phi_v * (_NEIGHBOR_SCALE * eta_r))[:, None]
        e_v = along_frame + along_neighbor

        # Eq. 4
        return pairs.sum(e_s, onto=s), pairs.sum(e_v, onto=v)

    def update(self, s: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Add the result of Eq. 6 to each atom's features."""
        delta_s, delta_v = atomwise(s, self.mix(v), self.gates, self.activation_bias, self.epsilon)
        return s + delta_s, v + self.drop_vectors(delta_v)

    def drop_vectors(self, v: Tensor) -> Tensor:
        """Apply dropout, which keeps or drops the three components of a vector together."""
        if not self.dropout:
            return v
        return v * functional.dropout(torch.ones_like(v[:, :1]), self.dropout, self.training)
