"""This layer adds a moment of rank two (l = 2) to the paper's layer.

Vectors see little of a neighbourhood like a crystal's, where they nearly cancel. The moment is a
traceless symmetric tensor for each channel. It is not kept from one layer to the next.
"""

import math

import torch
from torch import Tensor, nn

from ..perceptron import perceptron
from .harmonics import harmonics
from .layer import NAMES, Geometry, Layer, norm, vector_activation

_ROOT_3 = math.sqrt(3)


def apply_moment(moment: Tensor, vectors: Tensor) -> Tensor:
    """Multiply vectors (n, 3, C) by the matrices that moments (n, 5, C) stand for.

    The harmonics of a direction d stand for the matrix sqrt(3) (d d^T - 1/3).
    """
    axial, zx, yz, planar, xy = moment.unbind(dim=1)
    zz = axial * (2 / _ROOT_3)
    xx, yy = planar - zz / 2, -planar - zz / 2
    x, y, z = vectors.unbind(dim=1)
    rows = [xx * x + xy * y + zx * z, xy * x + yy * y + yz * z, zx * x + yz * y + zz * z]
    return torch.stack(rows, dim=1)


def _saturated(features: Tensor, bound: float) -> Tensor:
    """Shorten vectors or moments (n, 3 or 5, C) to under `bound`. Short ones hardly change."""
    return features * (1 + features.square().sum(dim=1) * bound**-2).rsqrt()[:, None]


def _bounded(gates: Tensor, bound: float) -> Tensor:
    """Return a tanh that is near the gates where they are small, and under 2 bound."""
    return bound * (4 * torch.sigmoid(gates * (1 / bound)) - 2)


class MomentLayer(Layer):
    """This layer also sums T_i = sum_j phi_t(s_j) eta_t(r_ij) Y_2(d_ij), of shape (n_atoms, 5, C).

    The atom-wise block gets the invariants |T|, u.w and u.T w too, and adds a gated T w to the
    vectors. There u and w are two mixes of the vectors' channels.

    T, u and w are saturated, and the gates are bounded. Otherwise each layer would raise features
    to a higher power, and an unseen geometry could make the energy explode.

    Attributes:
        bound: the length at which T, u and w saturate.
        mix_moment: the map that mixes the channels of T.
        mix_partner: the map that gives w.
    """

    n_terms = 4

    def __init__(
        self,
        n_channels: int,
        n_rbf: int,
        has_activation: bool,
        dropout: float,
        epsilon: float,
        bound: float,
    ) -> None:
        super().__init__(n_channels, n_rbf, has_activation, dropout, epsilon)
        self.bound = bound
        self.gates = perceptron(5 * n_channels, n_channels, 3 * n_channels, names=NAMES)
        self.mix_moment = nn.Linear(n_channels, n_channels, bias=False)
        self.mix_partner = nn.Linear(n_channels, n_channels, bias=False)

    def forward(
        self, s: Tensor, v: Tensor, geometry: Geometry, phi: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        pairs = geometry.pairs
        (*phis, phi_t), (*etas, eta_t) = self.factors(s, geometry, phi)
        directions = harmonics(pairs.vectors / pairs.distances[:, None], degree=2)
        moment = pairs.sum(directions[:, :, None] * (phi_t * eta_t)[:, None])
        s, v = self.interact(s, v, phis, etas, geometry)

        mixed = self.mix(v), self.mix_partner(v), self.mix_moment(moment)
        u, w, t = (_saturated(each, self.bound) for each in mixed)
        t_w = apply_moment(t, w)
        norms = [norm(u, self.epsilon), norm(t, self.epsilon)]
        invariants = torch.cat([s, *norms, (u * w).sum(dim=1), (u * t_w).sum(dim=1)], dim=1)
        delta_s, gate_u, gate_t = self.gates(invariants).chunk(3, dim=1)
        if self.activation_bias is not None:
            u = vector_activation(u, self.activation_bias, self.epsilon)
        gate_u, gate_t = _bounded(gate_u, self.bound), _bounded(gate_t, self.bound)
        delta_v = gate_u[:, None] * u + gate_t[:, None] * t_w
        return s + delta_s, v + self.drop_vectors(delta_v)
