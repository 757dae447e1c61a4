"""Inputs of SaVeNet beyond elements and positions, such as velocities or products of charges."""

import torch
from torch import Tensor, nn

ATOM_SCALARS = "_atom_scalars"  # (n_atoms, n)
ATOM_VECTORS = "_atom_vectors"  # (n_atoms, 3, n)
PAIR_SCALARS = "_pair_scalars"  # (n_pairs, n), the same for a pair and its reverse
PAIR_VECTORS = "_pair_vectors"  # (n_pairs, 3, n), opposite for a pair and its reverse


class ExtraInputs(nn.Module):
    """An atom's scalars and vectors start its features. A pair's vectors join its frame, and an MLP
    of its scalars and its radial basis takes the place of that basis.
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
            self.basis = nn.Sequential(
                nn.Linear(n_rbf + pair_scalars, n_channels),
                nn.SiLU(),
                nn.Linear(n_channels, n_channels),
                nn.SiLU(),
                nn.Linear(n_channels, n_rbf),
            )

    def start(
        self, inputs: dict[str, Tensor], s: Tensor, v: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        if self.scalars is not None:
            s = s + self.scalars(inputs[ATOM_SCALARS])
        if self.vectors is not None:
            given = self.vectors(inputs[ATOM_VECTORS]).to(s.dtype)
            v = given if v is None else v + given
        return s, v

    def pair_inputs(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        used = {PAIR_SCALARS: self.basis is not None, PAIR_VECTORS: self.n_pair_vectors}
        return {key: inputs[key] for key in used if used[key]}


class PairBasis(nn.Module):
    """A radial basis that is bound to the scalars of one batch's pairs."""

    def __init__(self, radial: nn.Module, mlp: nn.Module, scalars: Tensor) -> None:
        super().__init__()
        self.radial, self.mlp, self.scalars = radial, mlp, scalars

    def forward(self, distances: Tensor) -> Tensor:
        """With mirrored pairs it is asked only for the first half."""
        features = torch.cat([self.radial(distances), self.scalars[: len(distances)]], dim=1)
        basis: Tensor = self.mlp(features)
        return basis.to(distances.dtype)
