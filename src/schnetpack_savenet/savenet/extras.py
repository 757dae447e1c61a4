"""SaVeNet can take more than elements and positions, such as velocities or products of charges."""

import torch
from torch import Tensor, nn

from ..compiler import OnPairs
from ..perceptron import perceptron

ATOM_SCALARS = "_atom_scalars"  # (n_atoms, n)
ATOM_VECTORS = "_atom_vectors"  # (n_atoms, 3, n)
PAIR_SCALARS = "_pair_scalars"  # (n_pairs, n), the same for a pair and its reverse
PAIR_VECTORS = "_pair_vectors"  # (n_pairs, 3, n), opposite for a pair and its reverse


class ExtraInputs(nn.Module):
    """This holds the weights for the extra inputs.

    An atom's scalars and vectors start its features. A pair's vectors join its frame, and a
    perceptron of its scalars and its radial basis takes the place of that basis.
    """

    def __init__(
        self,
        n_channels: int,
        n_rbf: int,
        atom_scalars: int = 0,
        atom_vectors: int = 0,
        pair_scalars: int = 0,
        pair_vectors: int = 0,
    ) -> None:
        super().__init__()
        self.n_pair_vectors = pair_vectors
        self.in_use = any((atom_scalars, atom_vectors, pair_scalars, pair_vectors))
        self.scalars = nn.Linear(atom_scalars, n_channels, bias=False) if atom_scalars else None
        self.vectors = nn.Linear(atom_vectors, n_channels, bias=False) if atom_vectors else None
        self.basis = None
        if pair_scalars:
            self.basis = perceptron(n_rbf + pair_scalars, n_channels, n_channels, n_rbf)

    def add_to_features(
        self, inputs: dict[str, Tensor], s: Tensor, v: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Add the atoms' extra inputs to their starting features. A `v` of None is zero."""
        if self.scalars is not None:
            s = s + self.scalars(inputs[ATOM_SCALARS])
        if self.vectors is not None:
            given = self.vectors(inputs[ATOM_VECTORS]).to(s.dtype)
            v = given if v is None else v + given
        return s, v

    def pair_inputs(self, inputs: dict[str, Tensor]) -> tuple[OnPairs | None, OnPairs | None]:
        """Return the pairs' extra scalars and vectors, or None for those that are not in use."""
        scalars = None if self.basis is None else OnPairs(inputs[PAIR_SCALARS])
        vectors = OnPairs(inputs[PAIR_VECTORS], is_odd=True) if self.n_pair_vectors else None
        return scalars, vectors

    def join_basis(self, radial: Tensor, pair_scalars: Tensor) -> Tensor:
        """Return what takes the place of the `radial` basis, (n_pairs, n_rbf)."""
        assert self.basis is not None
        joined: Tensor = self.basis(torch.cat([radial, pair_scalars], dim=1))
        return joined.to(radial.dtype)
