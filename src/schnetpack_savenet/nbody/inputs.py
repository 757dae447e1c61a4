"""A model is given the particles' positions, velocities, and the products of their charges."""

import numpy as np
import torch
from schnetpack import properties
from torch import Tensor, nn

from ..heads.pooling import sum_per_structure
from ..savenet.extras import ATOM_SCALARS, ATOM_VECTORS, PAIR_SCALARS, PAIR_VECTORS

VELOCITIES = "velocities"  # (n_particles, 3)
CHARGE_PRODUCTS = "charge_products"  # (n_pairs,), in the order of `FullGraph`
# This is the sign of every cross product, (n_particles, 1). Flipping it amounts to showing the
# model a sample's mirror image, which is as likely as the sample. Training does that at random.
HANDEDNESS = "_handedness"


def charge_products(charges: np.ndarray) -> np.ndarray:
    """Return q_i q_j for every ordered pair, (n_samples, N) -> (n_samples, N (N - 1))."""
    i, j = np.nonzero(~np.eye(charges.shape[1], dtype=bool))
    return np.asarray(charges[:, i] * charges[:, j])


class ParticleInputs(nn.Module):
    """This derives SaVeNet's extra inputs from the particles' motion and charges.

    A particle gets 3 scalars and 4 vectors, and a pair 8 scalars and 1 vector. Speeds and distances
    span decades, so most enter through a logarithm.
    """

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        x, v, r_ij = inputs[properties.R], inputs[VELOCITIES], inputs[properties.Rij]
        both = torch.cat([x, v], dim=1)
        means = sum_per_structure(inputs, both) / inputs[properties.n_atoms][:, None]
        center, drift = means[inputs[properties.idx_m]].chunk(2, dim=1)
        signs = torch.ones_like(means[:, :1])
        if self.training:
            signs = 2 * signs.bernoulli_(0.5) - 1
        inputs[HANDEDNESS] = signs[inputs[properties.idx_m]]
        angular = inputs[HANDEDNESS] * torch.linalg.cross(x - center, v)
        vectors = torch.stack([v, x - center, angular, 3 * drift], dim=2)
        lengths = torch.linalg.vector_norm(vectors, dim=1, keepdim=True)
        inputs[ATOM_SCALARS] = lengths[:, 0, :3].log1p()
        inputs[ATOM_VECTORS] = vectors * (1 + lengths.square() / 4).rsqrt()

        v_ij = v[inputs[properties.idx_j]] - v[inputs[properties.idx_i]]
        r = torch.linalg.vector_norm(r_ij, dim=1)
        speed = torch.linalg.vector_norm(v_ij, dim=1)
        later = torch.linalg.vector_norm(r_ij + v_ij, dim=1)
        radial = (r_ij * v_ij).sum(dim=1) / r
        tangential = (speed.square() - radial.square()).clamp(min=0).sqrt()
        product = inputs[CHARGE_PRODUCTS]
        scalars = [product, (r + 0.05).log(), product / (r + 0.3), speed.log1p(), radial.asinh()]
        scalars += [tangential.log1p(), (r * tangential + 0.05).log(), (later + 0.1).log()]
        inputs[PAIR_SCALARS] = torch.stack(scalars, dim=1)
        inputs[PAIR_VECTORS] = (v_ij * (1 + speed.square() / 4).rsqrt()[:, None])[:, :, None]
        return inputs
