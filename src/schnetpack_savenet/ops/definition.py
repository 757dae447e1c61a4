"""SaVeNet's operators in plain torch. This is the reference that the fused kernels must match.

Equation numbers are those of Aykent and Xia, NeurIPS 2023. C is the number of channels.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from .precision import full_precision

NEIGHBOR_VECTOR_SCALE = 1 / math.sqrt(3)
# Under the root of a vector norm. Symmetry makes vectors vanish at atoms such as the carbon of
# CO2, where the bare norm has a cusp; this bounds its curvature by 100.
NORM_EPSILON = 1e-4


def norm(vectors: Tensor, epsilon: float = NORM_EPSILON) -> Tensor:
    """(n, 3, C) -> (n, C), smooth at zero."""
    return torch.sqrt(vectors.square().sum(dim=1) + epsilon)


def vector_activation(vectors: Tensor, bias: Tensor, epsilon: float = NORM_EPSILON) -> Tensor:
    """Eq. 3, for vectors (n, 3, C) and a bias (C,)."""
    return vectors * torch.sigmoid(norm(vectors, epsilon) + bias)[:, None]


class Dense:
    """The steps of a layer that treat each atom alone."""

    def linear(self, x: Tensor, weight: Tensor) -> Tensor:
        return functional.linear(x, weight)

    def perceptron(self, x: Tensor, weights: Sequence[Tensor]) -> Tensor:
        """`weights` are the matrix and the bias of the hidden layer, then of the output."""
        return functional.linear(functional.silu(functional.linear(x, *weights[:2])), *weights[2:])


class Operators(Dense):
    """The steps of a layer, on the pairs of one batch."""

    def __init__(
        self,
        n_atoms: int,
        idx_i: Tensor,
        idx_j: Tensor,
        distances: Tensor,
        envelope: Tensor,
        frame: Tensor,
        frame_weight: Tensor,
        radial_basis: Callable[[Tensor], Tensor],
        epsilon: float,
    ) -> None:
        """
        Args:
            n_atoms: how many atoms the indices refer to.
            idx_i: (n_pairs,) the atom that receives each message, in any order.
            idx_j: (n_pairs,) the atom that sends it.
            distances: (n_pairs,)
            envelope: (n_pairs,) the cutoff function of the distances.
            frame: (n_pairs, 3, n_frame) the vectors of Eq. 1.
            frame_weight: (C, n_frame) the map phi_b of Eq. 5.
            radial_basis: maps distances to (n_pairs, n_rbf).
            epsilon: what goes under the root of each norm.
        """
        self.idx_i, self.idx_j, self.epsilon = idx_i, idx_j, epsilon
        self.basis = radial_basis(distances) * envelope[:, None]
        with full_precision(frame):
            self.directions = frame @ frame_weight.T

    def apply(
        self, layers: Callable[..., tuple[Tensor, Tensor]], *inputs: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """`layers` of these operators and the inputs: three features of the atoms, then weights."""
        return layers(self, *inputs)

    def interact(
        self, s: Tensor, v: Tensor | None, x: Tensor, filter_weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Eq. 4 and 5.

        Args:
            s: (n_atoms, C) scalars.
            v: (n_atoms, 3, C) vectors, or None for zeros.
            x: (n_atoms, 3C) phi_s, phi_d and phi_v of the scalars.
            filter_weight: (3C, n_rbf) maps the basis to eta_s, eta_d and eta_r.
        """
        with full_precision(s):
            filtered = x.index_select(0, self.idx_j) * (self.basis @ filter_weight.T)
        e_s, along_frame, along_neighbor = filtered.chunk(3, dim=1)
        e_v = self.directions * along_frame[:, None]
        if v is None:
            v = s.new_zeros(len(s), 3, s.shape[1])
        else:
            along_neighbor = NEIGHBOR_VECTOR_SCALE * along_neighbor
            e_v = e_v + v.index_select(0, self.idx_j) * along_neighbor[:, None]
        return s.index_add(0, self.idx_i, e_s), v.index_add(0, self.idx_i, e_v)

    def invariants(self, s: Tensor, u: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What the MLP of Eq. 6 sees: (n_atoms, C) and (n_atoms, 3, C) -> (n_atoms, 2C).

        Also hands back `s` and `u`. Through them a fused kernel receives the gradients of their
        later uses, and adds its own without another pass over memory.
        """
        return torch.cat([s, norm(u, self.epsilon)], dim=1), s, u

    def update(
        self, s: Tensor, v: Tensor, u: Tensor, gates: Tensor, bias: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The residual step of Eq. 6.

        Args:
            s: (n_atoms, C) scalars.
            v: (n_atoms, 3, C) vectors.
            u: (n_atoms, 3, C) the vectors with their channels mixed.
            gates: (n_atoms, 2C) the change of the scalars, and the factor for `u`.
            bias: (C,) of the vector activation, or None to go without it.
        """
        change, gate = gates.chunk(2, dim=1)
        activated = u if bias is None else vector_activation(u, bias, self.epsilon)
        return s + change, v + gate[:, None] * activated
